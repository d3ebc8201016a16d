//! Latency on the wire against latency as the application times it.

use std::time::Duration;

use crate::{
    applications::Perftest,
    fabric::{CLIENT, Fabric},
};

const DELAY: Duration = Duration::from_millis(20);

#[test]
#[ignore = "needs the VM"]
fn the_median_under_netem_is_within_a_fifth_of_perftests() {
    let _fabric = Fabric::soft_roce().delay_server(DELAY);
    let watcher = CLIENT.watch(&[]);
    let [least, typical] = Perftest::atomic_lat("FETCH_AND_ADD", 100).latencies();
    let summary = watcher.stop().summary();

    let nanos = summary["operations"]["fetch_add"]["latency_ns"]["p50"].as_u64();
    let median = Duration::from_nanos(nanos.unwrap_or_else(|| panic!("no median in {summary}")));
    assert!(least >= DELAY, "netem had no effect: perftest measured {least:?}");
    // perftest also times its own waits for a CPU. On an idle host its two figures all but meet; on a busy
    // one the wire's time lies between them.
    let expected = least * 4 / 5..=typical * 6 / 5;
    assert!(expected.contains(&median), "ibwatch has {median:?}; perftest {least:?} to {typical:?}");
}
