//! Exact counts over Soft-iWARP, however TCP cuts the stream.

use std::time::Duration;

use crate::{
    applications::{Perftest, Rping},
    fabric::{CLIENT, Fabric, SERVER},
    watcher::Watcher,
};

const READS: u64 = 40;
const READ_SIZE: u64 = 65_536;
const LARGEST_FRAME: u64 = 1514;

/// Makes TCP queue. It then sends the largest packets it may, wherever in an FPDU they end.
const DELAY: Duration = Duration::from_millis(20);

#[test]
#[ignore = "needs the VM"]
fn rping_with_and_without_offload() {
    let fabric = Fabric::soft_iwarp();
    let watcher = CLIENT.watch(&[]);
    // Three FPDUs to a read or a write.
    let mut both = Rping::run(10, 3000);
    let _fabric = fabric.without_offload();
    both.pings += Rping::run(10, 3000).pings;
    let summary = watcher.stop().summary();
    both.assert_counted_in(&summary);
    assert_eq!(summary["malformed_frames"], 0, "{summary}");
}

#[test]
#[ignore = "needs the VM"]
fn reads_with_offload_without_it_and_with_long_fpdus_across_many_segments() {
    let fabric = Fabric::soft_iwarp();
    let watcher = CLIENT.watch(&[]);
    read();
    let fabric = fabric.without_offload().delay_server(DELAY);
    read();
    let _fabric = fabric.with_long_fpdus();
    read();
    assert_counted(watcher, 3);
    assert!(SERVER.mean_packet_sent() <= LARGEST_FRAME, "the fabric offloaded");
}

/// Through TC, since native XDP on a veth makes its peer stop offloading.
#[test]
#[ignore = "needs the VM"]
fn long_fpdus_in_offloaded_packets_coming_in() {
    let _fabric = Fabric::soft_iwarp().with_long_fpdus().delay_server(DELAY);
    let watcher = CLIENT.watch(&["--hook", "tc"]);
    read();
    assert_counted(watcher, 1);
    assert!(SERVER.mean_packet_sent() > LARGEST_FRAME, "the fabric did not offload");
}

#[test]
#[ignore = "needs the VM"]
fn long_fpdus_in_offloaded_packets_going_out() {
    let _fabric = Fabric::soft_iwarp().with_long_fpdus().delay_server(DELAY);
    let watcher = SERVER.watch(&[]);
    read();
    assert_counted(watcher, 1);
    assert!(SERVER.mean_packet_sent() > LARGEST_FRAME, "the fabric did not offload");
}

fn read() {
    assert_eq!(Perftest::read_bw(READ_SIZE, READS).iterations(), READS);
}

fn assert_counted(watcher: Watcher, runs: u64) {
    let (summary, count) = (watcher.stop().summary(), runs * READS);
    let reads = &summary["operations"]["read"];
    assert_eq!(reads["count"], count, "{summary}");
    assert_eq!(reads["bytes"], count * READ_SIZE, "{summary}");
    // A read is timed only if the framing held all the way to the last FPDU of its response.
    assert_eq!(reads["latency_ns"]["samples"], count, "{summary}");
    assert_eq!(summary["malformed_frames"], 0, "{summary}");
}
