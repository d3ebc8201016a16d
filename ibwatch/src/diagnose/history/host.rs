//! One port: its peers, its rhythm and its figures.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    path::Path,
    recent::{Latest, Recent},
};
use crate::{
    diagnose::thresholds::{FACT_WAIT, RHYTHM},
    model::{
        Duration, Histogram, Instant, Moment,
        fabric::{HostFact, HostFigures, HostState, HostTraffic},
        median,
        tick::{PathRow, RunId},
    },
};

/// What has become of a process on a port, or of its machine.
#[derive(Clone, Copy)]
pub struct Fact {
    pub at: Instant,
    pub state: HostState,
}

impl Fact {
    pub fn quoted(self, address: Address, clock: Moment) -> HostFact {
        HostFact { address, time: clock.timestamp_of(self.at), state: self.state }
    }
}

#[derive(Default)]
pub struct Host {
    pub peers: BTreeSet<Address>,
    pub fact: Option<Fact>,
    pub first_seen: Option<Instant>,
    /// Of any path to or from it.
    pub last_active: Option<Instant>,
    /// Its own latest frame.
    pub last_packet: Option<Instant>,
    /// The run whose timings of it are believed.
    pub timed_by: Option<RunId>,
    pub received_together: Recent<Count>,
    /// The times between the ticks in which it was active.
    gaps: Latest<Duration>,
    last_tick: Option<Instant>,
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
    pub fn add_path(&mut self, is_source: bool, row: &PathRow, path: &Path, clock: Moment) {
        let now = clock.instant();
        (self.first_seen, self.last_active) =
            (self.first_seen.or(path.last_active), self.last_active.max(path.last_active));
        let (traffic, round_trips) = &mut self.traffic[usize::from(!is_source)];
        if let Some(loss) = &row.loss {
            traffic.losses = traffic.losses.saturating_add(loss.count);
            traffic.stall_ns = traffic.stall_ns.saturating_add(loss.stall_ns);
        }
        traffic.last_active = traffic.last_active.max(path.last_active.map(|last| clock.timestamp_of(last)));
        // Samples of queues tell only whether a round trip is very long.
        if let Some(trip) = row.round_trip.filter(|_| !row.from_queues) {
            round_trips.record(trip.median_ns.min(u32::MAX.into()));
            traffic.worst_round_trip_ns = traffic.worst_round_trip_ns.max(Some(trip.median_ns));
        }
        if !is_source {
            return;
        }
        self.last_packet = self.last_packet.max(row.last_packet.map(|last| clock.instant_of(last)));
        if row.requests.map_or(row.packets, |requests| requests.count) != 0 {
            let previous = self.last_tick.replace(now).filter(|&previous| previous != now);
            if let Some(previous) = previous {
                self.gaps.add(now, 1, now - previous, RHYTHM);
            }
            // A new process has taken over, or the old one goes on. One tick may only be a late listing of the QPs.
            self.fact.take_if(|fact| previous > Some(fact.at + FACT_WAIT));
        }
    }

    pub fn count(&mut self, is_source: bool, [packets, bytes]: [u64; 2]) {
        let (traffic, _) = &mut self.traffic[usize::from(!is_source)];
        (traffic.packets, traffic.bytes) =
            (traffic.packets.saturating_add(packets), traffic.bytes.saturating_add(bytes));
    }

    pub fn restart_figures(&mut self) {
        self.traffic = Default::default();
    }

    /// The usual time between the ticks in which it has sent.
    pub fn period(&self) -> Option<Duration> {
        median(self.gaps.values()).filter(|_| self.gaps.has(RHYTHM - 1))
    }

    /// The longest of the latest times between the ticks in which it has sent.
    pub fn longest_gap(&self) -> Duration {
        self.gaps.values().max().unwrap_or_default()
    }

    pub fn figures(&self, address: Address) -> HostFigures {
        let [sent, received] = self.traffic.each_ref().map(|(traffic, round_trips)| HostTraffic {
            round_trip_ns: round_trips.percentiles().map(|all| all.p50),
            ..*traffic
        });
        HostFigures { address, peers: self.peers.len(), sent, received }
    }
}
