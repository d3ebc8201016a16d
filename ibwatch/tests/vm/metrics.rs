//! Prometheus is told what the summary says.

use serde_json::Value;

use crate::{
    applications::{Perftest, Rping, unused_port},
    fabric::{CLIENT, Fabric, SERVER},
    shell::eventually,
    watcher::Metrics,
};

const ATOMICS: u64 = 100;

#[test]
#[ignore = "needs the VM"]
fn a_scrape_agrees_with_the_summary() {
    let _fabric = Fabric::soft_roce();
    let listen = format!("127.0.0.1:{}", unused_port());
    let watcher = CLIENT.watch(&["--listen", &listen]);
    let rping = Rping::run(10, 3000);
    Rping::refused(unused_port());
    Perftest::atomic_lat("FETCH_AND_ADD", ATOMICS);

    // Metrics may trail the wire by an interval.
    let metrics = eventually(|| {
        let (metrics, frames) = (Metrics::scrape(&listen), CLIENT.roce_frames());
        let timed = metrics.sum("ibwatch_operation_latency_seconds_count", &[("op", "fetch_add")]);
        let packets = metrics.sum("ibwatch_packets_total", &[("protocol", "rocev2")]);
        if (packets, timed) == (Some(frames as f64), Some(ATOMICS as f64)) {
            return Ok(metrics);
        }
        Err(format!("there were {frames} frames and {ATOMICS} atomics, but a scrape has:\n{}", metrics.text))
    });
    let summary = watcher.stop().summary();
    rping.assert_counted_in(&summary);
    assert_eq!(summary["rejects"], 1, "{summary}");

    // A series that would be zero may be absent, as may the latency of what was never timed.
    let agree = |name: &str, labels: &[(&str, &str)], figure: &Value| {
        let (scraped, summed) = (metrics.sum(name, labels).unwrap_or(0.0), figure.as_u64().unwrap_or(0));
        assert_eq!(scraped as u64, summed, "{name} {labels:?} in:\n{}\n{summary}", metrics.text);
    };
    agree("ibwatch_packets_total", &[], &summary["rdma_frames"]);
    agree("ibwatch_retransmitted_packets_total", &[], &summary["retransmitted_frames"]);
    agree("ibwatch_events_lost_total", &[], &summary["lost_events"]);
    agree(
        "ibwatch_cm_rejects_total",
        &[("src", CLIENT.address), ("dst", SERVER.address)],
        &summary["rejects"],
    );
    for (op, figures) in summary["operations"].as_object().unwrap() {
        agree("ibwatch_operations_total", &[("op", op)], &figures["count"]);
        agree("ibwatch_operation_latency_seconds_count", &[("op", op)], &figures["latency_ns"]["samples"]);
    }
    // Operations are labelled by requester, and in rping it is the server that reads.
    for (op, requester) in [("fetch_add", CLIENT), ("read", SERVER)] {
        let labels = [("op", op), ("src", requester.address)];
        agree("ibwatch_operations_total", &labels, &summary["operations"][op]["count"]);
    }
}
