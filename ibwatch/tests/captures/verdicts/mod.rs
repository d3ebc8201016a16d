//! The rules across hosts: one verdict for one cause, and none for a healthy job.

mod captures;
mod seeded;

use serde_json::Value;

/// The warnings and errors of a summary that nothing accounts for.
fn verdicts(summary: &Value) -> Vec<&Value> {
    summary["findings"].as_array().unwrap().iter().filter(|finding| is_verdict(finding)).collect()
}

fn is_verdict(finding: &Value) -> bool {
    finding["severity"] != "note" && finding["explained_by"].is_null()
}

fn culprits(finding: &Value) -> Vec<&str> {
    finding["culprits"].as_array().unwrap().iter().map(|culprit| culprit.as_str().unwrap()).collect()
}

/// Its kind, and then its culprits.
fn name(finding: &Value) -> String {
    [vec![finding["kind"].as_str().unwrap()], culprits(finding)].concat().join(" ")
}
