//! A job that runs again on the same QP numbers, and resends that only look like that.

use ibwatch_common::{
    sim::{Fault, FirstPsn, Retry, Scenario, SourcePorts, Workload},
    wire::Operation,
};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings,
    tape::{MICROSECOND, MILLISECOND, SECOND, Tape},
};

fn job(pause: u64, mid_message: bool) -> Scenario {
    let faults = vec![Fault::Restart { at: 9500 * MICROSECOND, pause, mid_message }];
    let workload = Workload { steps: 20, jitter: 100 * MICROSECOND, ..Workload::default() };
    Scenario { qps_per_link: 2, workload, faults, ..Scenario::ring(3) }
}

#[test]
fn both_runs_of_a_job_count_and_are_timed() {
    for (pause, mid_message, first_psn) in [
        (30 * SECOND, false, FirstPsn::Zero),
        (30 * SECOND, true, FirstPsn::Zero),
        (10 * MILLISECOND, false, FirstPsn::Random),
        (10 * MILLISECOND, true, FirstPsn::Random),
    ] {
        let scenario = Scenario { first_psn, ..job(pause, mid_message) };
        let (tape, truth) = Tape::simulated(&scenario);
        let writes = truth.of(Operation::Write);
        let latency = json!({ "samples": writes.latencies.count, "min": writes.latencies.min, "max": writes.latencies.max });
        let write = json!({ "count": writes.posted, "latency_ns": latency });
        assert_has(
            &tape.summary(),
            &json!({ "retransmitted_frames": 0, "findings": [], "operations": { "write": write } }),
            &format!("{scenario:?}"),
        );
    }
}

#[test]
fn the_capture_need_not_have_the_start_of_the_first_run() {
    let (mut tape, _) = Tape::simulated(&job(30 * SECOND, false));
    // Three steps of six writes, each of four frames and an ACK.
    tape.frames.drain(..3 * 6 * 5);
    let write = json!({ "count": 6 * (7 + 20), "latency_ns": { "samples": 6 * (7 + 20) } });
    assert_has(
        &tape.summary(),
        &json!({ "retransmitted_frames": 0, "findings": [], "operations": { "write": write } }),
        "",
    );
}

#[test]
fn a_resend_from_a_new_source_port_is_no_restart() {
    for source_ports in [SourcePorts::Repathing, SourcePorts::PerPacket] {
        let (tape, _) = Tape::simulated(&Scenario {
            source_ports,
            workload: Workload { steps: 1, size: 64, ..Workload::default() },
            retry: Retry { timeout: 4096 << 17, ..Retry::default() },
            faults: vec![Fault::Dead { host: 1, at: 0 }],
            ..Scenario::pair()
        });
        let summary = tape.summary();
        assert_has(
            &summary,
            &json!({ "retransmitted_frames": 7, "operations": { "write": { "count": 1 } } }),
            "",
        );
        assert_eq!(findings(&summary), ["never_answered:error"]);
    }
}

#[test]
fn first_messages_are_resent_however_long_the_timeout() {
    for (timeout, ip_ids) in [(4096 << 23, true), (4096 << 24, false)] {
        let (tape, truth) = Tape::simulated(&Scenario {
            ip_ids,
            retry: Retry { timeout, ..Retry::default() },
            faults: vec![Fault::Dead { host: 1, at: 0 }],
            ..Scenario::pair()
        });
        assert_has(
            &tape.summary(),
            &json!({ "retransmitted_frames": truth.retransmitted, "operations": { "write": { "count": 10 } } }),
            "",
        );
    }
}
