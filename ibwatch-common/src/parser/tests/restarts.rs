//! Jobs that run again and requesters that go back to their first PSN, against the simulator's truth.

use alloc::{vec, vec::Vec};

use super::{Rig, WRITES};
use crate::{
    layout::Counter,
    sim::{
        Acks, Fault, FirstPsn, Loss, MICROSECOND, MILLISECOND, Place, Recovery, Retry, SECOND, Scenario,
        SourcePorts, Traffic, Workload,
    },
    wire::Operation,
};

/// Four QPs on each link of a ring, with each kind of source port, with and without IP identification.
fn fabrics() -> impl Iterator<Item = Scenario> {
    use SourcePorts::{Derived, PerPacket, Random, Repathing, Single};
    let kinds = [Derived, Random, Single, PerPacket, Repathing].into_iter();
    (0..).zip(kinds.flat_map(|ports| [(ports, true), (ports, false)])).map(
        |(seed, (source_ports, ip_ids))| Scenario {
            seed,
            source_ports,
            ip_ids,
            first_psn: [FirstPsn::Zero, FirstPsn::Random, FirstPsn::NearWrap][seed as usize % 3],
            qps_per_link: 4,
            ..Scenario::ring(3)
        },
    )
}

fn restart(pause: u64, mid_message: bool) -> Vec<Fault> {
    vec![Fault::Restart { at: 5500 * MICROSECOND, pause, mid_message }]
}

#[test]
fn a_job_that_runs_again_resends_nothing() {
    for fabric in fabrics() {
        for (pause, mid_message) in
            [(MILLISECOND, false), (20 * MILLISECOND, true), (30 * SECOND, false), (30 * SECOND, true)]
        {
            let mut rig = Rig::new();
            rig.assert_exact(&Scenario { faults: restart(pause, mid_message), ..fabric.clone() });
            assert_eq!(rig.restarts(), 12);
        }
    }
}

#[test]
fn restarts_follow_each_other_whatever_the_operations() {
    let again = |at| Fault::Restart { at, pause: 20 * MILLISECOND, mid_message: false };
    for operation in [Operation::Send, Operation::Read, Operation::FetchAdd] {
        for fabric in fabrics() {
            let mut rig = Rig::live();
            rig.assert_exact(&Scenario {
                faults: vec![again(5500 * MICROSECOND), again(30 * MILLISECOND), again(SECOND)],
                acks: Acks::Coalesced { messages: 2, delay: 20 * MICROSECOND },
                workload: Workload { operations: vec![operation], messages: 2, ..Workload::default() },
                ..fabric
            });
            assert_eq!(rig.restarts(), 36);
        }
    }
}

#[test]
fn a_capture_may_begin_in_the_middle_of_the_first_run() {
    for fabric in fabrics() {
        for missed in [61, 100, 115] {
            let (mut rig, scenario) =
                (Rig::new(), Scenario { faults: restart(SECOND, false), ..fabric.clone() });
            let counts = rig.play(scenario.run().skip(missed));
            assert_eq!((counts[Counter::RETRANSMITTED], rig.restarts()), (0, 12), "{missed} {scenario:?}");
        }
    }
}

#[test]
fn a_sprayed_job_runs_again() {
    for seed in 0..4 {
        let mut rig = Rig::new();
        rig.assert_exact(&Scenario {
            seed,
            recovery: Recovery::Spraying { depth: 64 },
            workload: Workload { size: 1 << 17, messages: 2, ..Workload::default() },
            faults: restart(30 * SECOND, false),
            ..Scenario::pair()
        });
        assert_eq!(rig.restarts(), 1);
    }
}

#[test]
fn first_messages_that_are_never_answered_stay_resends() {
    for fabric in fabrics() {
        for timeout in [4096 << 14, 4096 << 23, 4096 << 24] {
            let mut rig = Rig::new();
            let (faults, retry) =
                (vec![Fault::Dead { host: 1, at: 0 }], Retry { timeout, ..Retry::default() });
            rig.assert_exact(&Scenario { retry, faults, ..fabric.clone() });
            assert_eq!(rig.restarts(), 0);
        }
    }
}

#[test]
fn loss_at_the_start_is_no_restart_among_qps_in_lockstep() {
    for recovery in [Recovery::GoBackN, Recovery::SelectiveRepeat, Recovery::Spraying { depth: 8 }] {
        for (fabric, place) in
            fabrics().flat_map(|fabric| [(fabric.clone(), Place::Before), (fabric, Place::Behind)])
        {
            let mut rig = Rig::new();
            let retry =
                Retry { timeout: 4096 << if fabric.seed % 4 < 2 { 14 } else { 23 }, ..Retry::default() };
            let losses = vec![Loss::new(place, 0.05)];
            let scenario = Scenario { recovery, retry, losses, qps_per_link: 8, ..fabric };
            rig.assert_exact(&scenario);
            assert_eq!(rig.restarts(), 0, "{scenario:?}");
        }
    }
}

#[test]
fn acks_that_are_seen_and_then_lost_make_one_restart_at_most() {
    let losses = vec![Loss { traffic: Traffic::Responses, ..Loss::new(Place::Behind, 1.0) }];
    // One ACK proves too little, and an identification that goes on counting shows the same connection.
    for (steps, ip_ids, restarts) in [(1, false, 0), (10, true, 0), (10, false, 1)] {
        let (mut rig, workload) = (Rig::new(), Workload { steps, ..Workload::default() });
        let (counts, _) =
            rig.simulate(&Scenario { ip_ids, workload, losses: losses.clone(), ..Scenario::pair() });
        assert_eq!(
            (counts[WRITES], counts[Counter::RETRANSMITTED]),
            (steps * (1 + restarts), 4 * steps * (7 - restarts))
        );
    }
}
