//! Sprayed requests: exact to 2,048 PSNs deep, and said to be uncertain beyond.

use ibwatch_common::{
    sim::{Recovery, Scenario, Workload},
    wire::Operation,
};
use serde_json::json;

use crate::support::{answers::assert_has, findings, tape::Tape};

fn sprayed(depth: u64, messages: u64, size: u32) -> Scenario {
    Scenario {
        seed: depth,
        recovery: Recovery::Spraying { depth },
        workload: Workload { steps: 1, messages, size, in_flight: messages, ..Workload::default() },
        ..Scenario::pair()
    }
}

#[test]
fn counts_and_latencies_are_exact_to_2048_psns_deep() {
    for scenario in [sprayed(1500, 80, 1 << 17), sprayed(2048, 1500, 4096), sprayed(2048, 5000, 8)] {
        let (tape, truth) = Tape::simulated(&scenario);
        let (summary, writes) = (tape.summary(), truth.of(Operation::Write));
        let latency = json!({ "samples": writes.latencies.count, "min": writes.latencies.min, "max": writes.latencies.max });
        let write = json!({ "count": writes.posted, "bytes": writes.bytes, "latency_ns": latency });
        assert_has(
            &summary,
            &json!({ "retransmitted_frames": 0, "findings": [], "operations": { "write": write }, "turned_away": { "reordering": 0 } }),
            &format!("{scenario:?}"),
        );
    }
}

#[test]
fn deeper_reordering_is_said_to_be_uncertain_and_is_no_loss() {
    let summary = Tape::simulated(&sprayed(8000, 100, 1 << 17)).0.summary();
    assert_has(
        &summary,
        &json!({ "retransmitted_frames": 0, "operations": { "write": { "count": 100 } } }),
        "",
    );
    assert_eq!(findings(&summary), ["deep_reordering:note"]);
    assert_eq!(summary["findings"][0]["evidence"]["frames"], summary["turned_away"]["reordering"]);
}
