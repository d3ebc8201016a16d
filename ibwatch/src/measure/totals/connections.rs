//! The figures of each flow, and the rows of the connections that they form.

use ibwatch_common::{
    layout::Transport,
    wire::{Operation, mad::GENERAL_SERVICES_QP},
};

use super::direction::{self, Direction};
use crate::{
    measure::flows::{Connection, FlowId, Flows, PerFlow, Sparse},
    model::{
        ChangeSet, Histogram, Limit, Limits, QpFilter, Queue, Row, Scope, Traffic, TrafficStats, prefetch,
    },
};

/// How many closed connections the summary keeps, and how many unpaired flows.
const CLOSED_LIMIT: usize = 10_000;

/// The latencies that a requester has gathered since it was last booked.
#[derive(Default)]
struct Timed {
    /// The first kind that was timed. Most flows have no other.
    operation: Option<Operation>,
    latencies: Histogram,
    largest_payload: u32,
}

pub struct ConnectionTable {
    booked: PerFlow<Direction>,
    timed: Sparse<Timed>,
    /// All else that a flow has gathered. Most have nothing.
    unbooked: PerFlow<Option<Box<Traffic>>>,
    has_unbooked: ChangeSet,
    changed: ChangeSet,
    closed: Queue<Row>,
    closed_unpaired: Queue<Row>,
    keeps_intervals: bool,
}

impl ConnectionTable {
    pub fn new(limits: &Limits, keeps_intervals: bool) -> Self {
        let (booked, timed, unbooked, has_unbooked, changed) = Default::default();
        Self {
            booked,
            timed,
            unbooked,
            has_unbooked,
            changed,
            keeps_intervals,
            closed: Queue::new(limits.of(Limit::ClosedConnections), CLOSED_LIMIT),
            closed_unpaired: Queue::new(limits.of(Limit::ClosedUnpairedFlows), CLOSED_LIMIT),
        }
    }

    pub fn get(&self, id: FlowId) -> &Direction {
        &self.booked[id]
    }

    #[inline]
    pub fn prefetch(&self, id: FlowId) {
        prefetch(&self.timed[id], usize::MAX);
    }

    #[inline]
    pub fn add_latency(&mut self, id: FlowId, operation: Operation, latency: u64) {
        self.has_unbooked.mark(id);
        let timed = &mut self.timed[id];
        if *timed.operation.get_or_insert(operation) == operation {
            timed.latencies.record(latency);
        } else {
            self.add_other_latency(id, operation, latency);
        }
    }

    #[inline(never)]
    fn add_other_latency(&mut self, id: FlowId, operation: Operation, latency: u64) {
        self.unbooked(id).stats.latency_mut(operation).record(latency);
    }

    /// Where all else gathers until it is booked.
    pub fn unbooked(&mut self, id: FlowId) -> &mut Traffic {
        self.has_unbooked.mark(id);
        self.unbooked[id].get_or_insert_default()
    }

    pub fn note_payload(&mut self, id: FlowId, payload: u32) {
        self.has_unbooked.mark(id);
        self.timed[id].largest_payload = self.timed[id].largest_payload.max(payload);
    }

    /// The flows that have gathered something.
    pub fn due(&self) -> Vec<FlowId> {
        self.has_unbooked.marked().collect()
    }

    /// Adds to `traffic` what its flow has gathered, and books that.
    pub fn book(&mut self, id: FlowId, traffic: &mut Traffic) {
        if self.has_unbooked.unmark(id) {
            let Timed { operation, latencies, largest_payload } = std::mem::take(&mut self.timed[id]);
            if let Some(operation) = operation {
                traffic.stats.add_latencies(operation, latencies);
            }
            traffic.largest_payload = traffic.largest_payload.max(largest_payload);
            self.unbooked.take(id).into_iter().for_each(|rest| *traffic += &rest);
        }
        self.booked[id].add(traffic, self.keeps_intervals);
        self.changed.mark(id);
    }

    /// Keeps a connection's row for the summary.
    pub fn close(&mut self, connection: &Connection, qps: &[QpFilter]) {
        if is_listed(connection, qps) {
            let row = Row { closed: true, ..self.row(connection, Scope::Run) };
            match connection.partner {
                Some(_) => self.closed.push(row),
                None if row.directions.iter().all(TrafficStats::is_empty) => {}
                None => self.closed_unpaired.push(row),
            }
        }
    }

    /// Starts a flow afresh. What has not been booked yet stays, and will go to its next connection.
    pub fn take(&mut self, id: FlowId) -> Direction {
        self.booked.take(id)
    }

    pub fn forget(&mut self, id: FlowId) {
        self.booked.take(id);
        self.timed.take(id);
        self.unbooked.take(id);
        self.has_unbooked.unmark(id);
    }

    pub fn close_interval(&mut self) {
        for id in self.changed.take() {
            self.booked[id].close_interval();
        }
    }

    /// The connections, and the flows that are not part of one.
    pub fn rows(&self, flows: &Flows, qps: &[QpFilter], scope: Scope) -> [Vec<Row>; 2] {
        let looked_at = direction::in_scope(scope, self.changed.marked(), flows.newest_first());
        let first_flow =
            |id| flows.contains(id).then(|| flows.partner(id).map_or(id, |partner| partner.min(id)));
        let mut ids = ChangeSet::default();
        looked_at.into_iter().filter_map(first_flow).for_each(|id| ids.mark(id));
        [(true, &self.closed), (false, &self.closed_unpaired)].map(|(is_paired, closed)| {
            let is_wanted = |&id: &FlowId| {
                flows.partner(id).is_some() == is_paired
                    && flows.connection(id).is_some_and(|connection| is_listed(&connection, qps))
            };
            let rank =
                |id| direction::rank(flows.with_partner(id).filter_map(|id| self.booked[id].over(scope)));
            let ranked = ids.marked().filter(is_wanted).map(|id| (rank(id), id));
            let listed = direction::listed(ranked.collect(), scope);
            let mut rows = Vec::with_capacity(listed.len());
            rows.extend(listed.filter_map(|id| Some(self.row(&flows.connection(id)?, scope))));
            if scope == Scope::Run {
                rows.extend(closed.iter().cloned());
            }
            direction::sorted(rows)
        })
    }

    fn row(&self, connection: &Connection, scope: Scope) -> Row {
        let absent = Direction::default();
        let (mut ends, mut profiles) = (connection.ends, connection.profiles);
        let mut both =
            [&self.booked[connection.id], connection.partner.map_or(&absent, |id| &self.booked[id])];
        if connection.partner.is_some() && direction::is_reversed(ends, both) {
            ends.reverse();
            profiles.reverse();
            both.reverse();
        }
        let [out, back] = profiles;
        Row {
            paired_by: connection.paired_by,
            path_mtu: out.mtu.or(back.mtu).or(out.agreed_mtu),
            dscp: [out.dscp, back.dscp],
            deepest_pipeline: out.deepest_pipeline.max(back.deepest_pipeline),
            closed: connection.is_closed,
            service: connection.service,
            ..direction::row(ends, connection.key.protocol(), both, scope)
        }
    }
}

fn is_listed(connection: &Connection, qps: &[QpFilter]) -> bool {
    let is_management =
        connection.key.transport() == Some(Transport::Bth) && connection.key.id <= GENERAL_SERVICES_QP;
    !is_management && !connection.is_rejected && QpFilter::selects(qps, &connection.ends)
}
