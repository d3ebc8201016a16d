//! The figures: of each connection, of each pair of hosts, and overall. They never go backwards.
//!
//! Counts gather in the parser, and latencies on their flow. *Booking* then adds them to all three, as often
//! as a view wants fresh figures. The rules see only the sum of a tick's bookings.

mod commands;
mod connections;
mod direction;
mod hot_addresses;
mod paths;
mod peers;
mod points;

use commands::CommandTable;
use connections::ConnectionTable;
use direction::Direction;
pub use direction::sorted;
use hot_addresses::HotAddresses;
use ibwatch_common::{layout::Counters, wire::Operation};
use paths::Paths;
use peers::PeerTable;
use points::Points;

use super::flows::{FlowId, Flows, Stall, StallCause};
use crate::model::{
    Atomic, Hosts, Limits, LossCause, Moment, PeerTotals, Percentiles, PreciseHistogram, QpFilter, Scope,
    Span, Traffic, storage::CommandTotals,
};

pub struct Totals {
    pub connections: ConnectionTable,
    pub peers: PeerTable,
    pub commands: CommandTable,
    pub hot_addresses: HotAddresses,
    pub paths: Paths,
    pub points: Points,
    pub overall: Direction,
    /// Operations that have no latency because the clock jumped while they were under way.
    pub untimed: u64,
    latencies: [Latencies; Operation::ALL.len()],
    /// Of the flows that found no room in the tables.
    untracked: Option<Traffic>,
}

#[derive(Default)]
struct Latencies {
    interval: PreciseHistogram,
    /// Before the current interval.
    earlier: PreciseHistogram,
}

impl Totals {
    pub fn new(limits: &Limits, keeps_intervals: bool) -> Self {
        Self {
            connections: ConnectionTable::new(limits, keeps_intervals),
            peers: PeerTable::new(limits, keeps_intervals),
            commands: CommandTable::new(limits),
            hot_addresses: HotAddresses::new(limits),
            paths: Paths::new(limits),
            points: Points::new(limits),
            overall: Direction::default(),
            untimed: 0,
            latencies: Default::default(),
            untracked: None,
        }
    }

    pub fn add_counts(
        &mut self,
        flows: &Flows,
        qps: &[QpFilter],
        flow: Option<FlowId>,
        counters: &Counters,
        seen: Span,
    ) {
        let traffic = Traffic::new(*counters, Some(seen));
        match flow {
            Some(id) => self.connections.book(flows, qps, id, traffic),
            None => *self.untracked.get_or_insert_default() += &traffic,
        }
    }

    #[inline]
    pub fn add_completion(&mut self, flow: FlowId, operation: Operation, Span { first, last }: &Span) {
        match last.since(*first) {
            Some(latency) => {
                self.connections.add_latency(flow, operation, latency);
                self.latencies[operation as usize].interval.record(latency);
            }
            // Within one epoch, an answer before its request is no fault of the clock's: the first try was missed.
            None => self.untimed += u64::from(last.epoch != first.epoch),
        }
    }

    pub fn add_atomic(&mut self, flow: FlowId, atomic: &Atomic, at: Moment) {
        if atomic.swapped == Some(false) {
            self.connections.unbooked(flow).stats.fault_counts_mut().cmp_swap_failed += 1;
        }
        self.hot_addresses.add(atomic, at);
    }

    pub fn add_stall(&mut self, flow: FlowId, stall: &Stall) {
        let traffic = self.connections.unbooked(flow);
        match stall.cause {
            StallCause::Loss => traffic.stats.fault_counts_mut().loss_ns += stall.cost,
            StallCause::Rnr => traffic.stats.fault_counts_mut().rnr_ns += stall.cost,
        }
        traffic.note_stall(stall.span);
    }

    pub fn add_loss(&mut self, flow: FlowId, cause: Option<LossCause>, span: Span) {
        let traffic = self.connections.unbooked(flow);
        traffic.stats.fault_counts_mut().add_loss(cause);
        traffic.note_stall(span);
    }

    /// Returns what was booked.
    pub fn book(
        &mut self,
        flows: &Flows,
        qps: &[QpFilter],
        commands: CommandTotals,
        now: Moment,
    ) -> PeerTotals {
        let mut booked = self.connections.book_all(flows, qps);
        self.commands.add(&commands, now);
        booked.commands = commands;
        for (&hosts, traffic) in booked.iter() {
            self.peers.add(hosts, traffic, now);
        }
        if let Some(untracked) = self.untracked.take().filter(|_| qps.is_empty()) {
            booked.add(Hosts::default(), untracked);
        }
        let mut sum = Traffic::default();
        booked.iter().for_each(|(_, traffic)| sum += traffic);
        self.overall.add(&sum, true);
        booked
    }

    pub fn close_interval(&mut self) {
        for latencies in &mut self.latencies {
            latencies.interval.drain_into(&mut latencies.earlier);
        }
        self.overall.close_interval();
        self.peers.close_interval();
        self.commands.close_interval();
        self.connections.close_interval();
        self.hot_addresses.close_interval();
    }

    /// Those of the whole run cover the intervals that have been closed.
    pub fn latencies(&self, scope: Scope) -> [Option<Percentiles>; Operation::ALL.len()] {
        self.latencies.each_ref().map(|latencies| match scope {
            Scope::Changes | Scope::Present => latencies.interval.percentiles(),
            Scope::Run => latencies.earlier.percentiles(),
            Scope::Status => None,
        })
    }
}
