//! The host as a vantage point. Soft-RoCE talking to its own address stands in for a NIC that offloads
//! RDMA: no frame reaches the interface, yet the counters move and the kernel's probes fire.

use std::{fs, path::Path, sync::LazyLock};

use serde_json::{Value, json};

use crate::{
    applications::{POLLING, Rping, unused_port, wait_for_rdma_listener},
    fabric::{CLIENT, Fabric, SERVER},
    shell::{Program, compiled, eventually, run, wait_until_prints},
    watcher::{Metrics, Output, PATIENCE, Watcher},
};

/// A second address of the client, which no routing rule sends across the pair.
const OWN: &str = "198.51.100.1";
const OWN_GID: &str = "0000:0000:0000:0000:0000:ffff:c633:6401";
const NVME_PORT: u16 = 4420;

/// What goes before a command to give it the changes in `host_shim.c`.
static WITH_SHIM: LazyLock<String> = LazyLock::new(|| format!("env LD_PRELOAD={}", compiled("host_shim.so")));

/// Returns the fabric, and the index of the GID that talks to itself.
fn offloading_nic() -> (Fabric, u8) {
    let fabric = Fabric::soft_roce();
    run(&format!("ip address add {OWN}/24 dev {}", CLIENT.interface));
    let gids = Path::new("/sys/class/infiniband").join(CLIENT.device).join("ports/1/gids");
    let is_own = |index: &u8| fs::read_to_string(gids.join(index.to_string())).unwrap().trim() == OWN_GID;
    (fabric, eventually(|| (0..8).find(is_own).ok_or(format!("{OWN} has no GID"))))
}

fn findings(summary: &Value, kind: &str) -> Vec<Value> {
    summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["kind"] == kind)
        .cloned()
        .collect()
}

fn connections(output: &Output, state: &str) -> Vec<Value> {
    output.events("connection").into_iter().filter(|event| event["state"] == state).collect()
}

fn refused_by_target(client: &str, server: &str) {
    let _server = Program::start(&format!("{} rping -s -a {server} -p {NVME_PORT}", *WITH_SHIM));
    wait_for_rdma_listener(NVME_PORT);
    let output = Program::start(&format!("rping -c -I {client} -a {server} -p {NVME_PORT} -C 1")).wait();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(complaint.contains("RDMA_CM_EVENT_REJECTED, error 28"), "{complaint}");
}

fn assert_is_nvme_refusal(reject: &Value) {
    assert_eq!(reject["source"], "host", "{reject}");
    assert_eq!(reject["by"], "server", "{reject}");
    assert_eq!(reject["service_port"], NVME_PORT, "{reject}");
    assert_eq!(reject["private_data"], "000004", "{reject}");
    assert!(reject["detail"].as_str().unwrap().contains("NVMe"), "{reject}");
}

#[test]
#[ignore = "needs the VM"]
fn connections_rejects_and_rates_show_without_a_frame() {
    let _nic = offloading_nic();
    let address = format!("127.0.0.1:{}", unused_port());
    let mut watcher = CLIENT.watch(&["--listen", &address]);
    let packets_before = CLIENT.roce_frames();

    let closed_port = unused_port();
    Program::start(&format!("rping -c -I {OWN} -a {OWN} -p {closed_port} -C 1")).wait();
    refused_by_target(OWN, OWN);
    let port = unused_port();
    let server = Program::start(&format!("rping -s -a {OWN} -p {port} -C 20"));
    wait_for_rdma_listener(port);
    run(&format!("rping -c -I {OWN} -a {OWN} -p {port} -C 20"));
    server.finish();
    let packets = CLIENT.roce_frames() - packets_before;

    let rate = |interval: &Value| interval["ports"][0]["sent_packets_per_second"].as_f64();
    watcher.wait_for_match(PATIENCE, |line| line["type"] == "interval" && rate(line) > Some(0.0));
    eventually(|| {
        let metrics = Metrics::scrape(&address);
        let counted = metrics.sum("ibwatch_port_packets_total", &[("device", CLIENT.device), ("port", "1")]);
        (counted >= Some(packets as f64)).then_some(()).ok_or(metrics.text)
    });
    let output = watcher.stop();
    let summary = output.summary();
    assert!(!output.stderr.iter().any(|line| line.starts_with("warning")), "{:?}", output.stderr);
    assert_eq!(summary["rdma_frames"], 0, "{summary}");
    assert_eq!(summary["sources"][0]["device"], CLIENT.device, "{summary}");

    let events = output.events("reject");
    let [no_listener, refusal] = &events[..] else { panic!("not two rejects: {events:?}") };
    assert_eq!(no_listener["source"], "host", "{no_listener}");
    assert_eq!(no_listener["reason_code"], 8, "{no_listener}");
    assert_eq!(no_listener["service_port"], closed_port, "{no_listener}");
    assert_eq!(no_listener["from"]["address"], OWN, "{no_listener}");
    assert_eq!(refusal["reason_code"], 28, "{refusal}");
    assert_is_nvme_refusal(refusal);

    let [established] = &connections(&output, "established")[..] else { panic!("{:?}", output.stdout) };
    assert_eq!(established["source"], "host", "{established}");
    assert_eq!(established["service_port"], port, "{established}");
    assert!(established["latency_ns"].as_u64() > Some(0), "{established}");
    assert_eq!(connections(&output, "closed").len(), 1, "{:?}", output.stdout);

    let is_client = |qp: &&Value| qp["qp"] == established["client"]["qp"];
    let qp = summary["queue_pairs"].as_array().unwrap().iter().find(is_client).expect("the QP is not listed");
    assert_eq!(qp["owner"]["name"], "rping", "{qp}");
    assert_eq!(qp["peer"], established["server"], "{qp}");
    assert_eq!(qp["closed"], true, "{qp}");

    // Client and server have the same address here.
    let message = findings(&summary, "connect_rejected")[0]["message"].to_string();
    assert!(message.contains(&format!("port {closed_port} rejected a connect")), "{message}");
    let [blind_spot] = &findings(&summary, "blind_spot")[..] else { panic!("{summary}") };
    assert!(blind_spot["hint"].as_str().unwrap().contains("| ibwatch --read -"), "{blind_spot}");
}

#[test]
#[ignore = "needs the VM"]
fn retry_exceeded_names_the_qp_whose_peer_was_killed() {
    let (_nic, gid_index) = offloading_nic();
    // From a namespace without the interface, no packet hook can be attached.
    let mut watcher = Watcher::start_behind(&["unshare", "--net"], &["--iface", CLIENT.device]);
    let port = unused_port();
    // A timeout of 268 ms.
    let perftest = format!(
        "{POLLING} ib_write_bw -d {} -x {gid_index} -p {port} -F -s 64 -t 2 -u 16 --tclass 104 -D 60",
        CLIENT.device
    );
    let server = Program::start(&perftest);
    wait_until_prints("ss --listening --tcp --numeric", &format!(":{port} "));
    let mut client = Program::start(&format!("{} {perftest} 127.0.0.1", *WITH_SHIM));
    watcher.wait_for_match(PATIENCE, |line| line["ports"][0]["counters"]["sent_packets"].as_u64() > Some(16));
    let listed: Value = serde_json::from_str(&run("rdma --json resource show qp type RC")).unwrap();
    drop(server);
    let report = client.wait();
    let complaint = String::from_utf8_lossy(&report.stderr);
    assert!(complaint.contains("Failed status 12"), "{complaint}");
    let finding = watcher.wait_for_match(PATIENCE, |line| line["kind"] == "retry_exceeded");
    let summary = watcher.stop().summary();

    // The client was started last.
    let own = listed.as_array().unwrap().iter().max_by_key(|qp| qp["pid"].as_u64()).unwrap();
    let qp = &finding["evidence"]["candidates"][0];
    assert_eq!(qp["qp"], own["lqpn"], "{finding}");
    assert_eq!(qp["owner"], json!({"name": "ib_write_bw", "pid": own["pid"]}), "{qp}");
    assert_eq!(qp["peer"], json!({"address": OWN, "qp": own["rqpn"]}), "{qp}");
    assert_eq!((&qp["gid"], &qp["gid_index"]), (&json!(OWN), &json!(gid_index)), "{qp}");
    assert_eq!((&qp["traffic_class"], &qp["path_mtu"]), (&json!(104), &json!(1024)), "{qp}");
    assert_eq!((&qp["ack_timeout_ns"], &qp["retry_count"]), (&json!(4096 << 16), &json!(3)), "{qp}");
    let named = format!("qp {} of ib_write_bw (pid {}), peer {OWN}", own["lqpn"], own["pid"]);
    assert!(finding["message"].as_str().unwrap().contains(&named), "{finding}");
    assert_eq!(summary["queue_pairs"].as_array().unwrap().len(), 2, "{summary}");
    assert_eq!(summary["ports"][0]["counters"]["retry_exceeded"], 1, "{summary}");
}

#[test]
#[ignore = "needs the VM"]
fn what_crosses_the_interface_is_reported_once() {
    let _fabric = Fabric::soft_roce();
    // The wire and both ends are all witnesses.
    let watcher = CLIENT.watch(&["--iface", SERVER.device]);
    Rping::refused(unused_port());
    refused_by_target(CLIENT.address, SERVER.address);
    Rping::run(20, 64);
    let output = watcher.stop();

    let summary = output.summary();
    assert_eq!(summary["ports"].as_array().unwrap().len(), 2, "{summary}");
    assert_eq!(summary["rejects"], 2, "{:?}", output.events("reject"));
    let events = [output.events("reject"), output.events("connection")].concat();
    assert!(events.len() == 4 && events.iter().all(|event| event["source"] == "wire"), "{events:?}");
    assert!(findings(&summary, "blind_spot").is_empty(), "{summary}");
}

mod iwarp {
    use super::*;

    /// Soft-iWARP's own traffic takes the loopback device, which is not being watched.
    #[test]
    #[ignore = "needs the VM"]
    fn a_refusal_shows_once_with_or_without_the_wire() {
        let _fabric = Fabric::soft_iwarp();
        run(&format!("ip address add {OWN}/24 dev {}", CLIENT.interface));
        let watcher = CLIENT.watch(&[]);
        for (port, client, server) in [(NVME_PORT, OWN, OWN), (unused_port(), CLIENT.address, SERVER.address)]
        {
            let _server = Program::start(&format!("{} rping -s -a {server} -p {port}", *WITH_SHIM));
            wait_for_rdma_listener(port);
            Program::start(&format!("rping -c -I {client} -a {server} -p {port} -C 1")).wait();
        }
        let mut events = watcher.stop().events("reject");
        events.sort_by_key(|event| event["service_port"].as_u64());
        let [unseen, seen] = &events[..] else { panic!("not two rejects: {events:?}") };
        assert_is_nvme_refusal(unseen);
        assert_eq!(seen["source"], "wire", "{seen}");
    }
}
