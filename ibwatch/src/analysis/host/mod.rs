//! What this host's kernel knows of its RDMA devices: their [`ports`], their [`queue_pairs`], and the
//! [`connections`] made through them. It is all there is to see where the NIC offloads RDMA.
//!
//! These figures are never added to those from the wire. An event that both show is reported once ([`dedup`]).

mod connections;
mod dedup;
mod ports;
mod queue_pairs;
#[cfg(test)]
mod tests;

use connections::Connections;
use dedup::{EventDedup, Observer};
use ibwatch_common::layout::{FlowKey, Transport};
pub use ports::Port;
use ports::Ports;
use queue_pairs::QueuePairs;

use crate::model::{
    Event, EventKind, Limit, Moment, QpFilter, Queue, Scope,
    host::{HostSnapshot, Observation, PortInfo, QueuePair},
    management::ConnectionTotals,
    time::MILLISECOND,
};

/// The host's events wait this long for the wire's, which say more.
const HEAD_START: u64 = 500 * MILLISECOND;
const WAITING_LIMIT: usize = 65_536;

pub struct Host {
    is_watched: bool,
    ports: Ports,
    queue_pairs: QueuePairs,
    connections: Connections,
    /// Of the connections that the wire did not show.
    totals: ConnectionTotals,
    dedup: EventDedup,
    waiting: Queue<(Observer, Event)>,
}

impl Host {
    pub fn new(is_watched: bool) -> Self {
        Self {
            is_watched,
            ports: Ports::new(),
            queue_pairs: QueuePairs::new(),
            connections: Connections::new(),
            totals: ConnectionTotals::default(),
            dedup: EventDedup::new(),
            waiting: Queue::new(Limit::HostEvents, WAITING_LIMIT),
        }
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
                if let Some((side, kind)) = self.connections.follow(step, at) {
                    self.waiting.push((Observer::Host(side), Event { at, kind }));
                }
            }
        }
    }

    /// Whether an event from the wire has yet to be reported.
    pub fn is_news(&mut self, event: &Event) -> bool {
        !self.is_watched || self.dedup.is_first(Observer::Wire, event)
    }

    /// The events that the wire has not shown by `now`, or by the end.
    pub fn release(&mut self, now: Option<Moment>) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some((observer, event)) =
            self.waiting.pop_if(|(_, event)| now.is_none_or(|now| now.age_of(event.at) >= HEAD_START))
        {
            if self.dedup.is_first(observer, &event) {
                if let EventKind::Connection(change) = &event.kind {
                    self.totals.add(change);
                }
                events.push(event);
            }
        }
        events
    }

    /// The flow that answers one which ends at a QP of this host.
    pub fn opposite_of(&self, key: &FlowKey) -> Option<FlowKey> {
        let port = self.ports.iter().find(|port| port.info.addresses.contains(&key.destination))?;
        let peer = self.queue_pairs.find(&port.info.device, key.id)?.peer;
        let is_its_peer = key.transport() == Some(Transport::Bth)
            && peer.address.is_none_or(|address| address == key.source);
        Some(key.opposite(peer.qp.filter(|_| is_its_peer)?))
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter()
    }

    fn open_queue_pairs(&self, port: &PortInfo) -> u64 {
        self.queue_pairs.open().filter(|qp| qp.is_on(port)).count() as u64
    }

    /// The reliable QPs of a port that have failed or closed since steady time `since`, the likeliest culprit first.
    pub fn failed_or_closed(&self, port: &PortInfo, since: u64) -> Vec<&QueuePair> {
        self.queue_pairs.failed_or_closed(port, since)
    }

    /// The rules have seen what is fresh.
    pub fn end_tick(&mut self, now: Moment) {
        self.ports.end_tick();
        self.dedup.expire(now);
        self.queue_pairs.expire(now);
    }

    pub fn close_interval(&mut self) {
        self.ports.close_interval();
    }

    pub fn snapshot(&self, scope: Scope, qps: &[QpFilter]) -> HostSnapshot {
        let listed = |limit| {
            let selected = self.queue_pairs.all().filter(|qp| QpFilter::selects(qps, &qp.ends()));
            selected.take(limit).cloned().collect()
        };
        HostSnapshot {
            ports: self.ports().map(|port| port.figures(scope, self.open_queue_pairs(&port.info))).collect(),
            queue_pairs: match scope {
                Scope::Changes | Scope::Status => Vec::new(),
                Scope::Present => listed(Scope::INTERVAL_ROWS),
                Scope::Run => listed(usize::MAX),
            },
            connections: self.totals.clone(),
        }
    }

    pub fn turned_away(&self) -> impl Iterator<Item = (Limit, u64)> {
        let own = [
            self.ports.turned_away(),
            self.connections.turned_away(),
            self.dedup.turned_away(),
            self.waiting.turned_away(),
        ];
        own.into_iter().chain(self.queue_pairs.turned_away())
    }
}
