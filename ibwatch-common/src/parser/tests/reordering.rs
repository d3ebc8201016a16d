//! Sprayed requests, against the simulator's truth.

use alloc::vec;

use super::{Rig, WRITES};
use crate::{
    layout::Counter,
    sim::{FirstPsn, Loss, Place, Recovery, Scenario, SourcePorts, Workload},
    wire::Operation,
};

/// Each QP sends about `psns` PSNs at once.
fn sprayed(seed: u64, depth: u64, size: u32, psns: u64) -> Scenario {
    let messages = psns / u64::from(size.div_ceil(1024));
    Scenario {
        seed,
        first_psn: [FirstPsn::Zero, FirstPsn::Random, FirstPsn::NearWrap][seed as usize % 3],
        source_ports: SourcePorts::PerPacket,
        recovery: Recovery::Spraying { depth },
        workload: Workload { steps: 1, messages, size, in_flight: messages, ..Workload::default() },
        ..Scenario::pair()
    }
}

#[test]
fn counts_are_exact_to_2048_psns_deep() {
    for (seed, depth) in (0..).zip([3, 100, 481, 1500, 2048]) {
        for size in [8, 4096, 1 << 18] {
            Rig::new().assert_exact(&sprayed(seed, depth, size, 6000));
        }
    }
}

#[test]
fn many_qps_are_sprayed_at_once() {
    let scenario = Scenario { qps_per_link: 24, ..sprayed(0, 2048, 64, 3000) };
    Rig::live().assert_exact(&scenario);
}

#[test]
fn reads_and_atomics_are_sprayed_too() {
    let mixed = vec![Operation::Read, Operation::Write, Operation::FetchAdd, Operation::Send];
    for operations in [vec![Operation::Read], mixed] {
        for (seed, depth) in (0..).zip([64, 500, 2048]) {
            let mut scenario = sprayed(seed, depth, 4096, 4000);
            scenario.workload.operations.clone_from(&operations);
            Rig::new().assert_exact(&scenario);
        }
    }
}

#[test]
fn resends_among_sprayed_requests_are_counted() {
    for (seed, place) in (0..).zip([Place::Before, Place::Behind]) {
        let losses = vec![Loss::new(place, 0.001)];
        Rig::new().assert_exact(&Scenario { losses, ..sprayed(seed, 2048, 4096, 2500) });
    }
}

#[test]
fn deeper_reordering_is_uncertain_but_no_loss() {
    for (seed, depth) in (0..).zip([3500, 10_000, 30_000]) {
        let mut rig = Rig::live();
        let (counts, truth) = rig.simulate(&sprayed(seed, depth, 4096, 20_000));
        assert_eq!((counts[WRITES], counts[Counter::RETRANSMITTED]), (truth.of(Operation::Write).posted, 0));
        assert!(counts[Counter::FILLED] >= counts[Counter::SKIPPED]);
        assert!(rig.scratch.totals.uncertain > 0 && rig.restarts() == 0, "{depth}");
    }
}
