//! Connections that the kernel's connection manager makes, and refuses, over Soft-RoCE.

use crate::{
    applications::{Rping, unused_port},
    fabric::{CLIENT, Fabric, SERVER},
};

#[test]
#[ignore = "needs the VM"]
fn rping_succeeds_through_xdp() {
    rping_succeeds("xdp");
}

#[test]
#[ignore = "needs the VM"]
fn rping_succeeds_through_generic_xdp() {
    rping_succeeds("xdp-generic");
}

#[test]
#[ignore = "needs the VM"]
fn rping_succeeds_through_tc() {
    rping_succeeds("tc");
}

fn rping_succeeds(hook: &str) {
    let _fabric = Fabric::soft_roce();
    let watcher = CLIENT.watch(&["--hook", hook]);
    // Three frames to a read or a write.
    let rping = Rping::run(10, 3000);
    let output = watcher.stop();

    let summary = output.summary();
    rping.assert_counted_in(&summary);
    assert_eq!(summary["rejects"], 0, "{summary}");
    assert_eq!(summary["malformed_frames"], 0, "{summary}");

    let mut events = output.events("connection");
    events.retain(|event| event["state"] == "established");
    let [established] = &events[..] else { panic!("not one connection: {events:?}") };
    assert_eq!(established["client"]["address"], CLIENT.address, "{established}");
    assert_eq!(established["server"]["address"], SERVER.address, "{established}");
    assert_eq!(established["service_port"], rping.port, "{established}");
}

#[test]
#[ignore = "needs the VM"]
fn a_closed_port_gives_one_reject() {
    let _fabric = Fabric::soft_roce();
    let watcher = CLIENT.watch(&[]);
    let port = unused_port();
    let complaint = Rping::refused(port);
    assert!(complaint.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{complaint}");
    let output = watcher.stop();

    let events = output.events("reject");
    let [reject] = &events[..] else { panic!("not one reject: {events:?}") };
    assert_eq!(reject["reason_code"], 8, "{reject}");
    assert_eq!(reject["rejected"], "req", "{reject}");
    assert_eq!(reject["service_port"], port, "{reject}");
    assert_eq!(reject["from"]["address"], SERVER.address, "{reject}");
    assert_eq!(reject["to"]["address"], CLIENT.address, "{reject}");
    assert_eq!(output.summary()["rejects"], 1);
}
