//! What really happened.

use alloc::{collections::BTreeSet, vec, vec::Vec};

use super::{
    fault::{FaultKind, Place},
    scenario::Scenario,
    topology::Pair,
};
use crate::wire::Operation;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Truth {
    /// Seen at the point of capture.
    pub frames: u64,
    /// Of those frames, before the snap length cut them.
    pub bytes: u64,
    pub pairs: Vec<Pair>,
    /// Request frames that were sent again, whether or not they were seen.
    pub retransmitted: u64,
    /// Those that were seen.
    pub retransmitted_seen: u64,
    /// Those that were seen with a PSN that had been seen before. A read shows all the PSNs it takes.
    pub retransmitted_seen_twice: u64,
    /// Seen at the point of capture.
    pub sequence_naks: u64,
    /// Of retry timers, including the last before a QP gives up.
    pub timeouts: u64,
    pub gave_up: Vec<GaveUp>,
    /// The hosts that the scenario's faults and losses single out.
    pub culprits: BTreeSet<usize>,
    /// The earliest fault of one host.
    pub cause: Option<Cause>,
    /// With machines, the one that has that host.
    pub culprit_machine: Option<usize>,
    /// With jobs, the steps that each host has begun.
    pub steps: Vec<Vec<Step>>,
    /// With jobs, how many hosts have done all that they had to do.
    pub finished: usize,
    operations: [Operations; Operation::ALL.len()],
}

impl Truth {
    pub(super) fn new(scenario: &Scenario, pairs: Vec<Pair>) -> Self {
        let faulty = scenario.faults.iter().filter_map(|fault| fault.culprit());
        let lossy = scenario.losses.iter().filter(|loss| loss.place != Place::Capture);
        let culprits = faulty.chain(lossy.filter_map(|loss| loss.towards)).collect();
        let causes = scenario.faults.iter().filter_map(|fault| {
            let (kind, since) = fault.onset()?;
            Some(Cause { kind, host: fault.culprit()?, since })
        });
        let cause = causes.min_by_key(|cause| cause.since);
        let culprit_machine = cause.and_then(|cause| scenario.machines?.machine_of(cause.host));
        let steps = vec![Vec::new(); scenario.hosts];
        Self { pairs, culprits, cause, culprit_machine, steps, ..Self::default() }
    }

    pub fn of(&self, operation: Operation) -> &Operations {
        &self.operations[operation as usize]
    }

    pub(super) fn of_mut(&mut self, operation: Operation) -> &mut Operations {
        &mut self.operations[operation as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    pub kind: FaultKind,
    pub host: usize,
    pub since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub began: u64,
    /// When the rank was due to start communicating.
    pub computed: u64,
}

/// The operations of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations {
    pub posted: u64,
    pub completed: u64,
    /// The payload of those that completed.
    pub bytes: u64,
    pub latencies: Latencies,
}

/// At the point of capture, from the last packet of a request to the first response that completes
/// it. Only of operations that completed, were never resent, and had both these frames seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    pub count: u64,
    pub min: u64,
    pub max: u64,
}

impl Latencies {
    pub(super) fn record(&mut self, latency: u64) {
        self.min = if self.count == 0 { latency } else { self.min.min(latency) };
        self.max = self.max.max(latency);
        self.count += 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GaveUp {
    pub pair: Pair,
    pub at: u64,
}
