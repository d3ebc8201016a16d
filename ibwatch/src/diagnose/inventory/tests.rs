use ibwatch_common::wire::Address;

use crate::{
    diagnose::testing::{Bench, Fate, host, port},
    model::{
        Fingerprint,
        host::{Instance, Owner},
        inventory::JobState,
        names::Names,
        tick::RankRow,
    },
};

fn machines(bench: &Bench) -> Vec<(String, usize)> {
    bench.diagnosis.machines().into_iter().map(|machine| (machine.name, machine.addresses.len())).collect()
}

#[test]
fn addresses_that_share_a_name_or_an_alias_are_one_machine() {
    let mut names = Names::default();
    for (address, name) in [
        (port(0, 0), "a-ib0"),
        (port(0, 0), "a"),
        (port(0, 1), "a-ib1"),
        (port(0, 1), "a"),
        (port(1, 0), "b"),
    ] {
        names.add(address, name);
    }
    let mut bench = Bench::named(names);
    bench.traffic(port(0, 0), port(1, 0));
    bench.traffic(port(0, 1), port(1, 1));
    bench.pass(1);
    assert_eq!(machines(&bench), [("a".into(), 2), ("b".into(), 1), ("10.1.0.2".into(), 1)]);
}

#[test]
fn a_lid_that_two_machines_have_is_neither_ones() {
    let mut bench = Bench::new();
    for (machine, lids) in [(0, [1, 7]), (1, [2, 7])] {
        bench.machine(machine).instance = Some(Instance {
            host_name: format!("m{machine}"),
            addresses: lids.map(Address::from_lid).into(),
        });
    }
    bench.pass(1);
    let name = |lid| bench.diagnosis.inventory.machines.name(Address::from_lid(lid));
    assert_eq!([1, 2, 7].map(name), [Some("m0"), Some("m1"), None]);
}

#[test]
fn two_jobs_on_the_same_ports_stay_apart() {
    let mut bench = Bench::new();
    bench.launch(100, 0..4, 2);
    bench.launch(200, 2..4, 2);
    bench.pass(5);
    bench.befall_all(200, Fate::Exit(0));
    bench.pass(5);
    let jobs = bench
        .diagnosis
        .jobs()
        .into_iter()
        .map(|job| (job.job.unwrap(), job.machines.len(), job.ranks.len(), job.state));
    assert_eq!(
        jobs.collect::<Vec<_>>(),
        [("100".into(), 4, 8, JobState::Running), ("200".into(), 2, 4, JobState::Ended)]
    );
}

#[test]
fn ranks_that_no_launcher_has_named_are_one_job_if_their_qps_are_connected() {
    let mut bench = Bench::new();
    // Two rings of three on the same machines.
    for (ring, machine) in [0, 1].into_iter().flat_map(|ring| (0..3).map(move |machine| (ring, machine))) {
        let connections = [machine, (machine + 1) % 3].map(|link| Fingerprint::of((ring, link))).into();
        let (owner, first_seen) = (Owner::new("ring".into(), Some(10 + ring)), bench.now);
        let (addresses, peers) = (vec![host(machine)], vec![host((machine + 1) % 3)]);
        bench.machine(machine).ranks.push(RankRow {
            owner,
            first_seen,
            addresses,
            peers,
            connections,
            ..RankRow::default()
        });
    }
    bench.pass(1);
    let sizes: Vec<_> = bench.diagnosis.inventory.jobs.iter().map(|(_, job)| job.ranks().count()).collect();
    assert_eq!(sizes, [3, 3]);
}

#[test]
fn a_job_that_is_started_again_under_its_identifier_is_another() {
    let mut bench = Bench::new();
    for _ in 0..2 {
        bench.launch(100, 0..3, 1);
        bench.pass(10);
        bench.befall_all(100, Fate::Exit(0));
        bench.pass(5);
    }
    assert_eq!(bench.diagnosis.jobs().iter().map(|job| job.ranks.len()).collect::<Vec<_>>(), [3, 3]);
}
