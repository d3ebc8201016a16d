//! Every atomic of `ib_atomic_lat` is counted once and joined to its own response.

use serde_json::{Value, json};

use crate::{
    applications::Perftest,
    fabric::{CLIENT, Fabric, SERVER},
};

const ITERATIONS: u64 = 200;

#[test]
#[ignore = "needs the VM"]
fn both_kinds_are_counted_and_joined() {
    let _fabric = Fabric::soft_roce();
    let watcher = CLIENT.watch(&[]);
    let [adding, swapping] =
        ["FETCH_AND_ADD", "CMP_AND_SWAP"].map(|kind| Perftest::atomic_lat(kind, ITERATIONS));
    let output = watcher.stop();
    let (events, summary) = (output.events("atomic"), output.summary());
    assert_eq!(summary["rdma_frames"], CLIENT.roce_frames(), "{summary}");
    assert_eq!(summary["lost_events"], 0, "{summary}");
    assert_eq!(events.len() as u64, 2 * ITERATIONS);
    let (adds, swaps) = events.split_at(ITERATIONS as usize);

    assert_joined("fetch_add", &adding, adds, &summary);
    for event in adds {
        // perftest adds one.
        assert_eq!(number(&event["operand"]), 1, "{event}");
        assert_eq!(number(&event["result"]), number(&event["original"]).wrapping_add(1), "{event}");
        assert_eq!(event["swapped"], Value::Null, "{event}");
    }

    assert_joined("cmp_swap", &swapping, swaps, &summary);
    let mut failed = 0;
    for event in swaps {
        let swapped = number(&event["original"]) == number(&event["compare"]);
        assert_eq!(event["swapped"], swapped, "{event}");
        assert_eq!(event["result"], event[if swapped { "operand" } else { "original" }], "{event}");
        failed += u64::from(!swapped);
    }
    assert_eq!(summary["cmp_swap_failed"], failed, "{summary}");
}

/// What holds for both kinds.
fn assert_joined(op: &str, perftest: &Perftest, events: &[Value], summary: &Value) {
    assert_eq!(perftest.iterations(), ITERATIONS);
    let counted = &summary["operations"][op];
    assert_eq!(counted["count"], ITERATIONS, "{summary}");
    assert_eq!(counted["bytes"], 8 * ITERATIONS, "{summary}");
    assert_eq!(counted["latency_ns"]["samples"], ITERATIONS, "{summary}");

    let requester = json!({"address": CLIENT.address, "qp": perftest.qp("local")});
    let responder = json!({"address": SERVER.address, "qp": perftest.qp("remote")});
    for event in events {
        assert_eq!(event["op"], op, "{event}");
        assert_eq!((&event["requester"], &event["responder"]), (&requester, &responder));
        assert!(event["latency_ns"].as_u64() > Some(0), "{event}");
    }
    // All go to one word, so each finds there what the one before it left.
    for [earlier, later] in events.array_windows() {
        assert_eq!(later["remote_address"], earlier["remote_address"], "{earlier} then {later}");
        assert_eq!(later["original"], earlier["result"], "{earlier} then {later}");
    }
}

fn number(hex: &Value) -> u64 {
    let digits = hex.as_str().and_then(|hex| hex.strip_prefix("0x"));
    u64::from_str_radix(digits.unwrap_or_else(|| panic!("{hex} is not a hex string")), 16).unwrap()
}
