//! When findings and rows were first and last seen, and whom a finding blames.

use std::{net::IpAddr, time::SystemTime};

use serde_json::{Value, json};

use crate::support::{
    answers, lab, read,
    tape::{MILLISECOND, SECOND, Tape, connection, connection_of_pair},
};

/// `first_seen` and `last_seen`, in nanoseconds since 1970.
fn seen(object: &Value) -> [u64; 2] {
    ["first_seen", "last_seen"].map(|key| {
        let text = object[key].as_str().unwrap_or_else(|| panic!("no {key} in {object}"));
        let time = humantime::parse_rfc3339(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_nanos() as u64
    })
}

/// Those of each row of a table, sorted.
fn seen_in(summary: &Value, table: &str) -> Vec<[u64; 2]> {
    let mut times: Vec<_> = summary[table].as_array().unwrap().iter().map(seen).collect();
    times.sort_unstable();
    times
}

#[test]
fn every_finding_has_its_times_and_culprits() {
    for answer in answers::all() {
        let output = read(&lab(answer.name), &[]);
        let (name, summary) = (answer.name, output.summary());
        for finding in output.events("finding").iter().chain(summary["findings"].as_array().unwrap()) {
            assert!(seen(finding).is_sorted(), "{name}: {finding}");
            assert_eq!(finding.get("explained_by"), Some(&Value::Null), "{name}");
            let culprits = serde_json::from_value::<Vec<IpAddr>>(finding["culprits"].clone());
            assert!(culprits.is_ok(), "{name}: {finding}");
        }
    }
}

#[test]
fn a_silent_responder_is_the_culprit() {
    let output = read(&lab("peer-went-silent"), &[]);
    for finding in [&output.events("finding")[0], &output.summary()["findings"][0]] {
        assert_eq!(finding["culprits"], json!(["192.0.2.2"]));
    }
}

#[test]
fn a_finding_spans_its_repeats() {
    let (mut tape, mut naks) = (Tape::new(), Vec::new());
    for qp in [20, 30, 40] {
        let mut writer = connection(qp, qp + 1);
        let psn = writer.psn;
        naks.push(tape.send(writer.write(0, 8).request).send([writer.acknowledge(psn, 0x62)]).now);
        tape.idle(5 * SECOND);
    }
    assert_eq!(seen_in(&tape.idle(70 * SECOND).summary(), "findings"), [[naks[0], naks[2]]]);
}

#[test]
fn every_row_has_its_times() {
    for answer in answers::all() {
        let output = read(&lab(answer.name), &[]);
        for report in output.events("interval").into_iter().chain([output.summary()]) {
            for table in ["peers", "connections", "unpaired_flows"] {
                assert!(seen_in(&report, table).iter().all(|seen| seen.is_sorted()), "{}", answer.name);
            }
        }
    }
}

#[test]
fn the_peer_of_a_lab_capture_spans_all_of_it() {
    for name in ["mixed", "rping", "peer-went-silent", "rnr-stall", "iwarp-mid-stream"] {
        let tape = Tape::load(&lab(name));
        assert_eq!(seen_in(&tape.summary(), "peers"), [[tape.frames[0].time, tape.now]], "{name}");
    }
}

#[test]
fn a_row_spans_its_frames_also_once_it_has_expired() {
    let [mut acknowledged, mut notified, mut unanswered] = [0, 1, 2].map(connection_of_pair);
    let mut tape = Tape::new();
    let mut span_of = |frames: Vec<Vec<u8>>| {
        let first = tape.idle(1234 * MILLISECOND).now + 700 * MILLISECOND;
        let tape = frames.into_iter().fold(&mut tape, |tape, frame| tape.wait(700 * MILLISECOND).add(frame));
        [first, tape.now]
    };
    let [write, other] = [acknowledged.write(0, 3000), notified.write(0, 8)];
    // A CNP and the middle of a message make no record, and are frames of their row all the same.
    let spans = [
        span_of([write.request, write.response].concat()),
        span_of([other.request, other.response, vec![notified.cnp()]].concat()),
        span_of(unanswered.write(0, 5000).request[..3].to_vec()),
    ];
    for idle in [3 * SECOND, 140 * SECOND] {
        let summary = tape.idle(idle).summary();
        assert_eq!(seen_in(&summary, "peers"), spans);
        assert_eq!(seen_in(&summary, "connections"), spans[..2]);
        assert_eq!(seen_in(&summary, "unpaired_flows"), spans[2..]);
    }
}
