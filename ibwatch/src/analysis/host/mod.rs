//! What this host's kernel knows of its RDMA devices: their [`ports`], their [`queue_pairs`], and the
//! [`connections`] made through them. It is all there is to see where the NIC offloads RDMA.
//!
//! These figures are never added to those from the wire. An event that both show is reported once ([`witnesses`]).

mod connections;
mod ports;
mod queue_pairs;
#[cfg(test)]
mod tests;
mod witnesses;

use std::collections::BTreeMap;

use connections::Connections;
pub use connections::{CmEvent, CmStep, Socket};
use ibwatch_common::layout::FlowKey;
use ports::Ports;
pub use ports::{Count, Port, PortCounter, PortFigures, PortInfo, PortReading};
use queue_pairs::QueuePairs;
pub use queue_pairs::{Owner, Peer, QpState, QpType, QueuePair};
use witnesses::{Witness, Witnesses};

use super::{
    Distribution, Event, Moment, QpFilter, What,
    management::State,
    snapshot::{INTERVAL_ROWS, Span},
    time::MILLISECOND,
};

/// The host's events wait this long for the wire's, which say more.
const HEAD_START: u64 = 500 * MILLISECOND;
const WAITING_LIMIT: usize = 65_536;

/// One thing that the host's sources have found.
#[derive(Clone, Debug)]
pub enum Observation {
    Port(PortReading),
    /// All the QPs that a device has.
    Listing {
        device: String,
        queue_pairs: Vec<QueuePair>,
    },
    /// What a call is about to change.
    Modified(QueuePair),
    Destroyed(QueuePair),
    Connection(CmEvent),
    Vanished {
        device: String,
    },
}

#[derive(Clone, Debug, Default)]
pub struct HostSnapshot {
    pub ports: Vec<PortFigures>,
    /// Open ones come first. An interval lists only the first of them.
    pub queue_pairs: Vec<QueuePair>,
    /// By the name of the table that was full.
    pub turned_away: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Host {
    /// Of the connections that the wire did not show.
    pub connection_events: BTreeMap<State, u64>,
    pub setup_latency: Distribution,
    is_watched: bool,
    ports: Ports,
    queue_pairs: QueuePairs,
    connections: Connections,
    witnesses: Witnesses,
    waiting: Vec<(Witness, Event)>,
    events_dropped: u64,
}

impl Host {
    pub fn new(is_watched: bool) -> Self {
        Self { is_watched, ..Self::default() }
    }

    pub fn observe(&mut self, observation: Observation, at: Moment) {
        match observation {
            Observation::Port(reading) => self.ports.update(reading, at),
            Observation::Listing { device, queue_pairs } => self.queue_pairs.list(&device, queue_pairs, at),
            Observation::Modified(change) => self.queue_pairs.modify(change, at),
            Observation::Destroyed(last) => self.queue_pairs.destroy(last, at),
            Observation::Vanished { device } => {
                self.ports.mark_gone(&device);
                self.queue_pairs.close_all(&device, at);
            }
            Observation::Connection(mut step) => {
                let known = step.qp.and_then(|qp| self.queue_pairs.find(&step.device, qp));
                step.remote_qp = step.remote_qp.or(known.and_then(|known| known.peer.qp));
                match self.connections.follow(step, at) {
                    Some(_) if self.waiting.len() == WAITING_LIMIT => self.events_dropped += 1,
                    Some((side, what)) => self.waiting.push((Witness::Host(side), Event { at, what })),
                    None => {}
                }
            }
        }
    }

    /// Whether an event from the wire has yet to be reported.
    pub fn is_news(&mut self, event: &Event) -> bool {
        !self.is_watched || self.witnesses.is_first(Witness::Wire, event)
    }

    /// The events that the wire has not shown by `now`, or by the end.
    pub fn release(&mut self, now: Option<Moment>) -> Vec<Event> {
        let is_due = |event: &Event| now.is_none_or(|now| now.age_of(event.at) >= HEAD_START);
        let due = self.waiting.extract_if(.., |(_, event)| is_due(event));
        let events: Vec<_> = due
            .filter(|(witness, event)| self.witnesses.is_first(*witness, event))
            .map(|(_, event)| event)
            .collect();
        for event in &events {
            let What::Connection(change) = &event.what else { continue };
            *self.connection_events.entry(change.state).or_default() += 1;
            change.latency_ns.into_iter().for_each(|latency| self.setup_latency.record(latency));
        }
        events
    }

    /// The flow that answers one which ends at a QP of this host.
    pub fn opposite_of(&self, key: &FlowKey) -> Option<FlowKey> {
        let port = self.ports.iter().find(|port| port.info.addresses.contains(&key.destination))?;
        let peer = self.queue_pairs.find(&port.info.device, key.id)?.peer;
        let is_its_peer = !key.is_iwarp() && peer.address.is_none_or(|address| address == key.source);
        Some(key.opposite(peer.qp.filter(|_| is_its_peer)?))
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter()
    }

    pub fn open_queue_pairs(&self, port: &PortInfo) -> u64 {
        self.queue_pairs.open().filter(|qp| qp.is_on(port)).count() as u64
    }

    /// The reliable QPs of a port that have failed or closed since steady time `since`, the likeliest culprit first.
    pub fn casualties(&self, port: &PortInfo, since: u64) -> Vec<&QueuePair> {
        self.queue_pairs.casualties(port, since)
    }

    /// The findings have seen what is fresh.
    pub fn reviewed(&mut self, now: Moment) {
        self.ports.reviewed();
        self.witnesses.expire(now);
        self.queue_pairs.expire(now);
    }

    pub fn close_interval(&mut self) {
        self.ports.close_interval();
    }

    pub(super) fn snapshot(&self, span: Span, qps: &[QpFilter]) -> HostSnapshot {
        let listed = self.queue_pairs.all().filter(|qp| QpFilter::selects(qps, &qp.ends()));
        HostSnapshot {
            ports: self.ports().map(|port| port.figures(span, self.open_queue_pairs(&port.info))).collect(),
            queue_pairs: listed
                .take(if span == Span::Run { usize::MAX } else { INTERVAL_ROWS })
                .cloned()
                .collect(),
            turned_away: BTreeMap::from([
                ("ports", self.ports.turned_away),
                ("queue_pairs", self.queue_pairs.turned_away),
                ("closed_queue_pairs", self.queue_pairs.closed_dropped),
                ("host_connections", self.connections.turned_away),
                ("host_events", self.events_dropped + self.witnesses.turned_away),
            ]),
        }
    }
}
