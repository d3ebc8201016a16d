//! A log for each host of a job, and what `explain` makes of them.

use std::{
    collections::BTreeMap,
    fs::File,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use ibwatch_common::sim::{Fault, Job, Pattern, Scenario};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    run,
    tape::{MILLISECOND, SECOND, Tape},
    watcher::Output,
};

/// A ring in NCCL's manner with steps of 300 ms, and then a minute of other traffic.
pub fn ring(hosts: usize, steps: u64, fault: Option<Fault>) -> Tape {
    job(Pattern::Ring { rounds: 2 }, hosts, steps, fault)
}

pub fn job(pattern: Pattern, hosts: usize, steps: u64, fault: Option<Fault>) -> Tape {
    let job = Job::new(0..hosts, pattern, steps, 300 * MILLISECOND);
    let jobs = vec![Job { noise: 5 * MILLISECOND, ..job }];
    let (mut tape, _) = Tape::simulated(&Scenario {
        hosts,
        jobs,
        faults: fault.into_iter().collect(),
        ..Scenario::default()
    });
    tape.idle(50 * SECOND);
    tape
}

/// What each host would have seen of plain IPv4 frames. All see the others.
pub fn by_host(tape: &Tape) -> BTreeMap<Ipv4Addr, Tape> {
    let mut tapes = BTreeMap::<_, Tape>::new();
    for frame in &tape.frames {
        if frame.bytes[12..14] != [8, 0] {
            for tape in tapes.values_mut() {
                tape.frames.push(frame.clone());
            }
            continue;
        }
        for at in [26, 30] {
            let host = Ipv4Addr::from(*frame.bytes[at..].first_chunk::<4>().unwrap());
            tapes.entry(host).or_insert_with(Tape::new).frames.push(frame.clone());
        }
    }
    tapes
}

pub struct Logs {
    pub files: Vec<PathBuf>,
    pub folder: TempDir,
}

impl Logs {
    pub fn of_tapes(tapes: &BTreeMap<Ipv4Addr, Tape>) -> Self {
        let mut logs = Self { files: Vec::new(), folder: TempDir::new().unwrap() };
        for (host, tape) in tapes {
            logs.add(tape.file().path(), &host.to_string());
        }
        logs
    }

    pub fn of_capture(capture: &Path, hosts: impl IntoIterator<Item = String>) -> Self {
        let mut logs = Self { files: Vec::new(), folder: TempDir::new().unwrap() };
        hosts.into_iter().for_each(|host| logs.add(capture, &host));
        logs
    }

    fn add(&mut self, capture: &Path, host: &str) {
        let log = self.folder.path().join(format!("{host}.jsonl"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_ibwatch"));
        command.arg("--read").arg(capture).args(["--peer", host, "--output", "json"]);
        assert!(
            command.stdout(File::create(&log).unwrap()).stderr(Stdio::null()).status().unwrap().success()
        );
        self.files.push(log);
    }

    pub fn paths(&self) -> Vec<&str> {
        self.files.iter().map(|file| file.to_str().unwrap()).collect()
    }

    pub fn explain(&self, args: &[&str]) -> Output {
        explain(&[args, &self.paths()].concat())
    }

    pub fn verdicts(&self) -> Vec<String> {
        verdicts(&self.explain(&["--output", "json"]).summary())
    }
}

/// It must succeed.
pub fn explain(args: &[&str]) -> Output {
    let (status, output) = run(&[&["explain"], args].concat());
    assert_eq!(status, 0, "{:?}", output.stderr);
    output
}

/// Each as its kind and its culprits, such as `host_down 10.0.0.6`.
pub fn verdicts(summary: &Value) -> Vec<String> {
    let findings = summary["findings"].as_array().unwrap().iter();
    let words = |finding: &Value| {
        let words = [&finding["kind"]].into_iter().chain(finding["culprits"].as_array().unwrap());
        words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    findings
        .filter(|finding| finding["severity"] != "note" && finding["explained_by"].is_null())
        .map(words)
        .collect()
}
