//! Which pairs of hosts have labels of their own, as jobs come and go.

use std::{ops::Range, process::Stdio};

use crate::support::{
    instance::Instance,
    tape::{SECOND, connection_of_pair},
    watcher::Metrics,
};

fn start(args: &[&str]) -> Instance {
    Instance::start_with(&[&["--metric-pairs", "4"], args].concat(), Stdio::null())
}

/// Each pair makes one write, and then `pause` seconds pass.
fn job(instance: &mut Instance, pairs: Range<u32>, pause: u64) -> Metrics {
    for pair in pairs {
        instance.tape.exchange(connection_of_pair(pair).write(0, 200));
    }
    instance.tape.idle(pause * SECOND);
    instance.feed()
}

/// Those of the first ten pairs that have series of a metric.
fn labelled(metrics: &Metrics, name: &str) -> Vec<u32> {
    let has = |label, pair| metrics.sum(name, &[(label, &format!("10.0.0.{}", 2 * pair + 1))]).is_some();
    (0..10).filter(|&pair| has("src", pair) || has("dst", pair)).collect()
}

const PACKETS: &str = "ibwatch_packets_total";

#[test]
fn by_default_no_series_goes_away() {
    let mut instance = start(&[]);
    job(&mut instance, 0..4, 4000);
    assert_eq!(labelled(&job(&mut instance, 4..8, 2), PACKETS), [0, 1, 2, 3]);
}

#[test]
fn idle_pairs_make_as_much_room_as_is_needed() {
    let mut instance = start(&["--metric-idle", "10m"]);
    for pair in 0..4 {
        job(&mut instance, pair..pair + 1, 2);
    }
    let early = job(&mut instance, 9..10, 700);
    assert_eq!(labelled(&early, PACKETS), [0, 1, 2, 3]);

    job(&mut instance, 0..1, 2);
    let late = job(&mut instance, 4..6, 2);
    for name in [PACKETS, "ibwatch_operations_total", "ibwatch_operation_latency_seconds_count"] {
        assert_eq!(labelled(&late, name), [0, 3, 4, 5], "{name}");
    }
    assert_eq!(late.sum(PACKETS, &[("src", "10.0.0.1")]), Some(2.0));
    assert_eq!(late.sum(PACKETS, &[("src", "other")]), Some(2.0));

    // So soon, it would seem to have gone backwards.
    assert_eq!(labelled(&job(&mut instance, 1..2, 400), PACKETS), [0, 3, 4, 5]);
    assert_eq!(labelled(&job(&mut instance, 1..2, 2), PACKETS), [0, 1, 4, 5]);
}

#[test]
fn a_pair_with_an_active_finding_keeps_its_labels() {
    let (mut instance, mut refused) = (start(&["--metric-idle", "10s"]), connection_of_pair(0));
    let psn = refused.psn;
    instance.tape.send(refused.write(0, 8).request).send([refused.acknowledge(psn, 0x62)]);
    job(&mut instance, 1..4, 30);
    let labelled = labelled(&job(&mut instance, 4..7, 2), PACKETS);
    assert_eq!(labelled, [0, 4, 5, 6]);
}
