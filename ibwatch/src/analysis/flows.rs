//! The table of flows, and the connections that they form once paired.

use std::{
    collections::VecDeque,
    ops::{Index, IndexMut},
};

use foldhash::HashMap;
use ibwatch_common::layout::{FLOW_SLOTS, FlowKey, Head};
use slab::Slab;

use super::{
    End, Moment, Number, QpFilter, Row, Tally, iwarp, roce,
    snapshot::Span,
    time::{SECOND, idle_limit},
};

/// How many closed connections the summary keeps; the oldest give way.
const CLOSED_LIMIT: usize = 10_000;
/// How long a disconnected flow waits for frames still on their way.
const CLOSING_TIME: u64 = 2 * SECOND;

pub type FlowId = usize;

/// What a flow's latest records said of its frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub source_port: u16,
    pub dscp: Option<u8>,
    pub hop_limit: u8,
    /// The payload of frames that are not the last of their message.
    pub mtu: Option<u16>,
    /// What the connection manager agreed on.
    pub agreed_mtu: Option<u16>,
    pub largest_payload: u16,
    /// The most reads and atomics that were outstanding at once.
    pub deepest_pipeline: u16,
    /// How many requests and responses have made a record.
    pub records: u32,
}

impl Traits {
    pub fn note(&mut self, head: &Head) {
        (self.dscp, self.hop_limit) = (Some(head.traffic_class >> 2), head.hop_limit);
        self.records = self.records.saturating_add(1);
    }

    pub fn note_pipeline(&mut self, depth: usize) {
        self.deepest_pipeline = self.deepest_pipeline.max(depth.try_into().unwrap_or(u16::MAX));
    }
}

#[derive(Default)]
pub struct Flow {
    pub key: FlowKey,
    /// The flow that goes the other way.
    pub partner: Option<FlowId>,
    pub traits: Traits,
    pub last_active: u64,
    /// Not booked yet.
    pub fresh: Tally,
    pub interval: Tally,
    /// Before the current interval.
    pub earlier: Tally,
    pub roce: roce::State,
    pub iwarp: Option<Box<iwarp::State>>,
    /// A TCP connection whose MPA request was rejected never became an RDMA connection.
    pub refused: bool,
    pub closed_at: Option<u64>,
}

#[derive(Default)]
pub struct Flows {
    slots: Slab<Flow>,
    ids: HashMap<FlowKey, FlowId>,
    pub closed: VecDeque<Row>,
    pub closed_dropped: u64,
    /// Records and counts of flows that found the table full.
    pub turned_away: u64,
}

impl Flows {
    pub fn find(&self, key: &FlowKey) -> Option<FlowId> {
        self.ids.get(key).copied()
    }

    /// Finds or adds a flow, which is active `now`. TCP flows pair up by themselves.
    pub fn touch(&mut self, key: &FlowKey, now: Moment) -> Option<FlowId> {
        let id = self.find(key).or_else(|| self.add(key))?;
        self.slots[id].last_active = now.steady;
        Some(id)
    }

    fn add(&mut self, key: &FlowKey) -> Option<FlowId> {
        if self.slots.len() >= FLOW_SLOTS {
            self.turned_away += 1;
            return None;
        }
        let id = self.slots.insert(Flow { key: *key, ..Flow::default() });
        self.ids.insert(*key, id);
        if let Some(partner) = key.is_iwarp().then(|| self.find(&key.reversed())).flatten() {
            self.pair(id, partner);
        }
        Some(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (FlowId, &Flow)> {
        self.slots.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Flow> {
        self.slots.iter_mut().map(|(_, flow)| flow)
    }

    pub fn get(&self, id: FlowId) -> Option<&Flow> {
        self.slots.get(id)
    }

    /// Each connection once, and each flow that is not part of one.
    pub fn connections(&self) -> impl Iterator<Item = (&Flow, Option<&Flow>)> {
        let firsts = self.iter().filter(|(id, flow)| flow.partner.is_none_or(|partner| *id <= partner));
        firsts.map(|(_, flow)| (flow, self.partner_of(flow)))
    }

    pub fn partner_of(&self, flow: &Flow) -> Option<&Flow> {
        flow.partner.map(|partner| &self.slots[partner])
    }

    /// The sender and the receiver. The sender's QP is known once the flow is paired.
    pub fn ends(&self, flow: &Flow) -> [End; 2] {
        let source =
            self.partner_of(flow).map_or(End::source_of(&flow.key), |other| End::destination_of(&other.key));
        [source, End::destination_of(&flow.key)]
    }

    pub fn is_selected(&self, flow: &Flow, qps: &[QpFilter]) -> bool {
        qps.is_empty() || QpFilter::selects(qps, &self.ends(flow))
    }

    /// Makes two flows partners, and parts them from those they had.
    pub fn pair(&mut self, one: FlowId, other: FlowId) {
        self.unpair(one);
        self.unpair(other);
        (self.slots[one].partner, self.slots[other].partner) = (Some(other), Some(one));
    }

    fn unpair(&mut self, id: FlowId) {
        if let Some(partner) = self.slots[id].partner.take() {
            self.slots[partner].partner = None;
        }
    }

    pub fn close(&mut self, key: &FlowKey, now: Moment) {
        if let Some(id) = self.find(key) {
            self.slots[id].closed_at.get_or_insert(now.steady);
        }
    }

    /// Closes both flows of a connection. One QP is enough, once they are paired.
    pub fn disconnect(&mut self, protocol: u32, [one, other]: [End; 2], now: Moment) {
        for (from, to) in [(one, other), (other, one)] {
            let Number::Qp(id) = to.number else { continue };
            let flow = self.find(&FlowKey { source: from.address, destination: to.address, id, protocol });
            for id in flow.into_iter().chain(flow.and_then(|id| self.slots[id].partner)) {
                self.slots[id].closed_at.get_or_insert(now.steady);
            }
        }
    }

    /// Moves the flow's connection, if it has one, to the closed ones, and leaves both flows as new.
    /// What has not been booked yet stays, and will go to their next connection.
    pub fn end_connection(&mut self, id: FlowId) {
        let flow = &self.slots[id];
        let partner = flow.partner;
        if let Some(other) = self.partner_of(flow).filter(|_| !flow.refused) {
            let row = Row { closed: true, ..Row::connection(self, flow, Some(other), Span::Run) };
            if self.closed.len() == CLOSED_LIMIT {
                self.closed.pop_front();
                self.closed_dropped += 1;
            }
            self.closed.push_back(row);
        }
        self.unpair(id);
        for id in [Some(id), partner].into_iter().flatten() {
            let flow = &mut self.slots[id];
            (flow.interval, flow.earlier, flow.traits) = Default::default();
            (flow.iwarp, flow.refused, flow.closed_at) = (None, false, None);
        }
    }

    /// The flows whose connection has been closed, or idle for too long.
    pub fn finished(&self, now: Moment) -> Vec<FlowId> {
        let is_over = |flow: &Flow| {
            let idle = now.steady.saturating_sub(flow.last_active);
            idle > idle_limit(self.slots.len()) || (flow.closed_at.is_some() && idle > CLOSING_TIME)
        };
        let finished =
            self.iter().filter(|(_, flow)| is_over(flow) && self.partner_of(flow).is_none_or(is_over));
        finished.map(|(id, _)| id).collect()
    }

    pub fn retire(&mut self, id: FlowId) {
        self.end_connection(id);
        let flow = self.slots.remove(id);
        self.ids.remove(&flow.key);
    }
}

impl Index<FlowId> for Flows {
    type Output = Flow;

    fn index(&self, id: FlowId) -> &Flow {
        &self.slots[id]
    }
}

impl IndexMut<FlowId> for Flows {
    fn index_mut(&mut self, id: FlowId) -> &mut Flow {
        &mut self.slots[id]
    }
}

/// The flows towards the server and towards the client, if both ends have a QP number.
pub fn keys_between(protocol: u32, client: End, server: End) -> Option<[FlowKey; 2]> {
    let (Number::Qp(client_qp), Number::Qp(id)) = (client.number, server.number) else { return None };
    let key = FlowKey { source: client.address, destination: server.address, id, protocol };
    Some([key, key.opposite(client_qp)])
}
