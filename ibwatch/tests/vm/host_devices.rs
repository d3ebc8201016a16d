//! Finding RDMA devices, losing them, and getting by without privilege.

use serde_json::Value;

use crate::{
    applications::{Rping, unused_port, wait_for_rdma_listener},
    fabric::{CLIENT, Fabric, SERVER},
    shell::{Program, run},
    watcher::{PATIENCE, Watcher},
};

const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

#[test]
#[ignore = "needs the VM"]
fn a_device_behind_a_vlan_tells_of_what_it_refuses_and_may_vanish() {
    let _fabric = Fabric::soft_roce();
    run("modprobe 8021q");
    run(&format!("ip link add link {} name tagged0 up type vlan id 5", SERVER.interface));
    // The traffic is untagged, so only the server's kernel sees it.
    let mut watcher = Watcher::start(&["--iface", "tagged0"]);
    let port = unused_port();
    Rping::refused(port);
    let reject = watcher.wait_for("reject");
    assert_eq!((&reject["source"], &reject["reason_code"]), (&"host".into(), &8.into()), "{reject}");
    assert_eq!(reject["service_port"], port, "{reject}");
    assert_eq!(reject["from"]["address"], SERVER.address, "{reject}");
    assert_eq!(reject["to"]["address"], CLIENT.address, "{reject}");

    // Nobody has this address, so it does not resolve.
    Program::start(&format!("rping -c -I {} -a 192.0.2.9 -p {port} -C 1", SERVER.address)).wait();
    let change = watcher.wait_for("connection");
    assert_eq!((&change["source"], &change["state"]), (&"host".into(), &"timed_out".into()), "{change}");
    assert_eq!(change["server"]["address"], "192.0.2.9", "{change}");

    let is_in = |state: &'static str| move |line: &Value| line["ports"][0]["state"] == state;
    run(&format!("rdma link delete {}", SERVER.device));
    watcher.wait_for_match(PATIENCE, is_in("gone"));
    run(&format!("rdma link add {} type rxe netdev {}", SERVER.device, SERVER.interface));
    watcher.wait_for_match(PATIENCE, is_in("active"));
    let output = watcher.stop();
    let gone = format!("warning: {} has gone", SERVER.device);
    assert!(output.stderr.iter().any(|line| line.starts_with(&gone)), "{:?}", output.stderr);
    assert!(output.summary()["ports"][0]["counters"]["sent_packets"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs the VM"]
fn without_privilege_the_ports_and_older_qps_still_show() {
    let _fabric = Fabric::soft_roce();
    let port = unused_port();
    let _server = Program::start(&format!("rping -s -a {} -p {port}", SERVER.address));
    wait_for_rdma_listener(port);
    let _client = Program::start(&format!("rping -c -I {} -a {} -p {port}", CLIENT.address, SERVER.address));
    crate::shell::wait_until_prints(&format!("rdma resource show qp link {} type RC", CLIENT.device), "RTS");

    let mut watcher = Watcher::start_behind(&AS_NOBODY, &["--iface", CLIENT.device]);
    watcher.wait_for_match(PATIENCE, |line| line["ports"][0]["counters"]["sent_packets"].as_u64() > Some(16));
    let output = watcher.stop();
    let summary = output.summary();
    let notices = output.stderr.iter().filter(|line| line.contains("the host will not tell")).count();
    assert_eq!(notices, 1, "{:?}", output.stderr);
    assert_eq!(summary["sources"][0]["vantage"], "host", "{summary}");
    assert_eq!(summary["queue_pairs"][0]["owner"]["name"], "rping", "{summary}");
    assert_eq!(summary["queue_pairs"][0]["peer"]["address"], SERVER.address, "{summary}");
}

#[test]
#[ignore = "needs the VM"]
fn the_doctor_needs_no_root() {
    let _fabric = Fabric::soft_roce();
    let report = run(&format!("{} {} doctor --all", AS_NOBODY.join(" "), env!("CARGO_BIN_EXE_ibwatch")));
    for expected in [
        "lacks CAP_BPF",
        "rdma_client/1  client0    rxe     RoCE  active",
        "link-local",
        "GID 1 is 192.0.2.1 on client0: RoCEv2\n",
        "will see connections and rejects",
        "PATH MTU",
        "kernel.perf_event_paranoid is",
        "will see these counters of port 1: sent_packets, received_packets",
        "will see failed completions",
    ] {
        assert!(report.contains(expected), "no `{expected}` in:\n{report}");
    }
}
