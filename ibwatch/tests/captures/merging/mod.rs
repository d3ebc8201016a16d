//! Several captures as one.

mod points;
mod rings;

use serde_json::Value;

use crate::support::{read, tape::Tape, watcher::Output};

fn read_together(tapes: &[&Tape]) -> Output {
    let files: Vec<_> = tapes.iter().map(|tape| tape.file()).collect();
    let others = files[1..].iter().flat_map(|file| ["--read", file.path().to_str().unwrap()]);
    read(files[0].path(), &others.collect::<Vec<_>>())
}

fn finding<'a>(summary: &'a Value, kind: &str) -> &'a Value {
    let findings = summary["findings"].as_array().unwrap();
    findings
        .iter()
        .find(|finding| finding["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {findings:?}"))
}
