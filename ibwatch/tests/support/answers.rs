//! The right answers for the lab captures: what the applications saw, from the `.truth.json` files,
//! the facts in `tests/data/README.md`, and the severities that `docs/findings.md` gives those facts.

use serde_json::{Value, json};

pub use super::subset::assert_has;
use super::{findings, lab, qp_pairs, watcher::Output};

pub struct Answer {
    pub name: &'static str,
    /// The capture whose truth file applies, if any. Where an operation failed, the wire shows one more.
    truth: Option<&'static str>,
    failed: &'static str,
    /// Parts of the summary, and of the first event of each type.
    facts: Value,
    /// The finding that it must raise, as `kind:severity`. It must raise no other but notes, and a healthy
    /// one none at all.
    finding: &'static str,
    /// Whether it can be sent over a veth as it is.
    pub is_replayable: bool,
}

const NOTES: &str = "notes at most";

fn operations(counts: &[(&str, u64)]) -> Value {
    json!({ "operations": counts.iter().map(|&(name, count)| (name.to_owned(), json!({ "count": count }))).collect::<serde_json::Map<_, _>>() })
}

pub fn all() -> Vec<Answer> {
    let of = |name, finding, facts| Answer {
        name,
        truth: Some(name),
        failed: "",
        facts,
        finding,
        is_replayable: true,
    };
    let healthy = |name| of(name, "", json!({ "retransmitted_frames": 0 }));
    let derived = |name, finding| Answer {
        truth: Some("mixed"),
        ..of(name, finding, json!({ "retransmitted_frames": 0 }))
    };
    let failing = |name, failed, finding, facts| Answer { failed, ..of(name, finding, facts) };
    let without_truth = |answer| Answer { truth: None, ..answer };
    let file_only = |answer| Answer { is_replayable: false, ..answer };
    let reject = |name, reject| of(name, "connect_rejected:error", json!({ "rejects": 1, "reject": reject }));
    let bytes = |bytes: u64| json!({ "operations": { "write": { "bytes": bytes }, "read": { "bytes": bytes }, "send": { "bytes": bytes } } });
    let pings = || operations(&[("send", 20), ("read", 5), ("write", 5)]);
    let reads = || json!({ "operations": { "read": { "count": 40, "bytes": 120_000, "latency_ns": { "samples": 40 } } } });
    let too_many_clients = "746f6f206d616e7920636c69656e7473";

    let mut answers: Vec<_> = [
        "mixed-ipv6",
        "vlan",
        "erspan2",
        "erspan3",
        "gretap",
        "vxlan",
        "psn-wrap",
        "same-psn-4qp",
        "delay-20ms",
    ]
    .map(healthy)
    .into();
    answers.extend([
        of("mixed", "", bytes(60_000)),
        of("snaplen-96", "", bytes(30_000)),
        derived("mixed-doubled", "duplicated_capture:note"),
        derived("mixed-sprayed", NOTES),
        without_truth(of("mixed-one-way", "one_direction:note", json!({ "operations": { "write": { "count": 20, "latency_ns": null }, "fetch_add": { "count": 20 } } }))),
        without_truth(of("mixed-sampled", "capture_loss:note", json!({ "retransmitted_frames": 0 }))),
        file_only(of("two-clocks", "clock_jump:note", json!({ "operations": { "write": { "latency_ns": null }, "read": { "latency_ns": null } } }))),
        file_only(of("cooked-any", NOTES, json!({ "retransmitted_frames": 0, "frames": 120, "rdma_frames": 40 }))),
        without_truth(of("rping", "", pings())),
        of("cas-lock", "atomic_contention:warning", json!({ "cmp_swap_failed": 437 })),
        of("cas-lock-lossy", "packet_loss:warning", json!({ "cmp_swap_failed": 50, "retransmitted_frames": 11 })),
        without_truth(reject("reject-no-listener", json!({ "reason_code": 8, "service_port": 9999, "rejected": "req" }))),
        reject("reject-private-data", json!({ "reason_code": 28, "service_port": 7471, "private_data": too_many_clients })),
        reject("reject-nvme", json!({ "reason_code": 28, "service_port": 4420, "private_data": "000004" })),
        reject("reject-client-gave-up", json!({ "reason_code": 4, "rejected": "other", "from": { "address": "192.0.2.1" } })),
        of("rnr-stall", "rnr_stall:warning", json!({ "naks": { "rnr": 3 }, "nak": { "wait_ns": 655_360_000 } })),
        failing("atomic-access-error", "fetch_add", "access_error:error", json!({ "naks": { "access": 1 }, "nak": { "request": { "op": "fetch_add" } } })),
        of("loss-requests", "packet_loss:warning", json!({ "naks": { "sequence": 8 }, "retransmitted_frames": 79 })),
        without_truth(of("never-answered", "never_answered:error", json!({ "retransmitted_frames": 6, "operations": { "write": { "count": 1 } } }))),
        failing("peer-went-silent", "write", "went_silent:error", json!({})),
        failing("mtu-black-hole", "write", "large_packets_lost:error", json!({})),
        failing("mtu-mismatch", "write", "mtu_mismatch:error", json!({ "naks": { "invalid_request": 1 } })),
        of("dscp-asymmetric", "dscp_mismatch:note", json!({})),
        of("ecn-marked", "congestion:note", json!({ "ecn_marked": 5 })),
        of("rmpp", "", json!({ "rmpp": { "outcome": "complete", "bytes": 1000, "segments": 5 } })),
        of("rmpp-lossy", "", json!({ "rmpp": { "outcome": "complete", "bytes": 4000, "segments": 19 } })),
        of("rmpp-stalled", "rmpp_stalled:warning", json!({ "rmpp": { "outcome": "stalled" } })),
        file_only(of("ib-sa-table", "", json!({ "rmpp": { "outcome": "complete", "bytes": 1088, "segments": 6 } }))),
        without_truth(of("iwarp-rping", "", pings())),
        without_truth(of("iwarp-read-bw", "", reads())),
        without_truth(of("iwarp-mid-stream", "", reads())),
        reject("iwarp-reject-private-data", json!({ "reason_code": null, "service_port": 7471, "private_data": too_many_clients })),
        of("iwarp-terminate", "access_error:error", json!({ "terminate": { "layer": 1, "error_type": 1, "error_code": 0, "request": { "op": "write", "rkey": 765_184 } } })),
        of("iwarp-atomics", NOTES, json!({})),
    ]);
    answers
}

impl Answer {
    /// The kind of finding that it must raise, if any.
    pub fn kind(&self) -> Option<&'static str> {
        self.finding.split_once(':').map(|(kind, _)| kind)
    }

    pub fn check(&self, output: &Output) {
        self.check_with(output, &[self.finding]);
    }

    /// A replay shortens pauses, so a stall may cost too little there for a warning.
    pub fn check_replay(&self, output: &Output) {
        let milder = if self.kind() == Some("rnr_stall") { "rnr_stall:note" } else { self.finding };
        self.check_with(output, &[self.finding, milder]);
    }

    fn check_with(&self, output: &Output, right_findings: &[&str]) {
        let (name, mut summary) = (self.name, output.summary());
        assert_has(&summary, &json!({ "malformed_frames": 0, "lost_events": 0, "sampled": false }), name);
        self.check_finding(&summary, right_findings);
        if let Some(capture) = self.truth {
            let file = lab(capture).with_extension("truth.json");
            let truth = std::fs::read(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
            self.check_truth(&serde_json::from_slice(&truth).unwrap(), output);
        }
        for kind in ["reject", "nak", "rmpp", "terminate"] {
            summary[kind] = output.events(kind).first().cloned().unwrap_or_default();
        }
        assert_has(&summary, &self.facts, name);
    }

    fn check_finding(&self, summary: &Value, right_findings: &[&str]) {
        let mut raised = findings(summary);
        if self.kind().is_some() {
            let wanted = raised.iter().position(|finding| right_findings.contains(&finding.as_str()));
            raised.remove(
                wanted.unwrap_or_else(|| panic!("{}: no {} among {raised:?}", self.name, self.finding)),
            );
        }
        raised.retain(|finding| self.finding.is_empty() || !finding.ends_with(":note"));
        assert_eq!(raised, [""; 0], "{}: false alarm", self.name);
    }

    fn check_truth(&self, truth: &Value, output: &Output) {
        let (name, summary, atomics) = (self.name, output.summary(), output.events("atomic"));
        if let Some(pairs) = truth.get("qp_pairs") {
            assert_eq!(json!(qp_pairs(&summary)), *pairs, "{name}");
        }
        let mut joined = 0;
        for (operation, completed) in truth["completed"].as_object().into_iter().flatten() {
            let completed = completed.as_u64().unwrap();
            let count = summary["operations"][operation]["count"].as_u64().unwrap_or(0);
            assert_eq!(count, completed + u64::from(operation == self.failed), "{name}: {operation}");
            joined += if matches!(operation.as_str(), "fetch_add" | "cmp_swap") { completed } else { 0 };
        }
        if let Some(key) = truth.get("key") {
            assert_eq!(atomics.len() as u64, joined, "{name}: atomic events");
            assert!(atomics.iter().all(|atomic| atomic["rkey"] == *key), "{name}: keys");
        }
        if let Some(expected) = truth["atomics"].as_array() {
            assert_eq!(atomics.len(), expected.len(), "{name}");
            atomics.iter().zip(expected).for_each(|(actual, expected)| assert_has(actual, expected, name));
        }
    }
}
