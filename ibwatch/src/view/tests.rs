//! What the views say of machines, ranks and jobs, from values built by hand.

use ibwatch_common::wire::Address;
use serde_json::{Value, json};

use super::{
    Detail,
    explain::{self, Report},
    export::{Activity, Page},
};
use crate::model::{
    Timestamp,
    fabric::{Explanation, HostFigures, HostTraffic},
    finding::Finding,
    inventory::{Job, JobState, Machine},
    names::Names,
    tick::RunId,
    time::SECOND,
};

fn port(machine: u32, rail: u32) -> Address {
    format!("10.{rail}.0.{machine}").parse().unwrap()
}

/// A `slow_disconnect` between two ends, unless `keys` say otherwise.
fn finding(id: u64, ends: [Address; 2], keys: &Value) -> Finding {
    let mut all = json!({
        "id": id, "active": true, "kind": "slow_disconnect", "evidence": { "waited_ns": SECOND }, "severity": "error",
        "ends": ends.map(|address| json!({ "address": address })), "count": 1,
    });
    all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    serde_json::from_value(all).unwrap()
}

/// Four machines with two ports each, which offload, and run job 100.
fn report(findings: Vec<Finding>) -> Report {
    let machine =
        |number| Machine { name: format!("gpu0{number}"), addresses: vec![port(number, 1), port(number, 2)] };
    let machines: Vec<_> = (1..=4).map(machine).collect();
    let traffic = HostTraffic { packets: 300, ..HostTraffic::default() };
    let figures = |&address| HostFigures { address, peers: 2, sent: traffic, received: traffic };
    let job = Job {
        job: Some("100".to_owned()),
        machines: machines.iter().map(|machine| machine.name.clone()).collect(),
        ranks: (0..8).collect(),
        state: JobState::Stalled,
        step_ns: Some(2 * SECOND),
        first_seen: Timestamp(SECOND),
        last_seen: Timestamp(9 * SECOND),
    };
    let hosts = machines.iter().flat_map(|machine| &machine.addresses).map(figures).collect();
    let explanation = Explanation { findings, hosts, machines, jobs: vec![job], ..Explanation::default() };
    Report { explanation, sources: Vec::new(), names: Names::default(), run: RunId::default() }
}

/// With single spaces.
fn text(report: &Report) -> String {
    let mut out = Vec::new();
    explain::write_text(&mut out, report, Detail::Brief).unwrap();
    String::from_utf8(out).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn page(report: &Report) -> String {
    let mut out = Vec::new();
    Page::of_explanation(report, &Activity::of_ticks()).write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

fn blaming(culprits: &[Address]) -> Value {
    json!({ "culprits": culprits, "machine": "gpu03", "rank": 5, "job": "100" })
}

#[test]
fn a_verdict_names_its_machine_rank_and_job_and_the_machines_that_suffer() {
    let mut findings = vec![finding(0, [port(3, 1), port(4, 1)], &blaming(&[port(3, 1)]))];
    for (id, sufferer) in (1..).zip([port(2, 1), port(2, 2), port(3, 2)]) {
        findings.push(finding(id, [sufferer, port(3, 1)], &json!({ "explained_by": 0 })));
    }
    let report = report(findings);
    assert_has(
        &text(&report),
        &[
            "saw 4 machines",
            "Verdict gpu03 (10.1.0.3, rank 5 of job 100) asked gpu04 (10.1.0.4) to",
            "Culprit gpu03 (10.1.0.3, rank 5 of job 100) Affected gpu02, gpu04 Explains",
            "100 stalled gpu01, gpu02, gpu03 and 1 more 8 2.00 s 00:00:01 00:00:09 slow_disconnect",
            "MACHINE ADDRESSES JOBS SENT RECEIVED VERDICT gpu03 10.1.0.3 and 1 more 100 600 pkt 600 pkt slow_disconnect",
            "MACHINE PORT PEERS SENT RECEIVED VERDICT gpu03 10.1.0.3 2 300 pkt 300 pkt slow_disconnect",
        ],
    );
    assert_has(
        &page(&report),
        &[
            "4 machines",
            "<dd>gpu03 (10.1.0.3, rank 5 of job 100)</dd>",
            "<h2>Jobs",
            "<h2>Machines",
            "<h2>Ports",
        ],
    );
}

#[test]
fn several_culprits_are_one_machine_and_a_job_may_stand_alone() {
    let ends = [port(3, 1), port(4, 1)];
    let machine = report(vec![finding(0, ends, &blaming(&[port(3, 1), port(3, 2)]))]);
    assert_has(&text(&machine), &["Culprit gpu03 (10.1.0.3 and 1 more, rank 5 of job 100) Affected gpu04"]);
    assert_has(
        &text(&report(vec![finding(0, ends, &json!({ "job": "100" }))])),
        &["Job 100 Affected gpu03, gpu04"],
    );
}

#[test]
fn the_attribution_prevails_over_the_name_of_a_lid() {
    let lid = Address::from_lid(7);
    let mut report = report(vec![finding(0, [lid, port(4, 1)], &blaming(&[lid]))]);
    report.names.add(lid, "elsewhere");
    let text = text(&report);
    assert!(
        text.contains("Verdict gpu03 (lid:7, rank 5 of job 100) asked") && !text.contains("elsewhere"),
        "{text}"
    );
}

#[test]
fn a_finding_of_the_kernel_names_its_machine() {
    let keys = json!({
        "kind": "counter_saturated", "ends": [], "machine": "gpu02",
        "evidence": { "source": "host", "device": "mlx5_0", "port": 1, "counters": ["symbol_error"] },
    });
    let report = report(vec![finding(0, [port(2, 1); 2], &keys)]);
    assert_has(&text(&report), &["Verdict on gpu02, port mlx5_0/1 has", "Machine gpu02"]);
}

#[test]
fn bare_addresses_have_no_table_of_machines() {
    let mut report = report(Vec::new());
    let bare = |port: &HostFigures| Machine { name: port.address.to_string(), addresses: vec![port.address] };
    report.explanation.machines = report.explanation.hosts.iter().map(bare).collect();
    report.explanation.jobs.clear();
    assert_has(&text(&report), &["saw 8 machines", "looks wrong. Ports PORT PEERS SENT RECEIVED 10.1.0.1 "]);
}

#[test]
fn what_a_muted_verdict_explains_is_no_verdict_and_is_not_healthy() {
    let explained = |id| finding(id, [port(1, 1), port(3, 1)], &json!({ "explained_by": 0 }));
    let report = report((1..=63).map(explained).collect());
    for shown in [text(&report), page(&report)] {
        assert_has(&shown, &["muted or no longer listed explains 63 findings"]);
        assert!(
            ["Verdict", "No verdict", "looks wrong", "asked"].iter().all(|words| !shown.contains(words)),
            "{shown}"
        );
    }
}

#[test]
fn a_job_that_was_quiet_from_the_start_is_not_called_healthy() {
    let evidence = json!({
        "quiet_since": "2027-01-15T08:00:00Z", "quiet_ns": 15 * SECOND, "longest_pause_ns": 0, "machines": 4, "ranks": 8,
        "began_unseen": true,
    });
    let keys =
        json!({ "kind": "job_stalled", "severity": "note", "ends": [], "job": "100", "evidence": evidence });
    let report = report(vec![finding(0, [port(1, 1); 2], &keys)]);
    for shown in [text(&report), page(&report)] {
        assert_has(&shown, &["whether it hangs or is idle", "job 100 has moved no data for 15.0 s"]);
        assert!(!shown.contains("looks wrong"), "{shown}");
    }
}
