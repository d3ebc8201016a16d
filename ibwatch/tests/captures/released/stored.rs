//! Logs, saved `/summary` bodies and recordings, through the commands that users open them with.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use super::{files, path, text};
use crate::support::{
    findings,
    logs::{explain, verdicts},
    read,
};

/// `explain` must read every line and finding of the files.
fn explained(files: &[impl AsRef<Path>]) -> Value {
    let paths: Vec<_> = files.iter().map(|file| file.as_ref().to_str().unwrap()).collect();
    let output = explain(&[&["--output", "json"], &paths[..]].concat());
    assert_eq!(output.stderr, [""; 0], "{paths:?}");
    let summary = output.summary();
    assert_eq!(summary["instances"].as_array().unwrap().len(), files.len());
    summary
}

fn last_line(file: &Path) -> Value {
    serde_json::from_str(text(file).lines().last().unwrap()).unwrap()
}

fn kinds(summary: &Value) -> BTreeSet<&str> {
    summary["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn each_log_gives_its_packets_and_findings() {
    for log in &[files("0e05e55/logs"), files("3769783/logs")].concat() {
        let (own, summary) = (last_line(log), explained(&[log]));
        assert_eq!(kinds(&summary), kinds(&own), "{}", log.display());
        for finding in
            own["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "note")
        {
            let is_same = |copy: &Value| copy["kind"] == finding["kind"] && copy["ends"] == finding["ends"];
            assert!(
                summary["findings"].as_array().unwrap().iter().any(is_same),
                "{finding} of {}",
                log.display()
            );
        }
        // Samples are no part of what `explain` adds up.
        if own["estimated"] != true {
            assert_eq!(summary["packets"], own["packets"], "{}", log.display());
        }
    }
}

#[test]
fn digests_give_their_verdict_again() {
    let log = text(&path("3769783/logs/ring-rank-stopped.jsonl.gz"));
    let intervals: Vec<_> = log.lines().filter(|line| line.contains(r#""type":"interval""#)).collect();
    let mut end = serde_json::from_str::<Value>(log.lines().last().unwrap()).unwrap();
    end["findings"] = Value::Array(Vec::new());
    let without_findings =
        crate::support::tape::file_of(format!("{}\n{end}", intervals.join("\n")).as_bytes());
    assert_eq!(verdicts(&explained(&[without_findings.path()])), ["host_stalled 192.0.2.3"]);
}

#[test]
fn summaries_of_hosts_that_offload_give_their_machines_and_the_stopped_rank() {
    let summary = explained(&files("3769783/summaries"));
    let instances = summary["instances"].as_array().unwrap();
    let names: Vec<_> = instances.iter().map(|instance| &instance["host_name"]).collect();
    assert_eq!(names, ["gpu01", "gpu02", "gpu03", "gpu04"]);
    let stopped =
        summary["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "owner_stopped");
    assert!(stopped.unwrap()["message"].as_str().unwrap().contains("rank 5"), "{stopped:?}");
}

#[test]
fn a_recording_gives_its_finding() {
    for file in files("0e05e55/recordings") {
        let kind = file.file_stem().unwrap().to_str().unwrap().rsplit('-').next().unwrap();
        assert_eq!(findings(&read(&file, &[]).summary()), [format!("{kind}:error")]);
    }
}
