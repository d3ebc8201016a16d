use std::ops::AddAssign;

use ibwatch_common::{
    layout::{Counters, Trouble},
    wire::Operation,
};

use super::Distribution;

/// The figures of some traffic over some time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// From the step, and exact. All else here covers the operations that were joined.
    pub counters: Counters,
    latencies: Vec<(Operation, Distribution)>,
    pub cmp_swap_failed: u64,
    /// How often a requester had to go back and then got on again, RNR aside.
    pub losses: u64,
    /// Time without progress because of those.
    pub loss_ns: u64,
    /// Time without progress because the receiver had no buffer.
    pub rnr_ns: u64,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.counters.is_zero()
            && self.latencies.is_empty()
            && self.cmp_swap_failed | self.losses | self.loss_ns | self.rnr_ns == 0
    }

    pub fn latency(&self, operation: Operation) -> Option<&Distribution> {
        self.latencies.iter().find(|(kind, _)| *kind == operation).map(|(_, distribution)| distribution)
    }

    pub fn latency_mut(&mut self, operation: Operation) -> &mut Distribution {
        let index = self.latencies.iter().position(|(kind, _)| *kind == operation).unwrap_or_else(|| {
            self.latencies.reserve_exact(1);
            self.latencies.push((operation, Distribution::default()));
            self.latencies.len() - 1
        });
        &mut self.latencies[index].1
    }

    /// Of all kinds of operation together.
    pub fn overall_latency(&self) -> Distribution {
        self.latencies.iter().fold(Distribution::default(), |mut sum, (_, distribution)| {
            sum += distribution;
            sum
        })
    }

    pub fn without_latencies(&self) -> Self {
        Self { latencies: Vec::new(), ..*self }
    }

    pub fn stall_ns(&self) -> u64 {
        self.loss_ns + self.rnr_ns
    }

    /// How many frames show that something is wrong.
    pub fn troubles(&self) -> u64 {
        Trouble::ALL.iter().map(|trouble| self.counters.of(trouble)).sum()
    }

    /// Takes out what a responder's frames say about the requests that came the other way.
    pub fn take_feedback(&mut self) -> Self {
        Self { counters: self.counters.take_feedback(), ..Self::default() }
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.counters += &other.counters;
        for (operation, distribution) in &other.latencies {
            *self.latency_mut(*operation) += distribution;
        }
        self.cmp_swap_failed += other.cmp_swap_failed;
        self.losses += other.losses;
        self.loss_ns += other.loss_ns;
        self.rnr_ns += other.rnr_ns;
    }
}
