//! Exact counts over Soft-iWARP, however TCP cuts the stream.

use std::time::Duration;

use crate::{
    applications::{Perftest, Rping},
    fabric::{CLIENT, Fabric, Host, SERVER},
};

const READS: u64 = 40;
const READ_SIZE: u64 = 65_536;
const LARGEST_FRAME: u64 = 1514;

/// Makes TCP queue. It then sends the largest packets it may, wherever in an FPDU they end.
const DELAY: Duration = Duration::from_millis(20);

#[test]
#[ignore = "needs the VM"]
fn rping_with_offload() {
    rping_is_counted(Fabric::soft_iwarp());
}

#[test]
#[ignore = "needs the VM"]
fn rping_without_offload() {
    rping_is_counted(Fabric::soft_iwarp().without_offload());
}

#[test]
#[ignore = "needs the VM"]
fn reads_with_offload() {
    let _fabric = Fabric::soft_iwarp();
    reads_are_counted(&CLIENT, "auto");
}

#[test]
#[ignore = "needs the VM"]
fn reads_without_offload() {
    let _fabric = Fabric::soft_iwarp().without_offload().delay_server(DELAY);
    reads_are_counted(&CLIENT, "auto");
}

#[test]
#[ignore = "needs the VM"]
fn long_fpdus_across_many_segments() {
    let _fabric = Fabric::soft_iwarp().with_long_fpdus().delay_server(DELAY).without_offload();
    reads_are_counted(&CLIENT, "auto");
    assert!(SERVER.mean_packet_sent() <= LARGEST_FRAME, "the fabric offloaded");
}

/// Through TC, since native XDP on a veth makes its peer stop offloading.
#[test]
#[ignore = "needs the VM"]
fn long_fpdus_in_offloaded_packets_coming_in() {
    let _fabric = Fabric::soft_iwarp().with_long_fpdus().delay_server(DELAY);
    reads_are_counted(&CLIENT, "tc");
    assert!(SERVER.mean_packet_sent() > LARGEST_FRAME, "the fabric did not offload");
}

#[test]
#[ignore = "needs the VM"]
fn long_fpdus_in_offloaded_packets_going_out() {
    let _fabric = Fabric::soft_iwarp().with_long_fpdus().delay_server(DELAY);
    reads_are_counted(&SERVER, "auto");
    assert!(SERVER.mean_packet_sent() > LARGEST_FRAME, "the fabric did not offload");
}

fn rping_is_counted(_fabric: Fabric) {
    let watcher = CLIENT.watch(&[]);
    // Three FPDUs to a read or a write.
    let rping = Rping::run(10, 3000);
    let summary = watcher.stop().summary();
    rping.assert_counted_in(&summary);
    assert_eq!(summary["malformed_frames"], 0, "{summary}");
}

fn reads_are_counted(observer: &Host, hook: &str) {
    let watcher = observer.watch(&["--hook", hook]);
    assert_eq!(Perftest::read_bw(READ_SIZE, READS).iterations(), READS);
    let summary = watcher.stop().summary();

    let reads = &summary["operations"]["read"];
    assert_eq!(reads["count"], READS, "{summary}");
    assert_eq!(reads["bytes"], READS * READ_SIZE, "{summary}");
    // A read is timed only if the framing held all the way to the last FPDU of its response.
    assert_eq!(reads["latency_ns"]["samples"], READS, "{summary}");
    assert_eq!(summary["malformed_frames"], 0, "{summary}");
}
