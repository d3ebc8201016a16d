//! The figures of each flow, and the rows of the connections that they form.

use ibwatch_common::{layout::Transport, wire::mad::GENERAL_SERVICES_QP};

use super::direction::{self, Direction};
use crate::{
    measure::flows::{Connection, FlowId, Flows, PerFlow, Profile},
    model::{ChangeSet, Hosts, Limit, Limits, PeerTotals, QpFilter, Queue, Row, Scope, Traffic, prefetch},
};

/// How many closed connections the summary keeps, and how many unpaired flows.
const CLOSED_LIMIT: usize = 10_000;

#[derive(Default)]
pub struct FlowTotals {
    pub booked: Direction,
    pub profile: Profile,
    unbooked: Option<Box<Traffic>>,
}

pub struct ConnectionTable {
    flows: PerFlow<FlowTotals>,
    unbooked: ChangeSet,
    changed: ChangeSet,
    closed: Queue<Row>,
    closed_unpaired: Queue<Row>,
    keeps_intervals: bool,
}

impl ConnectionTable {
    pub fn new(limits: &Limits, keeps_intervals: bool) -> Self {
        let (flows, unbooked, changed) = Default::default();
        Self {
            flows,
            unbooked,
            changed,
            keeps_intervals,
            closed: Queue::new(limits.of(Limit::ClosedConnections), CLOSED_LIMIT),
            closed_unpaired: Queue::new(limits.of(Limit::ClosedUnpairedFlows), CLOSED_LIMIT),
        }
    }

    pub fn get(&self, id: FlowId) -> &FlowTotals {
        &self.flows[id]
    }

    pub fn prefetch(&self, id: FlowId) {
        prefetch(&self.flows[id].unbooked);
    }

    pub fn prefetch_unbooked(&self, id: FlowId) {
        self.flows[id].unbooked.as_deref().into_iter().for_each(prefetch);
    }

    pub fn set_profile(&mut self, id: FlowId, profile: Profile) {
        self.flows[id].profile = profile;
    }

    /// Where a flow's update gathers until it is booked.
    pub fn unbooked(&mut self, id: FlowId) -> &mut Traffic {
        self.unbooked.mark(id);
        self.flows[id].unbooked.get_or_insert_default()
    }

    /// Books the update of the flows that `qps` select. The others keep theirs, since pairing may yet
    /// show that they are selected.
    pub fn book(&mut self, flows: &Flows, qps: &[QpFilter]) -> PeerTotals {
        let mut booked = PeerTotals::default();
        for id in self.unbooked.take() {
            let flow = &mut self.flows[id];
            if let Some(traffic) = flow.unbooked.take_if(|_| flows.is_selected(id, qps)) {
                flow.booked.add(&traffic, self.keeps_intervals);
                self.changed.mark(id);
                booked.add(Hosts::of(flows.key(id)), traffic);
            } else if flow.unbooked.is_some() {
                self.unbooked.mark(id);
            }
        }
        booked
    }

    /// Keeps a connection's row for the summary, and starts its flows afresh. What has not been
    /// booked yet stays, and will go to their next connection.
    pub fn end(&mut self, connection: &Connection, qps: &[QpFilter]) {
        if is_listed(connection, qps) {
            let row = Row { closed: true, ..self.row(connection, Scope::Run) };
            match connection.partner {
                Some(_) => self.closed.push(row),
                None if row.total.is_empty() => {}
                None => self.closed_unpaired.push(row),
            }
        }
        for id in [Some(connection.id), connection.partner].into_iter().flatten() {
            (self.flows[id].booked, self.flows[id].profile) = Default::default();
        }
    }

    pub fn forget(&mut self, id: FlowId) {
        self.flows.take(id);
    }

    pub fn close_interval(&mut self) {
        for id in self.changed.take() {
            self.flows[id].booked.close_interval();
        }
    }

    /// The connections, and the flows that are not part of one.
    pub fn rows(&self, flows: &Flows, qps: &[QpFilter], scope: Scope) -> [Vec<Row>; 2] {
        let looked_at = direction::in_scope(scope, self.changed.marked(), flows.newest_first());
        let first_flow = |id| Some(flows.connection(id)?.partner.map_or(id, |partner| partner.min(id)));
        let mut ids: Vec<_> = looked_at.into_iter().filter_map(first_flow).collect();
        ids.sort_unstable();
        ids.dedup();
        [(true, &self.closed), (false, &self.closed_unpaired)].map(|(is_paired, closed)| {
            let connections = ids.iter().filter_map(|&id| flows.connection(id));
            let ranked = connections
                .filter(|connection| connection.partner.is_some() == is_paired && is_listed(connection, qps))
                .map(|connection| {
                    let both =
                        flows.with_partner(connection.id).filter_map(|id| self.flows[id].booked.over(scope));
                    (direction::rank(both), connection)
                });
            let mut rows =
                direction::list(ranked.collect(), scope, |connection| self.row(&connection, scope));
            if scope == Scope::Run {
                rows.extend(closed.iter().cloned());
            }
            direction::sorted(rows)
        })
    }

    fn row(&self, connection: &Connection, scope: Scope) -> Row {
        let absent = FlowTotals::default();
        let mut ends = connection.ends;
        let mut both = [&self.flows[connection.id], connection.partner.map_or(&absent, |id| &self.flows[id])];
        if connection.partner.is_some() && direction::is_reversed(ends, both.map(|flow| &flow.booked)) {
            ends.reverse();
            both.reverse();
        }
        let [out, back] = both.map(|flow| flow.profile);
        Row {
            paired_by: connection.paired_by,
            path_mtu: out.mtu.or(back.mtu).or(out.agreed_mtu),
            dscp: [out.dscp, back.dscp],
            deepest_pipeline: out.deepest_pipeline.max(back.deepest_pipeline),
            closed: connection.is_closed,
            service: connection.service,
            ..direction::row(ends, connection.key.protocol(), both.map(|flow| &flow.booked), scope)
        }
    }
}

fn is_listed(connection: &Connection, qps: &[QpFilter]) -> bool {
    let is_management =
        connection.key.transport() == Some(Transport::Bth) && connection.key.id <= GENERAL_SERVICES_QP;
    !is_management && !connection.is_rejected && QpFilter::selects(qps, &connection.ends)
}
