//! This host's QPs: who owns each, whom it talks to and how far it has come, kept after it has gone.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ibwatch_common::wire::Psn;

use super::{
    meter::{Advance, Meter},
    psns::{HighWater, allow_for_wraps},
};
use crate::model::{
    Limit, Limits, Moment, Queue, Span, Table,
    host::{Listing, Peer, PortInfo, QpReading, QpState, QpType, QueuePair},
    time::SECOND,
};

const OPEN_LIMIT: usize = 65_536;
/// The oldest give way.
const CLOSED_LIMIT: usize = 10_000;
/// Listings, frames and events that name a QP may arrive this long after it has closed.
const LINGER: u64 = 2 * SECOND;

/// Times are steady.
#[derive(Default)]
pub struct Entry {
    pub facts: QueuePair,
    pub meter: Meter,
    /// The last PSN that its peer has acknowledged, and for how long, while later ones wait.
    pub unacknowledged: Option<(Psn, Span)>,
    /// The status of its failed completion, and that one's place in the CQ.
    pub failure: Option<(u32, u32)>,
    psns: [HighWater; 2],
    /// When the probe last saw it change. An older listing is out of date.
    modified: u64,
    /// How many listings in a row have lacked it, once one has had it.
    missed: Option<u8>,
    /// When it was found in the error state, where no call had put it.
    failed: Option<u64>,
    closed: Option<u64>,
}

/// What a listing, or its end, has shown of one QP.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub qp: &'a QueuePair,
    pub advance: Advance,
    /// It is new or gone, or its owner, its peer or its PSNs have become known.
    pub has_changed: bool,
    pub has_failed: bool,
}

pub struct QueuePairs {
    /// By device and number. A closed one stays here for [`LINGER`].
    current: Table<(String, u32), Entry>,
    closed: Queue<Entry>,
}

impl QueuePairs {
    pub fn new(limits: &Limits) -> Self {
        Self {
            current: Table::new(limits.of(Limit::QueuePairs), OPEN_LIMIT),
            closed: Queue::new(limits.of(Limit::ClosedQueuePairs), CLOSED_LIMIT),
        }
    }

    pub fn find(&self, device: &str, qp: u32) -> Option<&Entry> {
        self.current.get(&(device.to_owned(), qp))
    }

    pub fn find_mut(&mut self, device: &str, qp: u32) -> Option<&mut Entry> {
        self.current.get_mut(&(device.to_owned(), qp))
    }

    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.current.values().filter(|entry| !entry.facts.closed)
    }

    /// The open ones by number, then the closed ones, the latest first.
    pub fn all(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|entry| (entry.closed.map(Reverse), &entry.facts.device, entry.facts.qp));
        entries
    }

    pub fn modify(&mut self, change: QpReading, at: Moment) {
        // Numbers are reused, and so is a QP that has been reset.
        let is_new = |known: &Entry| {
            known.facts.closed
                || (known.facts.state == Some(QpState::Reset) && known.facts.peer != Peer::default())
        };
        let key = (change.facts.device.clone(), change.facts.qp);
        if self.current.get(&key).is_some_and(is_new)
            && let Some(mut old) = self.current.remove(&key)
        {
            old.close(at);
            self.closed.push(old);
        }
        if let Some(entry) = self.entry(&change.facts, at) {
            entry.modified = at.steady;
            entry.facts.learn(change.facts);
            for (high, psn) in entry.psns.iter_mut().zip(change.psns) {
                if let Some(psn) = psn {
                    high.restart(psn);
                }
            }
        }
    }

    /// Adds to what is known of a QP, whether or not it is still open.
    pub fn describe(&mut self, facts: QueuePair, at: Moment) -> Option<&mut Entry> {
        let entry = self.entry(&facts, at)?;
        let QueuePair { closed, unacknowledged_packets, .. } = entry.facts;
        entry.facts.learn(QueuePair { closed, unacknowledged_packets, ..facts });
        Some(entry)
    }

    /// Returns what has happened to it since the last listing.
    pub fn destroy(&mut self, last: QpReading, at: Moment) -> Option<Update<'_>> {
        let entry = self.entry(&last.facts, at)?;
        let has_failed = entry.note_state(last.facts.state, at);
        entry.facts.learn(last.facts);
        let psns = [0, 1].map(|way| last.psns[way].filter(|_| entry.psns[way].is_known()));
        let advance = entry.advance(psns, None);
        entry.meter.add(advance, at);
        entry.close(at);
        Some(Update { qp: &entry.facts, advance, has_changed: true, has_failed })
    }

    /// `port_packets` has what each port has counted since the listing before.
    pub fn list(
        &mut self,
        listing: Listing,
        port_packets: &HashMap<u32, u64>,
        at: Moment,
    ) -> Vec<Update<'_>> {
        let numbers: HashSet<_> = listing.queue_pairs.iter().map(|listed| listed.facts.qp).collect();
        let gone = self.close_unlisted(&listing, &numbers, at);
        let mut found = Vec::new();
        for listed in listing.queue_pairs {
            let key = (listed.facts.device.clone(), listed.facts.qp);
            let Some(index) = self.current.find_or_add(&key, at.steady, Entry::default) else { continue };
            let entry = &mut self.current[index];
            if entry.modified > listing.began {
                continue;
            }
            let port = listed.facts.port.unwrap_or(1);
            if !entry.facts.closed {
                found.push((index, port, entry.update(listed, port_packets.get(&port).copied(), at)));
            } else if entry.closed >= Some(listing.began) && entry.note_state(listed.facts.state, at) {
                // Its owner has destroyed it while the listing was under way, as one does that sees it fail.
                found.push((index, port, (Advance::default(), false, true)));
            }
        }
        for (port, &packets) in port_packets {
            let mut advances: Vec<_> = found
                .iter_mut()
                .filter(|(_, own, _)| own == port)
                .map(|(.., (advance, ..))| advance)
                .collect();
            if allow_for_wraps(advances.iter_mut().flat_map(|advance| &mut advance.packets), packets) {
                for advance in advances {
                    advance.may_have_wrapped = advance.packets != [0; 2];
                }
            }
        }
        for &(index, _, (advance, ..)) in &found {
            self.current[index].meter.add(advance, at);
        }
        let gone = gone.into_iter().map(|index| (index, 0, (Advance::default(), true, false)));
        let update = |(index, _, (advance, has_changed, has_failed)): (usize, u32, _)| Update {
            qp: &self.current[index].facts,
            advance,
            has_changed,
            has_failed,
        };
        found.into_iter().chain(gone).map(update).collect()
    }

    pub fn close_all(&mut self, device: &str, at: Moment) {
        self.current
            .values_mut()
            .filter(|entry| entry.facts.device == device)
            .for_each(|entry| entry.close(at));
    }

    /// The reliable ones of a port, the likeliest culprit first.
    pub fn failed_or_closed(&self, port: &PortInfo, since: u64) -> Vec<&Entry> {
        let is_candidate = |entry: &&Entry| {
            let is_reliable = matches!(entry.facts.kind, QpType::Rc | QpType::XrcSend | QpType::Other);
            is_reliable
                && entry.facts.is_on(port)
                && entry.failed.or(entry.closed).is_some_and(|time| time >= since)
        };
        let mut candidates: Vec<_> = self.entries().filter(is_candidate).collect();
        candidates.sort_by_key(|entry| (entry.failed.is_none(), Reverse(entry.closed), entry.facts.qp));
        candidates
    }

    pub fn expire(&mut self, now: Moment) {
        let mut over = self
            .current
            .expire_if(now.steady, |entry, _| entry.closed.is_some_and(|time| time + LINGER < now.steady));
        over.sort_by_key(|(_, entry)| entry.closed);
        for (_, mut entry) in over {
            entry.meter.close_interval();
            self.closed.push(entry);
        }
    }

    pub fn close_interval(&mut self) {
        self.current.values_mut().for_each(|entry| entry.meter.close_interval());
    }

    /// The kernel resumes a long listing by position, so it skips a QP when an earlier one is destroyed
    /// meanwhile. Where the probe would have told of its end, one absence therefore proves nothing.
    fn close_unlisted(&mut self, listing: &Listing, numbers: &HashSet<u32>, at: Moment) -> Vec<usize> {
        let mut unlisted: Vec<_> = self.current.oldest_first().collect();
        unlisted.retain(|&index| {
            let entry = &mut self.current[index];
            let is_absent = entry.facts.device == listing.device && !numbers.contains(&entry.facts.qp);
            let Some(missed) = entry.missed.as_mut().filter(|_| is_absent && !entry.facts.closed) else {
                return false;
            };
            *missed += 1;
            let is_gone = *missed > listing.sees_calls.into();
            if is_gone {
                entry.close(at);
            }
            is_gone
        });
        unlisted
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.current.values().chain(self.closed.iter())
    }

    fn entry(&mut self, of: &QueuePair, at: Moment) -> Option<&mut Entry> {
        self.current.entry(&(of.device.clone(), of.qp), at.steady, Entry::default)
    }
}

impl Entry {
    /// Returns what [`Update`] has.
    fn update(
        &mut self,
        mut listed: QpReading,
        port_packets: Option<u64>,
        at: Moment,
    ) -> (Advance, bool, bool) {
        let state = listed.facts.state;
        let has_failed = self.note_state(state, at);
        let known = |entry: &Self| {
            (entry.facts.owner.is_some(), entry.facts.peer.address, entry.psns.map(HighWater::is_known))
        };
        let before = self.missed.replace(0).map(|_| known(self));
        // On InfiniBand the probe's address is the one on the wire, and the listing's that of IPoIB.
        listed.facts.peer.address = self.facts.peer.address.or(listed.facts.peer.address);
        self.facts.learn(listed.facts);

        // A PSN means nothing before the state in which it is set.
        let is_set = match state {
            Some(QpState::Reset | QpState::Init) | None => [false; 2],
            Some(QpState::Rtr) => [false, true],
            Some(_) => [true; 2],
        };
        if state == Some(QpState::Reset) {
            self.psns = Default::default();
        }
        let psns = [0, 1].map(|way| listed.psns[way].filter(|_| is_set[way]));
        self.follow_acknowledgements(
            psns[0].zip(listed.acknowledged).filter(|_| state == Some(QpState::Rts)),
            at,
        );
        let advance = self.advance(psns, port_packets);
        (advance, before != Some(known(self)), has_failed)
    }

    /// Returns whether it has entered the error state, without a call that asked for it.
    fn note_state(&mut self, found: Option<QpState>, at: Moment) -> bool {
        let has_failed =
            found == Some(QpState::Error) && self.facts.state.is_some_and(|known| known != QpState::Error);
        if has_failed {
            (self.facts.state, self.failed) = (found, Some(at.steady));
        }
        has_failed
    }

    fn advance(&mut self, psns: [Option<Psn>; 2], port_packets: Option<u64>) -> Advance {
        let packets = [0, 1].map(|way| psns[way].map_or(0, |psn| self.psns[way].advance(psn, port_packets)));
        Advance { packets, is_known: self.psns.map(HighWater::is_known), may_have_wrapped: false }
    }

    /// Takes the next PSN to be sent, and the last that was acknowledged.
    fn follow_acknowledgements(&mut self, psns: Option<(Psn, Psn)>, at: Moment) {
        let waiting = psns.map(|(next, acknowledged)| (next.since(acknowledged) - 1).max(0) as u32);
        self.facts.unacknowledged_packets = waiting;
        self.unacknowledged = psns.filter(|_| waiting != Some(0)).map(|(_, acknowledged)| {
            let unchanged = self.unacknowledged.filter(|&(before, _)| before == acknowledged);
            (acknowledged, Span { first: unchanged.map_or(at, |(_, seen)| seen.first), last: at })
        });
    }

    fn close(&mut self, at: Moment) {
        self.closed.get_or_insert(at.steady);
        (self.facts.closed, self.facts.unacknowledged_packets, self.unacknowledged) = (true, None, None);
    }
}
