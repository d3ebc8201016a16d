//! Simulated machines of eight ports: with `--names`, one cause is one verdict, and it names the machine.

use ibwatch_common::sim::{
    Fault, Job, MICROSECOND, MILLISECOND, Machines, Pattern, Retry, SECOND, Scenario, Truth,
};
use serde_json::{Value, json};

use crate::support::{
    logs,
    tape::{Tape, file_of},
};

const PORTS: usize = 8;
const STEP: u64 = 500 * MILLISECOND;
const STEPS: u64 = 40;
/// In the fourteenth step, while the ranks compute.
const ONSET: u64 = 7 * SECOND;
/// The capture goes on for this long after the last frame, so that a hang shows.
const SILENCE: u64 = 60 * SECOND;

fn ring(machines: Machines, compute: u64) -> Job {
    let job = Job::new(0..machines.count, Pattern::Ring { rounds: 2 }, STEPS * STEP / compute, compute);
    Job { noise: compute / 50, size: 2048, ..job }
}

/// One job on all rails.
fn scenario(machines: Machines, faults: Vec<Fault>) -> Scenario {
    Scenario {
        jobs: vec![machines.place(ring(machines, STEP), 0..PORTS)],
        faults,
        retry: Retry { timeout: 4096 << 16, ..Retry::default() },
        delay_noise: 5 * MICROSECOND,
        ..Scenario::on(machines)
    }
}

/// Two jobs at different paces, each on half of the rails.
fn shared(machines: Machines, faults: Vec<Fault>) -> Scenario {
    let jobs = [(STEP, 0..PORTS / 2), (STEP * 7 / 5, PORTS / 2..PORTS)];
    let jobs = jobs.map(|(compute, rails)| machines.place(ring(machines, compute), rails));
    Scenario { jobs: jobs.into(), ..scenario(machines, faults) }
}

fn summary(scenario: &Scenario) -> (Value, Truth) {
    let (mut tape, truth) = Tape::simulated(scenario);
    let names = file_of(scenario.machines.unwrap().names_file().as_bytes());
    let args = ["--names", names.path().to_str().unwrap(), "--events", "finding"];
    (tape.idle(SILENCE).read(&args).summary(), truth)
}

fn verdicts(summary: &Value) -> Vec<&Value> {
    let findings = summary["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["severity"] != "note" && finding["explained_by"].is_null()).collect()
}

/// One verdict with the culprit's machine, or none without a culprit. Returns the addresses that it blames.
fn check(scenario: &Scenario) -> Vec<Value> {
    let (summary, truth) = summary(scenario);
    let verdicts = verdicts(&summary);
    let named: Vec<_> = verdicts.iter().map(|verdict| verdict["machine"].clone()).collect();
    let culprit = Vec::from_iter(truth.culprit_machine.map(|machine| json!(Machines::name(machine))));
    assert_eq!(named, culprit, "{:?}", logs::verdicts(&summary));
    verdicts.iter().flat_map(|verdict| verdict["culprits"].as_array().unwrap().clone()).collect()
}

fn machines(count: usize) -> Machines {
    Machines { count, ports: PORTS }
}

#[test]
fn a_dead_machine_is_one_verdict() {
    check(&scenario(machines(4), machines(4).death(2, ONSET)));
}

#[test]
fn a_stopped_rank_is_one_verdict() {
    let host = machines(5).host(3, 6);
    check(&scenario(machines(5), vec![Fault::Stopped { host, at: ONSET }]));
}

#[test]
fn a_slow_rank_is_one_verdict() {
    let host = machines(6).host(1, 4);
    check(&scenario(machines(6), vec![Fault::Straggler { host, at: ONSET, percent: 300 }]));
}

#[test]
fn a_lossy_port_is_one_verdict_that_blames_only_that_port() {
    let host = machines(4).host(0, 5);
    let fault = Fault::Lossy { host, at: ONSET, per_mille: 60, both_ways: true };
    assert_eq!(check(&scenario(machines(4), vec![fault])), [json!(machines(4).address(host).to_string())]);
}

#[test]
fn healthy_jobs_have_no_verdict() {
    check(&scenario(machines(6), vec![]));
    check(&shared(machines(4), vec![]));
}

#[test]
fn a_healthy_job_beside_a_faulty_one_adds_no_verdict() {
    let host = machines(4).host(2, 1);
    check(&shared(machines(4), vec![Fault::Stopped { host, at: ONSET }]));
    check(&shared(machines(4), vec![Fault::Straggler { host, at: ONSET, percent: 300 }]));
}

#[test]
fn the_summary_lists_each_machine_with_its_addresses() {
    let (summary, _) = summary(&scenario(machines(4), vec![]));
    let listed = summary["machines"].as_array().unwrap().iter();
    let listed: Vec<_> = listed.map(|machine| json!([machine["name"], machine["addresses"]])).collect();
    let expected = [1, 2, 3, 4].map(|number| {
        let addresses: Vec<_> = (1..=PORTS).map(|rail| format!("10.{rail}.0.{number}")).collect();
        json!([format!("gpu0{number}"), addresses])
    });
    assert_eq!(listed, expected);
}

#[test]
fn a_stopped_rank_among_1024_machines_is_one_verdict() {
    let (machines, at) = (machines(1024), 9 * STEP + STEP / 2);
    let job = Job { size: 64, ..Job::new(0..machines.count, Pattern::Ring { rounds: 1 }, 14, STEP) };
    let faults = vec![Fault::Stopped { host: machines.host(700, 3), at }];
    check(&Scenario { jobs: vec![machines.place(job, 0..PORTS)], faults, ..Scenario::on(machines) });
}
