//! One host: its peers, its rhythm and its figures.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    path::Path,
    recent::{Latest, Recent},
};
use crate::{
    diagnose::thresholds::{EVEN_STEPS_PERCENT, FACT_WAIT, RHYTHM, STRAGGLER_STEPS, reaches},
    model::{
        Histogram, Timestamp,
        fabric::{HostDigest, HostFact, HostFigures, HostState, HostTraffic, PathDigest, Steps},
    },
};

#[derive(Default)]
pub struct Host {
    pub peers: BTreeSet<Address>,
    pub fact: Option<HostFact>,
    /// Its last request on a regular path; once it takes part in exchanges, in one of those.
    pub last_step: Option<Timestamp>,
    pub exchanges: bool,
    pub latest_steps: Latest<Steps>,
    /// The shortest that its steps have been, as a mean over several.
    pub quickest_step: Option<u64>,
    pub received_together: Recent<Count>,
    /// The times between the ticks in which it was active, for where steps are not seen.
    gaps: Latest<u64>,
    last_tick: Option<Timestamp>,
    /// Sent and received.
    traffic: [(HostTraffic, Histogram); 2],
}

#[derive(Clone, Copy, Default)]
pub struct Count(pub u64);

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl Host {
    pub fn add_path(
        &mut self,
        peer: Address,
        is_source: bool,
        news: &PathDigest,
        path: &Path,
        now: Timestamp,
    ) {
        self.peers.insert(peer);
        let ((traffic, round_trips), loss) =
            (&mut self.traffic[usize::from(!is_source)], news.loss.unwrap_or_default());
        for (sum, count) in [
            (&mut traffic.packets, news.packets),
            (&mut traffic.bytes, news.bytes),
            (&mut traffic.losses, loss.count),
            (&mut traffic.stall_ns, loss.stall_ns),
        ] {
            *sum = sum.saturating_add(count);
        }
        traffic.last_active = traffic.last_active.max(path.last_active);
        if let Some(trip) = news.round_trip {
            round_trips.record(trip.median_ns.min(u32::MAX.into()));
            traffic.worst_round_trip_ns = traffic.worst_round_trip_ns.max(Some(trip.median_ns));
        }
        if !is_source {
            return;
        }
        self.exchanges |= path.is_exchange;
        if path.is_regular() && (path.is_exchange || !self.exchanges) {
            self.last_step = self.last_step.max(path.last_active);
        }
        if news.requests.map_or(news.packets, |requests| requests.count) != 0 {
            let previous = self.last_tick.replace(now).filter(|&previous| previous != now);
            if let Some(previous) = previous {
                self.gaps.add(now, 1, now.age_of(previous), RHYTHM);
            }
            // A new process has taken over, or the old one goes on. One tick may only be a late listing of the QPs.
            let is_old = |fact: &mut HostFact| {
                fact.state != HostState::Unreachable && previous > Some(fact.time.after(FACT_WAIT))
            };
            self.fact.take_if(is_old);
        }
    }

    pub fn add_timing(&mut self, news: &HostDigest, now: Timestamp) {
        self.received_together.add(now, Count(news.received_together));
        if news.steps.count != 0 {
            self.latest_steps.add(now, news.steps.count, news.steps, STRAGGLER_STEPS);
            if self.latest_steps.has(STRAGGLER_STEPS) {
                self.quickest_step = self.quickest_step.into_iter().chain(self.step_length()).min();
            }
        }
    }

    pub fn steps(&self) -> Steps {
        self.latest_steps.values().fold(Steps::default(), |mut sum, steps| {
            sum += steps;
            sum
        })
    }

    /// The median, so that a checkpoint does not count.
    pub fn step_length(&self) -> Option<u64> {
        median(self.latest_steps.values().map(|steps| steps.total_ns / steps.count).collect())
    }

    /// The length of a step; or where steps are not seen, the time between the ticks with traffic.
    pub fn period(&self) -> Option<u64> {
        self.step_length()
            .or_else(|| median(self.gaps.values().collect()).filter(|_| self.gaps.has(RHYTHM - 1)))
    }

    /// Whether its latest steps were of much the same length, but for one.
    pub fn has_even_steps(&self) -> bool {
        let lengths = || self.latest_steps.values().map(|steps| steps.total_ns / steps.count);
        let usual = self.step_length().unwrap_or(0);
        lengths().filter(|&length| !reaches(length.min(usual), EVEN_STEPS_PERCENT, length.max(usual))).count()
            <= 1
    }

    pub fn figures(&self, address: Address) -> HostFigures {
        let [sent, received] = self.traffic.each_ref().map(|(traffic, round_trips)| HostTraffic {
            round_trip_ns: round_trips.percentiles().map(|all| all.p50),
            ..*traffic
        });
        HostFigures { address, peers: self.peers.len(), sent, received }
    }
}

fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}
