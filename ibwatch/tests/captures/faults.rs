//! The captures of `tests/faults`, against their truth files and the facts in that folder's README.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{answers::assert_has, fault, findings, qp_pairs, read, tape::MILLISECOND};

fn summary(name: &str) -> Value {
    read(&fault(name), &["--events", "finding"]).summary()
}

fn truth(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/faults/{name}.truth.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn words(finding: &Value) -> String {
    format!("{} {}", finding["message"], finding["hint"])
}

#[test]
fn each_fault_is_named_with_its_culprits_and_without_guesses() {
    for (name, expected, said, unsaid) in [
        ("dead-mid-message", "went_silent:error", "stopped answering", "MTU"),
        ("long-ack-timeout", "went_silent:error", "7 times", "140"),
        ("first-message-too-large", "large_packets_lost:error", "4096", "firewall"),
        ("limited-pkey", "never_answered:error", "both send with the limited P_Key 0x7fff", "firewall"),
        ("roce-version-mismatch", "never_answered:error", "192.0.2.206 sends RoCEv1", "firewall"),
        ("odp-write-rnr", "rnr_stall:warning", "ibv_advise_mr", "receive buffer"),
        (
            "read-depth-exceeded",
            "remote_error:error",
            "number 9 of the reads and atomics in flight, though 16",
            "MTU",
        ),
        ("psn-reused-after-read", "psn_reused:error", "PSN 7541210", "route"),
    ] {
        let summary = summary(name);
        assert!(
            findings(&summary).iter().all(|finding| finding == expected),
            "{name}: {:?}",
            findings(&summary)
        );
        let finding = &summary["findings"][0];
        assert!(words(finding).contains(said) && !words(finding).contains(unsaid), "{name}: {finding}");
        let mut culprits = finding["culprits"].as_array().unwrap().clone();
        culprits.sort_by_key(Value::to_string);
        assert_eq!(json!(culprits), truth(name)["culprits"], "{name}");
    }
}

#[test]
fn one_cause_is_one_verdict_that_stands_and_has_the_most_exact_hint() {
    for (name, kind, said, unsaid) in [
        ("all-qps-one-port", "one_source_port", "give each QP its own", "receive path"),
        ("arp-flux", "never_answered", "go to the MAC 02:00:c0:00:02:c4", "firewall"),
        ("fallback-to-tcp", "tcp_fallback", "/dev/infiniband, libibverbs", "mirror"),
        ("hop-limit-one", "partitioned", "the hop limit is 1", "routes"),
        ("mixed-active-mtu", "mtu_mismatch", "cuts messages into 1024 bytes", "probably"),
        ("nfs-mount-hangs", "commands_stuck", "its software never replied", "hung disk"),
        ("nfs-no-credits", "few_credits", "asks for 128 RPC-over-RDMA credits", "granted 1"),
        ("region-shorter-than-advertised", "access_error", "works at lower addresses", "stale"),
        ("rnr-without-retries", "rnr_retry_exceeded", "0 RNR retries", "cost"),
    ] {
        let summary = summary(name);
        let is_verdict =
            |finding: &&Value| finding["severity"] != "note" && finding["explained_by"].is_null();
        let verdicts: Vec<_> = summary["findings"].as_array().unwrap().iter().filter(is_verdict).collect();
        let [verdict] = verdicts[..] else { panic!("{name}: {verdicts:?}") };
        assert_has(
            verdict,
            &json!({ "kind": kind, "active": true, "culprits": truth(name)["culprits"] }),
            name,
        );
        assert!(words(verdict).contains(said) && !words(verdict).contains(unsaid), "{name}: {verdict}");
    }
    assert_eq!(findings(&summary("gpu-memory-unreachable")), [""; 0]);
}

#[test]
fn an_adaptive_timer_raises_no_error_even_for_a_moment() {
    let printed = read(&fault("adaptive-retransmission"), &[]).events("finding");
    assert!(
        !printed.is_empty() && printed.iter().all(|finding| finding["kind"] == "packet_loss"),
        "{printed:?}"
    );
}

#[test]
fn lossy_qps_in_lockstep_have_their_true_pairs_and_latencies() {
    let (summary, truth) = (summary("lockstep-lossy"), truth("lockstep-lossy"));
    assert_eq!(findings(&summary), ["packet_loss:warning"]);
    let pairs: Vec<_> =
        truth["pairs"].as_array().unwrap().iter().map(|pair| json!([pair[1], pair[3]])).collect();
    assert_eq!(json!(qp_pairs(&summary)), json!(pairs));
    assert!(summary["connections"].as_array().unwrap().iter().all(|row| row["paired_by"] == "psn"));
    assert_has(
        &summary["operations"]["write"],
        &json!({ "count": truth["writes"], "latency_ns": truth["latency_ns"] }),
        "",
    );
}

#[test]
fn a_lossy_sniffer_lengthens_no_latency() {
    let summary = summary("lossy-sniffer");
    assert_eq!(findings(&summary), ["capture_loss:note"]);
    let (send, truth) = (&summary["operations"]["send"], truth("lossy-sniffer"));
    assert!(
        (1..=truth["max_latency_ns"].as_u64().unwrap())
            .contains(&send["latency_ns"]["max"].as_u64().unwrap())
    );
    assert!(send["latency_ns"]["samples"].as_u64() <= send["count"].as_u64());
}

#[test]
fn responses_that_are_lost_behind_the_mirror_cost_their_timeouts() {
    let summary = summary("mpi-lossy-link");
    let is_the_pair = |row: &&Value| {
        [0, 1]
            .iter()
            .all(|end| ["192.0.2.2", "192.0.2.3"].map(Value::from).contains(&row["ends"][end]["address"]))
    };
    let stall =
        summary["peers"].as_array().unwrap().iter().find(is_the_pair).unwrap()["stall_ns"].as_u64().unwrap();
    // In tshark, 24 pauses of 1.07 to 1.12 s between these two end with a resend.
    assert!((24 * 1070..24 * 1120).contains(&(stall / MILLISECOND)), "{stall}");
}

#[test]
fn a_link_that_goes_down_costs_the_time_of_the_resends() {
    // The last of one queue's resends comes 7.66 s after its first try.
    assert!(summary("nvme-link-down")["stall_ns"].as_u64().unwrap() >= 7_660_000_000);
}
