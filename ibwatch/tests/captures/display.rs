//! The display changes nothing: `--interval`, `--mute` and scrapes never alter what is found.

use std::{collections::BTreeSet, path::Path};

use ibwatch_common::{build::Connection, wire::Psn};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{
    answers, findings,
    instance::Instance,
    lab, read,
    tape::{MICROSECOND, MILLISECOND, SECOND, Tape, connection_of_pair},
    watcher::Output,
};

const INTERVALS: [&str; 4] = ["1s", "1ms", "100ms", "7s"];

/// The `finding` lines, and then the summary's findings.
fn found(output: &Output) -> Vec<Value> {
    [output.events("finding"), output.summary()["findings"].as_array().unwrap().clone()].concat()
}

#[track_caller]
fn assert_same(actual: &[Value], expected: &[Value], context: &str) {
    for at in 0..actual.len().max(expected.len()) {
        let [actual, expected] = [actual, expected].map(|found| found.get(at).unwrap_or(&Value::Null));
        assert!(actual == expected, "{context}: found\n{actual}\nin place of\n{expected}");
    }
}

/// Pause frames for priority 3, evenly spaced.
fn pauses(tape: &mut Tape, per_second: u64, span: u64) {
    let header = [0x01, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x88, 0x08, 0x01, 0x01, 0, 0b1000];
    for _ in 0..per_second * span / SECOND {
        tape.add([&header[..], &[0, 1].repeat(21)].concat()).wait(SECOND / per_second);
    }
}

/// Its answers go in another class than its requests.
fn mismatched(index: u32) -> Connection {
    let mut connection = connection_of_pair(index);
    connection.backward.traffic_class = 0;
    connection
}

fn lose_a_write(tape: &mut Tape, writer: &mut Connection) {
    let psn = writer.psn;
    tape.send(writer.write(0, 200).request).wait(30 * MILLISECOND);
    writer.psn = psn;
    tape.exchange(writer.write(0, 200));
}

/// Faults that begin at odd times, some of them at once, then grow graver and resolve.
fn troubled_fabric() -> Tape {
    let mut tape = Tape::new();
    let mut congested = [0, 1, 2].map(mismatched);
    let [mut lossy, mut unready, mut deserted, mut refused] = [3, 4, 5, 6].map(connection_of_pair);
    let mut spinners = [17, 19].map(|qp| Connection::new(connection_of_pair(7).forward, qp, qp + 1));
    for round in 0..60 {
        for writer in &mut congested {
            tape.exchange(writer.write(0, 200))
                .send((0..if round < 15 { 0 } else { 4 }).map(|_| writer.cnp()));
        }
        if round % 11 == 7 {
            lose_a_write(&mut tape, &mut lossy);
        }
        if round > 20 {
            let psn = unready.psn;
            tape.send(unready.send(8).request).send([unready.acknowledge(psn, 0x34)]).wait(11 * MILLISECOND);
            unready.psn = psn;
        }
        tape.exchange(lossy.write(0, 200)).exchange(unready.send(8));
        if round < 30 {
            tape.exchange(deserted.write(0, 200));
        } else if round % 4 == 0 {
            deserted.psn = Psn::new(30);
            tape.send(deserted.write(0, 200).request);
        }
        if round == 25 {
            tape.send(refused.write(0, 8).request).send([refused.acknowledge(Psn::new(0), 0x62)]);
        }
        for spinner in &mut spinners {
            tape.exchange(spinner.cmp_swap(0x1000, 0, 1, u64::from(round > 5)));
        }
        tape.wait(170 * MILLISECOND + 321 * MICROSECOND);
    }
    tape.idle(65 * SECOND);
    tape
}

fn assert_same_at_any_interval(file: &Path, name: &str) {
    let runs = INTERVALS.map(|interval| found(&read(file, &["--interval", interval, "--events", "finding"])));
    for (interval, run) in INTERVALS.iter().zip(&runs).skip(1) {
        assert_same(run, &runs[0], &format!("{name} at {interval}"));
    }
}

fn assert_muting_only_leaves_out(file: &Path, name: &str) {
    let unmuted = found(&read(file, &[]));
    let kinds: BTreeSet<_> = unmuted.iter().map(|finding| finding["kind"].as_str().unwrap()).collect();
    assert!(!kinds.is_empty(), "{name}");
    for kind in kinds {
        let others: Vec<_> = unmuted.iter().filter(|finding| finding["kind"] != kind).cloned().collect();
        assert_same(&found(&read(file, &["--mute", kind])), &others, &format!("{name} without {kind}"));
    }
}

#[test]
fn the_troubled_fabric_has_its_faults() {
    let summary = troubled_fabric().summary();
    let mut found = findings(&summary);
    found.dedup();
    let expected = [
        "access_error:error",
        "atomic_contention:warning",
        "congestion:warning",
        "dscp_mismatch:warning",
        "packet_loss:warning",
        "rnr_stall:warning",
        "went_silent:error",
    ];
    assert_eq!(found, expected);
    assert!(summary["findings"].as_array().unwrap().iter().any(|finding| finding["active"] == false));
}

#[test]
fn the_interval_changes_no_finding_of_the_lab() {
    for answer in answers::all() {
        assert_same_at_any_interval(&lab(answer.name), answer.name);
    }
}

#[test]
fn the_interval_changes_no_finding_of_a_long_capture() {
    assert_same_at_any_interval(troubled_fabric().file().path(), "the troubled fabric");
}

#[test]
fn pause_frames_are_judged_by_the_second_at_any_interval() {
    for (per_second, expected) in [(2000, "congestion:warning"), (400, "congestion:note")] {
        let mut tape = Tape::new();
        pauses(&mut tape, per_second, 4 * SECOND - 100 * MILLISECOND);
        let file = tape.file();
        for interval in INTERVALS {
            let summary = read(file.path(), &["--interval", interval]).summary();
            assert_eq!(findings(&summary), [expected], "{per_second} a second, at {interval}");
        }
        assert_same_at_any_interval(file.path(), "pause frames");
    }
}

#[test]
fn muting_a_kind_changes_no_other_finding() {
    assert_muting_only_leaves_out(troubled_fabric().file().path(), "the troubled fabric");
    for name in ["cas-lock-lossy", "cooked-any"] {
        assert_muting_only_leaves_out(&lab(name), name);
    }
}

#[test]
fn muted_congestion_still_makes_a_dscp_mismatch_grave() {
    let (mut tape, mut writer) = (Tape::new(), mismatched(0));
    tape.exchange(writer.write(0, 200)).send([writer.cnp()]);
    assert_eq!(findings(&tape.read(&["--mute", "congestion"]).summary()), ["dscp_mismatch:warning"]);
}

#[test]
fn scrapes_change_no_finding() {
    let burst = |tape: &mut Tape, index| {
        let mut writer = mismatched(index);
        (0..3).for_each(|_| lose_a_write(tape, &mut writer));
        tape.send([writer.cnp()]);
        pauses(tape, 2000, 50 * MILLISECOND);
        tape.wait(17 * SECOND);
    };
    let (mut whole, log) = (Tape::new(), NamedTempFile::new().unwrap());
    burst(&mut whole, 0);
    let mut instance = Instance::start_on(whole.clone(), &["--output", "json"], log.reopen().unwrap().into());
    for index in 1..3 {
        instance.feed();
        burst(&mut instance.tape, index);
        burst(&mut whole, index);
    }
    instance.feed();
    instance.tape.idle(SECOND);
    instance.finish();

    let stdout = std::fs::read_to_string(log.path()).unwrap().lines().map(str::to_owned).collect();
    // A pipe that waits for the scrapes gets its findings sooner than a file, so their times are left out.
    let outcome = |output: &Output| {
        let facts = |finding: &Value| {
            json!(["kind", "severity", "ends", "count"].map(|key| &finding[key])).to_string()
        };
        output.summary()["findings"].as_array().unwrap().iter().map(facts).collect::<BTreeSet<_>>()
    };
    let unscraped = outcome(&whole.idle(SECOND).read(&[]));
    assert!(unscraped.len() >= 10, "{unscraped:?}");
    assert_eq!(outcome(&Output { stdout, stderr: Vec::new() }), unscraped);
}

#[test]
fn a_peers_intervals_add_up_to_its_traffic_whatever_their_length() {
    let (mut tape, mut writer) = (Tape::new(), connection_of_pair(0));
    for _ in 0..50 {
        tape.exchange(writer.write(0, 8)).add(writer.cnp()).wait(70 * MILLISECOND);
    }
    for interval in ["100ms", "1s", "3s"] {
        let lines = tape.read(&["--interval", interval]).events("interval");
        let sum = |key| lines.iter().filter_map(|line| line["peers"][0][key].as_u64()).sum::<u64>();
        assert_eq!(["packets", "cnps"].map(sum), [150, 50], "{interval}");
    }
}
