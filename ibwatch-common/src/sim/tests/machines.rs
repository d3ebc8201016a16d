use alloc::{collections::BTreeSet, vec, vec::Vec};

use super::{run, sent_by};
use crate::{sim::*, wire::Operation::Write};

const STEP: u64 = 100 * MILLISECOND;
const MACHINES: Machines = Machines { count: 4, ports: 3 };

/// Twenty steps on all machines.
fn job() -> Job {
    Job { noise: STEP / 20, ..Job::new(0..4, Pattern::Ring { rounds: 2 }, 20, STEP) }
}

fn scenario(faults: Vec<Fault>) -> Scenario {
    Scenario { jobs: vec![MACHINES.place(job(), 0..3)], faults, ..Scenario::on(MACHINES) }
}

#[test]
fn each_rail_is_a_subnet_and_each_port_has_its_machines_name() {
    assert_eq!(
        Machines { count: 2, ports: 2 }.names_file(),
        "10.1.0.1 gpu01\n10.2.0.1 gpu01\n10.1.0.2 gpu02\n10.2.0.2 gpu02\n"
    );
    let large = Machines { count: 1024, ports: 8 };
    assert_eq!(large.address(large.host(1023, 7)).octets(), [10, 8, 4, 0]);
    assert_eq!([8191, 8192].map(|host| large.machine_of(host)), [Some(1023), None]);
}

#[test]
fn a_job_runs_its_pattern_on_each_rail_and_nothing_between_rails() {
    let checkpoints = vec![Checkpoint { after: 5, pause: SECOND, writers: Writers::Nobody }];
    let jobs = vec![MACHINES.place(Job { checkpoints, ..job() }, 0..3)];
    let truth = Scenario { jobs, ..Scenario::on(MACHINES) }.run().finish();
    assert_eq!((truth.finished, truth.culprit_machine), (12, None));
    assert_eq!(truth.of(Write).completed, 12 * 20 * 2 * 2);
    let rails =
        truth.pairs.iter().map(|pair| [pair.requester, pair.responder].map(|end| end.address.octets()[1]));
    assert_eq!(rails.collect::<BTreeSet<_>>(), [[1, 1], [2, 2], [3, 3]].into());
}

#[test]
fn a_stopped_rank_halts_every_rail_with_nothing_unacknowledged() {
    let truth = scenario(vec![Fault::Stopped { host: MACHINES.host(2, 1), at: SECOND }]).run().finish();
    assert!(truth.steps.iter().all(|steps| steps.len() == 10), "{:?}", truth.steps);
    assert_eq!((truth.finished, truth.timeouts, truth.culprit_machine), (0, 0, Some(2)));
}

#[test]
fn a_slow_rank_or_a_bad_port_sets_the_pace_of_every_rail() {
    let host = MACHINES.host(1, 2);
    for fault in [
        Fault::Straggler { host, at: 0, percent: 300 },
        Fault::SlowPath { host, at: 0, delay: STEP / 2 },
        Fault::Lossy { host, at: 0, per_mille: 250, both_ways: false },
        Fault::Outage { host, at: STEP, until: 5 * STEP },
    ] {
        let truth = scenario(vec![fault]).run().finish();
        assert_eq!((truth.finished, truth.culprit_machine), (12, Some(1)), "{fault:?}");
        // A healthy step takes at most 1.1 times `STEP`.
        assert!(truth.steps.iter().all(|steps| steps[19].began > 22 * STEP), "{fault:?}");
    }
}

#[test]
fn a_dead_machine_is_silent_on_every_rail() {
    let (frames, truth) = run(&scenario(MACHINES.death(3, SECOND)));
    let mut sent = MACHINES.hosts(3).flat_map(|host| sent_by(host, &frames));
    assert!(sent.all(|frame| frame.time < SECOND));
    let lost: BTreeSet<_> = truth.gave_up.iter().map(|lost| lost.pair.responder.host).collect();
    assert_eq!((&lost, &truth.culprits), (&[3, 7, 11].into(), &lost));
    assert_eq!(truth.culprit_machine, Some(3));
}

#[test]
fn a_job_on_other_rails_of_the_same_machines_goes_on() {
    let jobs = vec![MACHINES.place(job(), 0..2), MACHINES.place(Job { hosts: 1..4, ..job() }, 2..3)];
    let faults = vec![Fault::Stopped { host: MACHINES.host(2, 0), at: SECOND }];
    let truth = Scenario { jobs, ..scenario(faults) }.run().finish();
    let steps: Vec<_> = truth.steps.iter().map(Vec::len).collect();
    assert_eq!(steps, [10, 10, 10, 10, 10, 10, 10, 10, 0, 20, 20, 20]);
}
