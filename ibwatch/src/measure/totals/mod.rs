//! The figures: of each connection, of each pair of hosts, and overall. They never go backwards.
//!
//! Counts gather in the parser, and latencies on their flow. *Booking* then adds them to the flow's totals, as often
//! as a view wants fresh figures. The rules see only the sum of a tick's bookings, for each pair of hosts.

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
use ibwatch_common::wire::Operation;
pub use paths::Paths;
pub use peers::{PeerTable, Sent};
use points::Points;

use super::flows::{Connection, FlowId, Flows, Stall, StallCause};
use crate::model::{
    AHEAD, Atomic, Hosts, Limits, LossCause, Moment, PackedCounters, PeerTotals, Percentiles,
    PreciseHistogram, QpFilter, Scope, Span, Traffic, storage::CommandTotals,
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
    /// The sum of the booking that is under way.
    booking: Traffic,
    /// The same by its hosts, if a view wants that.
    for_views: Option<PeerTotals>,
    /// In this tick.
    pub booked_commands: CommandTotals,
}

#[derive(Default)]
struct Latencies {
    interval: PreciseHistogram,
    /// Before the current interval.
    earlier: PreciseHistogram,
}

impl Totals {
    pub fn new(limits: &Limits, keeps_intervals: bool, gives_bookings: bool) -> Self {
        Self {
            connections: ConnectionTable::new(limits, keeps_intervals),
            peers: PeerTable::new(limits),
            commands: CommandTable::new(limits),
            hot_addresses: HotAddresses::new(limits),
            paths: Paths::new(limits),
            points: Points::new(limits),
            overall: Direction::default(),
            untimed: 0,
            latencies: Default::default(),
            untracked: None,
            booking: Traffic::default(),
            for_views: gives_bookings.then(PeerTotals::default),
            booked_commands: CommandTotals::default(),
        }
    }

    pub fn add_counts(
        &mut self,
        flows: &Flows,
        qps: &[QpFilter],
        flow: Option<FlowId>,
        counters: &PackedCounters,
        seen: Span,
    ) {
        let mut traffic = Traffic::new(counters, Some(seen));
        match flow {
            Some(id) => self.book_flow(flows, qps, id, &mut traffic, seen.last),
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

    /// Unless `qps` do not select the flow. Pairing may yet show that they do.
    #[inline]
    fn book_flow(&mut self, flows: &Flows, qps: &[QpFilter], id: FlowId, traffic: &mut Traffic, now: Moment) {
        if !flows.is_selected(id, qps) {
            return *self.connections.unbooked(id) += traffic;
        }
        // A replay's flows come in the order of their identifiers, and their pairs in none.
        self.peers.prefetch(id + AHEAD);
        self.connections.book(id, traffic);
        self.book_hosts(Some(id), Hosts::of(flows.key(id)), traffic, now);
    }

    fn book_hosts(&mut self, flow: Option<FlowId>, hosts: Hosts, traffic: &mut Traffic, now: Moment) {
        self.booking += traffic;
        traffic.by_requester(hosts, |direction, part| {
            if let Some(for_views) = &mut self.for_views {
                for_views.add(direction, part);
            }
            self.peers.add(flow.filter(|_| direction == hosts), direction, part, now.steady);
        });
    }

    /// Books the rest. Returns all that was booked since the last call, if a view wants that.
    pub fn book(
        &mut self,
        flows: &Flows,
        qps: &[QpFilter],
        commands: CommandTotals,
        now: Moment,
    ) -> PeerTotals {
        for id in self.connections.due() {
            self.book_flow(flows, qps, id, &mut Traffic::default(), now);
        }
        if let Some(mut untracked) = self.untracked.take().filter(|_| qps.is_empty()) {
            self.book_hosts(None, Hosts::default(), &mut untracked, now);
        }
        self.overall.add(&std::mem::take(&mut self.booking), true);
        self.commands.add(&commands, now);
        for (key, stats) in &commands {
            *self.booked_commands.entry(*key).or_default() += stats;
        }
        let mut booked = self.for_views.as_mut().map(std::mem::take).unwrap_or_default();
        booked.commands = commands;
        booked
    }

    pub fn end_connection(&mut self, flows: &Flows, qps: &[QpFilter], connection: &Connection) {
        self.connections.close(connection, qps);
        for id in [connection.id].into_iter().chain(connection.partner) {
            self.peers.end(Hosts::of(flows.key(id)), &self.connections.take(id));
        }
    }

    pub fn end_tick(&mut self) {
        self.peers.end_tick();
        self.hot_addresses.end_tick();
        self.booked_commands = CommandTotals::default();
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
