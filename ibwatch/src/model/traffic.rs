//! The figures of some traffic. Any two can be merged.

use std::ops::AddAssign;

use ibwatch_common::{
    layout::{Counter, Counters},
    wire::Operation,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use strum::EnumCount;

use super::{Histogram, Hosts, OrderedMap, PackedCounters, Seen, Span, storage::CommandTotals};

/// Why a requester had to resend, where the frames show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum LossCause {
    /// The responder sent a sequence NAK.
    RequestLost,
    /// A response was seen and not acted on, or a later one came without it.
    ResponseLost,
    /// The frame that seemed lost had only been overtaken.
    RequestLate,
    ResponseLate,
}

/// What has gone wrong with the operations that were joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultCounts {
    pub cmp_swap_failed: u64,
    /// How often a requester recovered from a loss by resending.
    pub losses: u64,
    /// How many of those had each cause that shows on the wire, by [`LossCause`].
    loss_causes: [u32; LossCause::COUNT],
    /// Time without progress because of loss, whether or not the requester recovered.
    pub loss_ns: u64,
    /// Time without progress because the receiver had no buffer.
    pub rnr_ns: u64,
}

impl FaultCounts {
    pub fn add_loss(&mut self, cause: Option<LossCause>) {
        self.losses += 1;
        if let Some(count) = cause.map(|cause| &mut self.loss_causes[cause as usize]) {
            *count = count.saturating_add(1);
        }
    }

    pub fn losses_by(&self, cause: LossCause) -> u64 {
        self.loss_causes[cause as usize].into()
    }
}

impl AddAssign<&Self> for FaultCounts {
    fn add_assign(&mut self, other: &Self) {
        self.cmp_swap_failed += other.cmp_swap_failed;
        self.losses += other.losses;
        for (sum, count) in self.loss_causes.iter_mut().zip(other.loss_causes) {
            *sum = sum.saturating_add(count);
        }
        self.loss_ns += other.loss_ns;
        self.rnr_ns += other.rnr_ns;
    }
}

/// The figures of some traffic over some time. Each flow has several, so what healthy traffic lacks takes no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficStats {
    /// From the parser, and exact. All else here covers the operations that were joined.
    pub counters: PackedCounters,
    latencies: SmallVec<[(Operation, Histogram); 1]>,
    fault_counts: Option<Box<FaultCounts>>,
}

impl TrafficStats {
    pub fn is_empty(&self) -> bool {
        self.counters.is_zero() && self.latencies.is_empty() && self.fault_counts() == FaultCounts::default()
    }

    pub fn latency(&self, operation: Operation) -> Option<&Histogram> {
        self.latencies.iter().find(|(kind, _)| *kind == operation).map(|(_, histogram)| histogram)
    }

    pub fn latency_mut(&mut self, operation: Operation) -> &mut Histogram {
        let index = self.latencies.iter().position(|(kind, _)| *kind == operation).unwrap_or_else(|| {
            self.latencies.reserve_exact(1);
            self.latencies.push((operation, Histogram::default()));
            self.latencies.len() - 1
        });
        &mut self.latencies[index].1
    }

    pub fn latencies(&self) -> impl Iterator<Item = &(Operation, Histogram)> {
        self.latencies.iter()
    }

    pub fn add_latencies(&mut self, operation: Operation, latencies: Histogram) {
        if self.latencies.is_empty() {
            self.latencies.push((operation, latencies));
        } else {
            *self.latency_mut(operation) += &latencies;
        }
    }

    /// Of all kinds of operation together.
    pub fn overall_latency(&self) -> Histogram {
        self.latencies.iter().fold(Histogram::default(), |mut sum, (_, histogram)| {
            sum += histogram;
            sum
        })
    }

    pub fn plus(&self, other: &Self) -> Self {
        let mut sum = self.clone();
        sum += other;
        sum
    }

    pub fn without_latencies(&self) -> Self {
        Self {
            counters: self.counters.clone(),
            latencies: SmallVec::new(),
            fault_counts: self.fault_counts.clone(),
        }
    }

    pub fn fault_counts(&self) -> FaultCounts {
        self.fault_counts.as_deref().copied().unwrap_or_default()
    }

    pub fn fault_counts_mut(&mut self) -> &mut FaultCounts {
        self.fault_counts.get_or_insert_default()
    }

    pub fn stall_ns(&self) -> u64 {
        self.fault_counts().loss_ns + self.fault_counts().rnr_ns
    }

    pub fn operations(&self) -> u64 {
        self.counters.sum_of(Counter::ALL_OPERATIONS)
    }

    /// How many frames show that something is wrong.
    pub fn troubles(&self) -> u64 {
        self.counters.sum_of(Counter::TROUBLES)
    }

    /// Takes out what a responder's frames say about the requests that came the other way, if anything.
    #[inline]
    pub fn take_feedback(&mut self) -> Option<Counters> {
        let mut counters = (self.troubles() != 0).then(|| self.counters.unpack())?;
        let feedback = counters.take_feedback();
        self.counters = counters.into();
        (!feedback.is_zero()).then_some(feedback)
    }
}

impl From<Counters> for TrafficStats {
    fn from(counters: Counters) -> Self {
        Self { counters: counters.into(), ..Self::default() }
    }
}

impl AddAssign<&Self> for TrafficStats {
    fn add_assign(&mut self, other: &Self) {
        self.counters += &other.counters;
        for (operation, histogram) in &other.latencies {
            *self.latency_mut(*operation) += histogram;
        }
        if let Some(fault_counts) = &other.fault_counts {
            *self.fault_counts_mut() += fault_counts;
        }
    }
}

/// Figures, and when their frames passed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub stats: TrafficStats,
    pub seen: Seen,
    /// From the start of its first stall to the end of its last.
    stalled: Option<Box<Span>>,
    /// The largest that has been found to get through.
    pub largest_payload: u32,
}

impl Traffic {
    #[inline]
    pub fn new(counters: &PackedCounters, seen: Option<Span>) -> Self {
        let stats = TrafficStats { counters: counters.clone(), ..TrafficStats::default() };
        Self { stats, seen: seen.map(Seen::from).unwrap_or_default(), ..Self::default() }
    }

    /// Hands `add` what `hosts` have sent, each part with the direction under which it stands. The feedback is taken out of `self`.
    #[inline]
    pub fn by_requester(&mut self, hosts: Hosts, mut add: impl FnMut(Hosts, &Self)) {
        if let Some(feedback) = self.stats.take_feedback() {
            add(hosts.reversed(), &Self { stats: feedback.into(), ..Self::default() });
        }
        add(hosts, self);
    }

    pub fn stalled(&self) -> Option<Span> {
        self.stalled.as_deref().copied()
    }

    pub fn note_stall(&mut self, span: Span) {
        let stalled = self.stalled.get_or_insert_with(|| Box::new(span));
        **stalled = stalled.join(span);
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.stats += &other.stats;
        self.seen = self.seen.join(other.seen);
        other.stalled().into_iter().for_each(|span| self.note_stall(span));
        self.largest_payload = self.largest_payload.max(other.largest_payload);
    }
}

/// The traffic in each direction between hosts. Packets and bytes stand under their sender, and all
/// else under the requester: a NAK is booked in the direction of the request that it refuses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerTotals {
    traffic: OrderedMap<Hosts, Traffic>,
    pub commands: CommandTotals,
}

impl PeerTotals {
    /// Takes a part from [`Traffic::by_requester`].
    pub fn add(&mut self, hosts: Hosts, traffic: &Traffic) {
        *self.traffic.entry(hosts).or_default() += traffic;
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Hosts, &Traffic)> {
        self.traffic.iter()
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::{layout::Protocol, wire::Address};

    use super::*;

    #[test]
    fn feedback_stands_under_the_requester() {
        let [source, destination] = [0, 5].map(Address::from_lid);
        let hosts = Hosts { source, destination, protocol: Some(Protocol::InfiniBand) };
        let (mut totals, mut counters) = (PeerTotals::default(), Counters::default());
        (counters[Counter::PACKETS], counters[Counter::RETRANSMITTED], counters[Counter::CNPS]) = (3, 2, 1);
        let mut traffic = Traffic::new(&counters.into(), None);
        traffic.by_requester(hosts, |hosts, part| totals.add(hosts, part));
        let counts = [hosts, hosts.reversed()].map(|hosts| {
            let counters = &totals.traffic[&hosts].stats.counters;
            [Counter::PACKETS, Counter::RETRANSMITTED, Counter::CNPS].map(|counter| counters[counter])
        });
        assert_eq!(counts, [[3, 2, 0], [0, 0, 1]]);
        assert_eq!(traffic.stats.take_feedback(), None);
    }
}
