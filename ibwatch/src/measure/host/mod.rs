//! What this host's kernel knows of its RDMA devices: their [`ports`], their [`queue_pairs`] with the
//! [`queues`], [`peers`] and [`processes`] of those, and the [`connections`] made through them. It is all there is to
//! see where the NIC offloads RDMA.
//!
//! These figures are never added to those from the wire. An event that both show is reported once ([`dedup`]).

mod connections;
mod dedup;
mod meter;
mod open_counts;
mod peers;
mod ports;
mod processes;
mod psns;
mod queue_pairs;
mod queues;
mod ranks;
mod refreshes;
mod report;
mod settings;
mod setups;
#[cfg(test)]
mod tests;
mod verbs;

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use connections::Connections;
use dedup::{EventDedup, Observer};
use foldhash::HashMap;
use ibwatch_common::layout::{FlowKey, Transport};
pub use meter::Cover;
use meter::Paces;
use open_counts::OpenCounts;
use peers::Peers;
pub use ports::Port;
use ports::Ports;
use processes::Processes;
use queue_pairs::{QueuePairs, Update};
use queues::Queues;
use ranks::Ranks;
use settings::Settings;
pub use setups::FailedSetup;
use setups::Setups;
pub use verbs::FailedVerb;
use verbs::Verbs;

use crate::model::{
    Event, EventKind, Limit, Limits, Moment, Queue,
    host::{
        CompletionError, LinkLayer, Listing, Observation, OwnerChange, ProcessOnTcp, ProcessUpdate, QpError,
        QpErrorCause, QpReading, QueuePair, QueueSample, QueueTotals,
    },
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
    queues: Queues,
    setups: Setups,
    verbs: Verbs,
    pub on_tcp: Vec<ProcessOnTcp>,
    settings: Settings,
    open_counts: OnceCell<OpenCounts>,
    paces: Paces,
    peers: Peers,
    processes: Processes,
    ranks: Ranks,
    connections: Connections,
    /// Of the connections that the wire did not show.
    totals: ConnectionTotals,
    dedup: EventDedup,
    /// With no observer for what only the host can show.
    waiting: Queue<(Option<Observer>, Event)>,
}

impl Host {
    pub fn new(limits: &Limits, is_watched: bool) -> Self {
        Self {
            is_watched,
            ports: Ports::new(limits),
            queue_pairs: QueuePairs::new(limits),
            queues: Queues::default(),
            setups: Setups::new(limits),
            verbs: Verbs::new(limits),
            on_tcp: Vec::new(),
            settings: Settings::default(),
            open_counts: OnceCell::new(),
            paces: Paces::default(),
            peers: Peers::new(limits),
            processes: Processes::new(limits),
            ranks: Ranks::default(),
            connections: Connections::new(limits),
            totals: ConnectionTotals::default(),
            dedup: EventDedup::new(limits),
            waiting: Queue::new(limits.of(Limit::HostEvents), WAITING_LIMIT),
        }
    }

    pub fn observe(&mut self, observation: Observation, at: Moment) {
        if !matches!(observation, Observation::Port(_) | Observation::Settings(_) | Observation::Queues(_)) {
            self.open_counts.take();
        }
        match observation {
            Observation::Port(reading) => self.ports.update(reading, at),
            Observation::Settings(rows) => self.note_settings(rows, at),
            Observation::Verb(result) => self.verbs.note(result, at),
            Observation::OnTcp(processes) => self.on_tcp = processes,
            Observation::Listing(listing) => self.list(listing, at),
            Observation::Queues(sample) => self.add_sample(&sample, false, at),
            Observation::Modified(change) => {
                change.facts.owner.iter().for_each(|owner| self.processes.note_alive(owner, at));
                self.setups.note_call(&change.facts, at);
                self.queue_pairs.modify(change, at);
                self.ranks.is_stale = true;
            }
            Observation::Described(facts) => drop(self.queue_pairs.describe(facts, at)),
            Observation::Destroyed(last) => self.destroy(last, at),
            Observation::Failed(facts, cause) => {
                let known =
                    self.queue_pairs.describe(facts.clone(), at).map_or(facts, |entry| entry.facts.clone());
                self.fail(&known, cause, at);
            }
            Observation::Completion { qp, failure, entry } => {
                let sighting = Some((failure.status, entry));
                if let Some(known) = self.queue_pairs.describe(qp, at)
                    && std::mem::replace(&mut known.failure, sighting) != sighting
                {
                    let facts = known.facts.clone();
                    let error = CompletionError { qp: self.name(&facts), failure };
                    self.waiting.push((None, Event { at, kind: EventKind::CompletionError(error.into()) }));
                }
            }
            Observation::Process { pid, update } => self.follow_process(pid, &update, at),
            Observation::Vanished { device } => {
                self.ports.mark_gone(&device);
                self.queue_pairs.close_all(&device, at);
                self.ranks.is_stale = true;
            }
            Observation::Connection(mut event) => {
                let known = event.qp.and_then(|qp| self.queue_pairs.find(&event.device, qp));
                event.remote_qp = event.remote_qp.or(known.and_then(|known| known.facts.peer.qp));
                if let Some((side, kind)) = self.connections.follow(event, at) {
                    self.waiting.push((Some(Observer::Host(side)), Event { at, kind }));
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
        self.setups.settle(now);
        for mut failed in self.verbs.settle(now) {
            failed.failure.owner = self.processes.placed(&failed.failure.owner);
            self.verbs.failed.push(failed);
        }
        let mut events = Vec::new();
        while let Some((observer, event)) =
            self.waiting.pop_if(|(_, event)| now.is_none_or(|now| now.age_of(event.at) >= HEAD_START))
        {
            if observer.is_none_or(|observer| self.dedup.is_first(observer, &event)) {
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
        let peer = self.queue_pairs.find(&port.info.device, key.id)?.facts.peer;
        let is_its_peer = key.transport() == Some(Transport::Bth)
            && peer.address.is_none_or(|address| address == key.source);
        Some(key.opposite(peer.qp.filter(|_| is_its_peer)?))
    }

    /// The detectors have seen what is fresh.
    pub fn end_tick(&mut self, now: Moment) {
        self.ports.end_tick(now);
        self.setups.failed.clear();
        self.verbs.failed.clear();
        self.dedup.expire(now);
        self.queue_pairs.expire(now);
    }

    pub fn close_interval(&mut self) {
        self.ports.close_interval();
        self.queue_pairs.close_interval();
        self.paces.close_interval();
        self.peers.close_interval();
        self.processes.close_interval();
    }

    fn list(&mut self, listing: Listing, at: Moment) {
        let (sees_calls, pace) = (listing.sees_calls, self.paces.of_mut(&listing.device));
        pace.note_listing(listing.began, at);
        pace.is_live |= listing.has_live_psns;
        let port_packets = self.ports.note_listing(&listing.device, listing.began);
        let (mut failed, period_ns, device) = (Vec::new(), pace.period, Arc::<str>::from(&*listing.device));
        let listed: Vec<_> = listing
            .queue_pairs
            .iter()
            .filter_map(|listed| Some((listed.facts.qp, listed.indices?)))
            .collect();
        for update in self.queue_pairs.list(listing, &port_packets, at) {
            let has_moved = update.advance.packets != [0; 2];
            pace.is_live |= has_moved;
            if has_moved || update.has_changed {
                self.peers.add(update.qp, self.ports.address_of(update.qp), update.advance, at);
                self.processes.add(update.qp, update.advance, at);
                self.ranks.add(&update, &self.ports, at);
                self.settings.add(&update, at);
            }
            // An application or the connection manager may have put it there, and iWARP closes that way.
            let is_iwarp = || {
                self.ports.of(update.qp).is_some_and(|port| port.info.link_layer == Some(LinkLayer::Iwarp))
            };
            if update.has_failed && sees_calls && !is_iwarp() {
                failed.push(update.qp.clone());
            }
        }
        for qp in &failed {
            self.fail(qp, QpErrorCause::ErrorState, at);
        }
        let mut by_owner = BTreeMap::<u32, Vec<_>>::new();
        for (qp, indices) in listed {
            let owner = self.queue_pairs.find(&device, qp).and_then(|entry| entry.facts.owner.as_ref()?.pid);
            if let Some(pid) = owner {
                by_owner.entry(pid).or_default().push((qp, indices));
            }
        }
        for (pid, moved) in by_owner {
            self.add_sample(&QueueSample { pid, device: device.clone(), period_ns, moved }, true, at);
        }
    }

    fn add_sample(&mut self, sample: &QueueSample, is_listed: bool, at: Moment) {
        let path_of = |qp| {
            let qp = Some(&self.queue_pairs.find(&sample.device, qp)?.facts).filter(|qp| !qp.closed)?;
            Some([self.ports.address_of(qp)?, qp.peer.address?]).filter(|[own, peer]| own != peer)
        };
        self.queues.add(sample, is_listed, path_of, at);
    }

    /// Adds what the samples have shown to the figures of the QPs, their peers and their owners.
    fn book_queues(&mut self, now: Moment) {
        let (mut peers, mut owners) = (HashMap::default(), HashMap::default());
        self.queues.take_totals(now, |device, qp, totals| {
            let Some(entry) = self.queue_pairs.find_mut(device, qp) else { return };
            entry.meter.add_queues(totals);
            let (qp, add) = (&entry.facts, |sum: &mut QueueTotals| *sum = sum.beside(totals));
            if let Some((peer, pid)) = qp.peer.address.zip(qp.owner.as_ref().and_then(|owner| owner.pid)) {
                add(peers.entry((qp.device.clone(), self.ports.address_of(qp), peer)).or_default());
                add(owners.entry(pid).or_default());
            }
        });
        for (key, totals) in peers {
            self.peers.add_queues(&key, totals);
        }
        for (pid, totals) in owners {
            self.processes.add_queues(pid, totals);
        }
    }

    fn destroy(&mut self, last: QpReading, at: Moment) {
        self.setups.note_destroyed(&last.facts);
        if let Some(update @ Update { qp, advance, has_failed, .. }) = self.queue_pairs.destroy(last, at) {
            self.peers.add(qp, self.ports.address_of(qp), advance, at);
            self.processes.add(qp, advance, at);
            self.ranks.add(&update, &self.ports, at);
            self.settings.add(&update, at);
            if has_failed {
                let qp = qp.clone();
                self.fail(&qp, QpErrorCause::ErrorState, at);
            }
        }
    }

    fn fail(&mut self, qp: &QueuePair, cause: QpErrorCause, at: Moment) {
        let error = QpError { qp: self.name(qp), cause };
        self.setups.note_failure(&error, at);
        self.waiting.push((None, Event { at, kind: EventKind::QpError(error.into()) }));
    }

    fn follow_process(&mut self, pid: u32, update: &ProcessUpdate, at: Moment) {
        self.verbs.note_process(pid, update);
        self.ranks.is_stale = true;
        let Some((change, at)) = self.processes.learn(pid, update, at) else { return };
        let (exit_code, signal) = match *update {
            ProcessUpdate::Exited(code) => (Some(code), None),
            ProcessUpdate::Killed(signal) => (None, Some(signal)),
            _ => (None, None),
        };
        // A program that fails may well close its QPs before it exits.
        let Some(change) = self.owner_change(pid, change).or_else(|| self.ranks.without_qps(pid, change))
        else {
            return;
        };
        let change = OwnerChange {
            exit_code,
            signal,
            signal_name: signal.and_then(OwnerChange::signal_name),
            ..change
        };
        self.ranks.note_change(&change, at);
        if change.open_queue_pairs != 0 {
            self.waiting.push((None, Event { at, kind: EventKind::Owner(change.into()) }));
        }
    }
}
