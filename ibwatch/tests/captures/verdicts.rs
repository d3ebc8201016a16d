//! The jobs of `tests/faults`, each from its one capture and by `explain` over a log for each host.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{
    Random, fault,
    logs::{Logs, verdicts},
    read, run,
    tape::{SECOND, Tape},
};

/// Returns the verdict's words.
fn check(name: &str, expected: &[&str]) -> String {
    let capture = fault(name);
    let summary = read(&capture, &["--events", "finding"]).summary();
    assert_eq!(verdicts(&summary), expected, "{name}");

    let ends = summary["peers"].as_array().unwrap().iter().flat_map(|row| row["ends"].as_array().unwrap());
    let hosts: BTreeSet<_> = ends.map(|end| end["address"].as_str().unwrap().to_owned()).collect();
    assert_eq!(Logs::of_capture(&capture, hosts).verdicts(), expected, "explain over {name}");

    let words = |finding: &Value| format!("{} {}", finding["message"], finding["hint"]);
    summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] != "note" && finding["explained_by"].is_null())
        .map(words)
        .collect()
}

#[test]
fn healthy_jobs_have_no_verdict() {
    check("ring-healthy", &[]);
    check("mpi-healthy", &[]);
}

#[test]
fn a_request_that_the_capture_missed_is_no_stall() {
    let mut tape = Tape::load(&fault("mpi-healthy"));
    tape.frames.remove(7982);
    assert_eq!(crate::support::findings(&tape.idle(2 * SECOND).summary()), ["capture_loss:note"]);
}

#[test]
fn a_rank_that_stops_is_named_and_the_network_is_not() {
    for (name, verdict) in [
        ("ring-rank-stopped", "host_stalled 192.0.2.3"),
        ("mpi-stopped-rank", "host_stalled 192.0.2.3"),
        ("quiet-hang", "host_stalled 192.0.2.31"),
    ] {
        let words = check(name, &[verdict]);
        assert!(words.contains("nothing unacknowledged") && words.contains("not the network"), "{words}");
    }
}

#[test]
fn a_job_that_ends_well_has_not_stalled_however_it_was_slowed() {
    for name in
        ["ring-healthy", "mpi-healthy", "ring-rank-slow", "mpi-slow-link", "mpi-lossy-link", "mpi-reorder"]
    {
        let summary = Tape::load(&fault(name)).idle(90 * SECOND).summary();
        assert!(verdicts(&summary).iter().all(|verdict| !verdict.starts_with("host_stalled")), "{name}");
    }
}

#[test]
fn a_watch_that_begins_in_mid_step_names_the_same_rank() {
    // Not so where it begins at the very point of a step at which the job later hangs: all counts are then level.
    for (name, starts) in [("ring-rank-stopped", [11, 23, 37, 52]), ("mpi-stopped-rank", [11, 30, 37, 52])] {
        let whole = Tape::load(&fault(name));
        for percent in starts {
            let late = Tape { frames: whole.frames[whole.frames.len() * percent / 100..].to_vec(), ..whole };
            assert_eq!(verdicts(&late.summary()), ["host_stalled 192.0.2.3"], "{name} from {percent} %");
        }
    }
}

#[test]
fn a_straggler_is_dated_to_the_second_in_which_it_slowed() {
    // By tshark, its first slow step began at 19:46:48.045.
    let since = read(&fault("ring-rank-slow"), &[]).summary()["findings"][0]["first_seen"].take();
    let (since, [earliest, latest]) =
        (since.as_str().unwrap(), ["2026-12-25T19:46:47.045", "2026-12-25T19:46:49.045"]);
    assert!((earliest..latest).contains(&since), "{since}");
}

#[test]
fn a_rank_that_was_slow_before_the_watch_began_is_named() {
    let whole = Tape::load(&fault("ring-rank-slow"));
    for percent in [55, 70] {
        let late = Tape { frames: whole.frames[whole.frames.len() * percent / 100..].to_vec(), ..whole };
        assert_eq!(verdicts(&late.summary()), ["straggler 192.0.2.2"], "from {percent} %");
    }
}

#[test]
fn frames_that_the_capture_misses_never_move_the_blame() {
    let whole = Tape::load(&fault("ring-rank-stopped"));
    for seed in 0..40 {
        let mut random = Random(seed);
        let frames = whole.frames.iter().filter(|_| random.below(100) != 0).cloned().collect();
        let found = verdicts(&Tape { frames, ..whole }.summary());
        let is_right =
            |verdict: &String| ["host_stalled 192.0.2.3", "job_stalled"].contains(&verdict.as_str());
        assert!(found.iter().all(is_right), "seed {seed}: {found:?}");
    }
}

#[test]
fn a_rank_that_dies_is_named_once() {
    check("ring-rank-killed", &["went_silent 192.0.2.3"]);
    check("mpi-long-hang", &["went_silent 192.0.2.3"]);
    check("one-dead-of-64", &["host_down 10.0.0.6"]);
}

#[test]
fn a_slow_rank_is_told_from_a_slow_path() {
    check("ring-rank-slow", &["straggler 192.0.2.2"]);
    check("mpi-slow-link", &["slow_path 192.0.2.3"]);
    assert!(check("slow-node", &["slow_path 192.0.2.196"]).contains("PCIe"));
}

#[test]
fn losses_are_traced_to_what_their_paths_share() {
    assert!(check("mpi-lossy-link", &["link_errors 192.0.2.3"]).contains("on the way to 192.0.2.3"));
    assert!(check("mpi-reorder", &["reordering 192.0.2.3"]).contains("on the way from 192.0.2.3"));
    let words = check("incast-without-class", &["incast 192.0.2.127"]);
    assert!(
        ["6 senders", "DSCP 0", "no ECN mark or pause"].iter().all(|part| words.contains(part)),
        "{words}"
    );
    let words = check("link-flap", &["link_flapping 192.0.2.196"]);
    assert!(words.contains("3 times") && !words.contains("PFC"), "{words}");
}

#[test]
fn a_host_that_reaches_only_its_subnet_is_named() {
    assert!(check("other-subnet", &["partitioned 192.0.2.18"]).contains("gateway"));
}

#[test]
fn a_receiver_that_pauses_or_refuses_is_named() {
    let words = check("pausing-receiver", &["pause_storm 192.0.2.206"]);
    assert!(words.contains("priority 5") && !words.contains("incast"), "{words}");
    assert!(!check("receive-queue-drained", &["receiver_stuck 192.0.2.17"]).contains("timer"));
}

#[test]
fn text_leads_with_the_verdict() {
    let (_, output) = run(&["--read", fault("one-dead-of-64").to_str().unwrap()]);
    let errors: Vec<_> = output.stdout.iter().filter(|line| line.starts_with("ERROR")).collect();
    assert!(errors.len() == 1 && errors[0].contains("host_down"), "{errors:?}");
}
