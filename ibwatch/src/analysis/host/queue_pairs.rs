//! This host's QPs: who owns each and whom it talks to, kept after it has gone.

use std::cmp::Reverse;

use foldhash::HashSet;

use crate::model::{
    Limit, Moment, Queue, Table,
    host::{Peer, PortInfo, QpState, QpType, QueuePair},
    time::SECOND,
};

const OPEN_LIMIT: usize = 65_536;
/// The oldest give way.
const CLOSED_LIMIT: usize = 10_000;
/// Listings, frames and events that name a QP may arrive this long after it has closed.
const LINGER: u64 = 2 * SECOND;

/// Times are steady.
#[derive(Default)]
struct Entry {
    facts: QueuePair,
    /// When the probe last saw it change. An older listing is out of date.
    modified: u64,
    is_listed: bool,
    /// When a listing found it in the error state, where no call had put it.
    failed: Option<u64>,
    closed: Option<u64>,
}

pub struct QueuePairs {
    /// By device and number. A closed one stays here for [`LINGER`].
    current: Table<(String, u32), Entry>,
    closed: Queue<Entry>,
}

impl QueuePairs {
    pub fn new() -> Self {
        Self {
            current: Table::new(Limit::QueuePairs, OPEN_LIMIT),
            closed: Queue::new(Limit::ClosedQueuePairs, CLOSED_LIMIT),
        }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 2] {
        [self.current.turned_away(), self.closed.turned_away()]
    }

    pub fn find(&self, device: &str, qp: u32) -> Option<&QueuePair> {
        Some(&self.current.get(&(device.to_owned(), qp))?.facts)
    }

    pub fn open(&self) -> impl Iterator<Item = &QueuePair> {
        self.current.values().map(|entry| &entry.facts).filter(|qp| !qp.closed)
    }

    /// The open ones by number, then the closed ones, the latest first.
    pub fn all(&self) -> impl Iterator<Item = &QueuePair> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|entry| (entry.closed.map(Reverse), &entry.facts.device, entry.facts.qp));
        entries.into_iter().map(|entry| &entry.facts)
    }

    pub fn modify(&mut self, change: QueuePair, at: Moment) {
        // Numbers are reused, and so is a QP that has been reset.
        let is_new = |known: &Entry| {
            known.facts.closed
                || (known.facts.state == Some(QpState::Reset) && known.facts.peer != Peer::default())
        };
        let key = (change.device.clone(), change.qp);
        if self.current.get(&key).is_some_and(is_new)
            && let Some(mut old) = self.current.remove(&key)
        {
            old.close(at);
            self.closed.push(old);
        }
        if let Some(entry) = self.entry(&change, at) {
            entry.modified = at.steady;
            entry.facts.learn(change);
        }
    }

    pub fn destroy(&mut self, last: QueuePair, at: Moment) {
        if let Some(entry) = self.entry(&last, at) {
            entry.facts.learn(last);
            entry.close(at);
        }
    }

    /// Takes a listing that was begun `at`.
    pub fn list(&mut self, device: &str, listed: Vec<QueuePair>, at: Moment) {
        let numbers: HashSet<_> = listed.iter().map(|listed| listed.qp).collect();
        for entry in self.of_device(device) {
            if entry.is_listed && !numbers.contains(&entry.facts.qp) {
                entry.close(at);
            }
        }
        for mut listed in listed {
            let Some(entry) = self.entry(&listed, at) else { continue };
            if entry.facts.closed || entry.modified > at.steady {
                continue;
            }
            if listed.state == Some(QpState::Error)
                && entry.facts.state.is_some_and(|state| state != QpState::Error)
            {
                entry.failed = Some(at.steady);
            }
            // On InfiniBand the probe's address is the one on the wire, and the listing's that of IPoIB.
            listed.peer.address = entry.facts.peer.address.or(listed.peer.address);
            entry.is_listed = true;
            entry.facts.learn(listed);
        }
    }

    pub fn close_all(&mut self, device: &str, at: Moment) {
        self.of_device(device).for_each(|entry| entry.close(at));
    }

    pub fn failed_or_closed(&self, port: &PortInfo, since: u64) -> Vec<&QueuePair> {
        let is_candidate = |entry: &&Entry| {
            let is_reliable = matches!(entry.facts.kind, QpType::Rc | QpType::XrcSend | QpType::Other);
            is_reliable
                && entry.facts.is_on(port)
                && entry.failed.or(entry.closed).is_some_and(|time| time >= since)
        };
        let mut candidates: Vec<_> = self.entries().filter(is_candidate).collect();
        candidates.sort_by_key(|entry| (entry.failed.is_none(), Reverse(entry.closed), entry.facts.qp));
        candidates.into_iter().map(|entry| &entry.facts).collect()
    }

    pub fn expire(&mut self, now: Moment) {
        let mut over = self
            .current
            .expire_if(now.steady, |entry, _| entry.closed.is_some_and(|time| time + LINGER < now.steady));
        over.sort_by_key(|(_, entry)| entry.closed);
        for (_, entry) in over {
            self.closed.push(entry);
        }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.current.values().chain(self.closed.iter())
    }

    fn of_device(&mut self, device: &str) -> impl Iterator<Item = &mut Entry> {
        self.current.values_mut().filter(move |entry| entry.facts.device == device)
    }

    fn entry(&mut self, of: &QueuePair, at: Moment) -> Option<&mut Entry> {
        self.current.entry(&(of.device.clone(), of.qp), at.steady, Entry::default)
    }
}

impl Entry {
    fn close(&mut self, at: Moment) {
        self.closed.get_or_insert(at.steady);
        self.facts.closed = true;
    }
}
