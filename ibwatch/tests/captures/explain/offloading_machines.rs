//! What four machines that see no frames logged or served. `tests/faults/README.md` says what happened.

use std::io::Read;

use serde_json::Value;

use crate::support::{logs::explain, tape::file_of};

/// For the files in each of several orders, which must not matter.
fn summary(folder: &str, args: &[&str]) -> Value {
    let folder = format!("{}/tests/{folder}", env!("CARGO_MANIFEST_DIR"));
    let mut files: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path().display().to_string()).collect();
    files.sort();
    let [first, others @ ..] = [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]].map(|order| {
        let mut summary =
            explain(&[&["--output", "json"], args, &order.map(|index| files[index].as_str())].concat())
                .summary();
        summary["instances"].take();
        summary
    });
    assert!(others.iter().all(|other| *other == first), "the order of the sources matters");
    first
}

/// Such as `error rank_failed gpu03 5 102`.
fn verdicts(summary: &Value) -> Vec<String> {
    let is_verdict = |finding: &&Value| finding["severity"] != "note" && finding["explained_by"].is_null();
    let words = |finding: &Value| {
        let known = ["severity", "kind", "machine", "rank", "job"]
            .iter()
            .map(|&key| &finding[key])
            .filter(|value| !value.is_null());
        known.map(|value| value.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    summary["findings"].as_array().unwrap().iter().filter(is_verdict).map(words).collect()
}

#[test]
fn one_killed_process_is_one_verdict_on_its_machine() {
    for case in ["killed-on-eight-rails", "killed-across-rails", "killed-then-sibling-exits"] {
        let summary = summary(&format!("faults/logs/{case}"), &[]);
        assert_eq!(verdicts(&summary), ["error rank_failed gpu03"], "{case}");
        let machines: Vec<_> =
            summary["machines"].as_array().unwrap().iter().map(|machine| &machine["name"]).collect();
        assert_eq!(machines, ["gpu01", "gpu02", "gpu03", "gpu04"], "{case}");
    }
}

#[test]
fn older_logs_that_are_merged_by_time_keep_their_machines_apart() {
    let mut text = String::new();
    for machine in 1..=4 {
        let path = format!(
            "{}/tests/faults/logs/killed-across-rails/gpu0{machine}.jsonl.gz",
            env!("CARGO_MANIFEST_DIR")
        );
        flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    }
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_by_cached_key(|line| serde_json::from_str::<Value>(line).unwrap()["time"].to_string());
    let merged = file_of(lines.join("\n").as_bytes());
    let summary = explain(&["--output", "json", merged.path().to_str().unwrap()]).summary();
    assert_eq!(verdicts(&summary), ["error rank_failed gpu03"]);
    assert_eq!(summary["instances"].as_array().unwrap().len(), 4);
}

#[test]
fn a_lid_in_another_subnet_misleads_nobody() {
    assert_eq!(verdicts(&summary("faults/logs/two-infiniband-fabrics", &[])), ["error host_stalled gpu03"]);
}

#[test]
fn a_bystanders_death_is_not_the_jobs() {
    assert_eq!(verdicts(&summary("faults/logs/bystander-killed", &[])), ["warning owner_killed gpu03"]);
}

#[test]
fn a_hang_is_put_down_to_its_own_job() {
    assert_eq!(verdicts(&summary("faults/logs/rank-sleeps", &[])), ["warning job_stalled 100"]);
}

#[test]
fn the_queues_name_the_rank_that_sleeps() {
    assert_eq!(verdicts(&summary("faults/logs/rank-hangs", &[])), ["warning host_stalled gpu02 5 4711"]);
}

#[test]
fn a_stopped_rank_is_named_and_its_job_is_stalled() {
    let summary = summary("released/3769783/summaries", &[]);
    assert_eq!(verdicts(&summary), ["error host_stalled gpu03 5 100"]);
    assert_eq!(summary["findings"][0]["active"], true);
    let state = |id: &str| {
        summary["jobs"].as_array().unwrap().iter().find(|job| job["job"] == id).unwrap()["state"].clone()
    };
    assert_eq!(["100", "200"].map(state), ["stalled", "running"]);
}

#[test]
fn each_incident_keeps_its_own_rank_and_job() {
    assert_eq!(
        verdicts(&summary("faults/logs/rank-exits", &[])),
        [
            "error host_stalled gpu03 5 100",
            "error rank_failed gpu03 5 101",
            "error rank_failed gpu03 5 102",
            "warning packet_loss gpu03"
        ]
    );
    let latest = summary("faults/logs/rank-exits", &["--since", "21:25:13"]);
    assert_eq!(verdicts(&latest), ["error rank_failed gpu03 5 102"]);
    assert_eq!(latest["findings"][0]["evidence"]["exit_code"], 1);
}

#[test]
fn a_job_whose_machines_get_sigkill_one_after_another_was_cancelled() {
    assert_eq!(verdicts(&summary("faults/logs/job-cancelled", &["--since", "21:28:56"])), [""; 0]);
}
