//! What the test binaries share.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod answers;
pub mod fabric;
pub mod following;
pub mod instance;
pub mod logs;
pub mod pcapng;
pub mod sflow;
pub mod storage;
mod subset;
pub mod tape;
pub mod watcher;
pub mod wire;

use std::path::{Path, PathBuf};

use serde_json::Value;
use watcher::{Output, Watcher};

/// A lab capture, by its name without the extension.
pub fn lab(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/{name}.pcap"))
}

/// A capture of `tests/faults`, likewise.
pub fn fault(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/faults/{name}.pcap.gz"))
}

/// Other people's captures, which are not part of the repository.
pub fn public_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/captures/public")
}

/// Runs ibwatch to its end, and returns its exit status and what it printed.
pub fn run(args: &[&str]) -> (i32, Output) {
    let (status, output) = Watcher::spawn(&[], args).wait();
    (status.code().expect("ibwatch was killed"), output)
}

/// `ibwatch --read FILE --output json ARGS`, which must succeed.
pub fn read(file: &Path, args: &[&str]) -> Output {
    let (status, output) = run(&[&["--read", file.to_str().unwrap(), "--output", "json"], args].concat());
    assert_eq!(status, 0, "{}: {:?}", file.display(), output.stderr);
    output
}

/// The summary, without the names of what was read, and without the hash of its bytes.
pub fn sourceless(output: &Output) -> Value {
    let mut summary = output.summary();
    summary["sources"].take();
    summary["run"].take();
    summary
}

/// A summary's findings, as `kind:severity`, sorted.
pub fn findings(summary: &Value) -> Vec<String> {
    let name = |finding: &Value| {
        format!("{}:{}", finding["kind"].as_str().unwrap(), finding["severity"].as_str().unwrap())
    };
    let mut names: Vec<_> = summary["findings"].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

/// A summary's connections as the QP at the lower address and the one at the higher, sorted.
pub fn qp_pairs(summary: &Value) -> Vec<[u64; 2]> {
    let pair = |connection: &Value| {
        let mut ends = [0, 1].map(|index| &connection["ends"][index]);
        ends.sort_by_key(|end| end["address"].as_str());
        ends.map(|end| end["qp"].as_u64().unwrap())
    };
    let mut pairs: Vec<_> = summary["connections"].as_array().unwrap().iter().map(pair).collect();
    pairs.sort_unstable();
    pairs
}

/// The figures of a summary that are counted in the parser, and so do not depend on timing or rings.
pub fn counts(summary: &Value) -> Value {
    let keys = [
        "rdma_frames",
        "bytes",
        "malformed_frames",
        "retransmitted_frames",
        "ecn_marked",
        "cnps",
        "naks",
        "reject_frames",
    ];
    let mut counts: serde_json::Map<_, _> =
        keys.into_iter().map(|key| (key.to_owned(), summary[key].clone())).collect();
    for (name, operation) in summary["operations"].as_object().unwrap() {
        counts.insert(name.clone(), serde_json::json!([operation["count"], operation["bytes"]]));
    }
    counts.into()
}

/// Events without the figures that depend on when they happened.
pub fn timeless(output: &Output, kind: &str) -> Vec<Value> {
    let mut events = output.events(kind);
    for event in &mut events {
        event
            .as_object_mut()
            .unwrap()
            .retain(|key, _| key != "time" && key != "run" && !key.ends_with("_ns"));
    }
    events
}

/// A seeded generator (`SplitMix64`), so that a failure can be repeated.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }
}
