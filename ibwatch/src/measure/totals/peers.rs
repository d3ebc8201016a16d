//! The pairs of hosts: what each has booked in this tick, and their rows. They outlive the flows.
//!
//! A pair keeps no sum of its flows' figures. That is made when a view asks for it.

use ibwatch_common::layout::Counter;

use super::{
    connections::ConnectionTable,
    direction::{self, Direction},
};
use crate::{
    measure::flows::{FlowId, Flows, PerFlow},
    model::{
        ChangeSet, Hint, Hosts, Limit, Limits, Row, Scope, Seen, Span, Table, Traffic, TurnedAway,
        fabric::PAIR_LIMIT, prefetch, time::IDLE_LIMIT,
    },
};

/// From so many pairs on, an idle one gives way to each new one.
const IDLE_PAIR_LIMIT: usize = 32_768;

pub struct PeerTable {
    /// By the direction from the lower address. Both are admitted or refused together.
    pairs: Table<Hosts, Pair>,
    /// By direction: twice the index of the pair, plus the side.
    sent: PerFlow<Sent>,
    /// Where each flow's direction was last.
    of_flow: PerFlow<u32>,
    /// The directions that have booked in this tick.
    booked: ChangeSet,
    /// The pairs that have in this interval.
    changed: ChangeSet,
    expired: TurnedAway,
}

#[derive(Default)]
struct Pair {
    /// The largest that any of their connections is known to have carried.
    largest_payload: u32,
    /// The sum of the flows that have ended, by their sender.
    ended: Option<Box<[Direction; 2]>>,
}

/// What one host has sent to another.
#[derive(Default)]
pub struct Sent {
    /// In this tick. As in [`PeerTotals`](crate::model::PeerTotals), feedback stands under the requester.
    booked: Traffic,
    /// These two are from before it.
    packets: u64,
    seen: Seen,
}

impl Sent {
    pub fn packets(&self) -> u64 {
        self.packets + self.booked.stats.counters[Counter::PACKETS]
    }

    pub fn seen(&self) -> Option<Span> {
        self.seen.join(self.booked.seen).span()
    }
}

/// The key of a pair, and which of its directions `hosts` is.
#[inline]
fn locate(hosts: Hosts) -> (Hosts, usize) {
    if hosts.source <= hosts.destination { (hosts, 0) } else { (hosts.reversed(), 1) }
}

impl PeerTable {
    pub fn new(limits: &Limits) -> Self {
        let (sent, of_flow, booked, changed) = Default::default();
        let (pairs, expired) =
            (Table::new(limits.of(Limit::Peers), PAIR_LIMIT), limits.of(Limit::ExpiredPeers));
        Self { pairs, sent, of_flow, booked, changed, expired }
    }

    pub fn get(&self, hosts: Hosts) -> Option<&Sent> {
        let (key, side) = locate(hosts);
        Some(&self.sent[2 * self.pairs.find(&key)? + side])
    }

    pub fn largest_payload(&self, hosts: Hosts) -> u32 {
        self.pairs.get(&locate(hosts).0).map_or(0, |pair| pair.largest_payload)
    }

    /// All that has been booked in this tick.
    pub fn booked(&self) -> impl Iterator<Item = (Hosts, &Traffic)> {
        self.booked.marked().map(|direction| {
            let (key, side) = (*self.pairs.key(direction / 2), direction % 2);
            (if side == 0 { key } else { key.reversed() }, &self.sent[direction].booked)
        })
    }

    /// When frames have passed in this tick from one host to the other.
    pub fn seen_in_tick(&self, hosts: Hosts) -> Option<Span> {
        self.get(hosts)?.booked.seen.span()
    }

    /// The same for all flows between two hosts, once they have been booked.
    pub fn place_of(&self, flow: FlowId) -> usize {
        self.of_flow[flow] as usize / 2
    }

    #[inline]
    pub fn prefetch(&self, flow: FlowId) {
        self.pairs.prefetch(self.place_of(flow), size_of::<Pair>());
        prefetch(&self.sent[self.of_flow[flow] as usize], size_of::<Traffic>());
    }

    /// `now` is steady. There is no `flow` for feedback, nor for the traffic that found no room in the tables.
    pub fn add(&mut self, flow: Option<FlowId>, hosts: Hosts, traffic: &Traffic, now: u64) {
        let (key, side) = locate(hosts);
        let found = self.pairs.find_at(&mut Hint::at(flow.map_or(0, |flow| self.place_of(flow))), &key);
        let Some(index) = found.or_else(|| self.admit(&key, now)) else { return };
        if let Some(flow) = flow {
            self.of_flow[flow] = (2 * index + side) as u32;
        }
        if self.booked.mark_anew(2 * index + side) {
            self.pairs.touch(index, now);
        }
        self.changed.mark(index);
        let pair = &mut self.pairs[index];
        pair.largest_payload = pair.largest_payload.max(traffic.largest_payload);
        self.sent[2 * index + side].booked += traffic;
    }

    /// An idle pair stays for the summary until its room is needed. A busy one never gives way.
    #[cold]
    fn admit(&mut self, key: &Hosts, now: u64) -> Option<usize> {
        let oldest = self.pairs.oldest_first().next().filter(|_| self.pairs.len() >= IDLE_PAIR_LIMIT);
        let is_booked = |index: usize| (0..2).any(|side| self.booked.is_marked(2 * index + side));
        if let Some(idle) =
            oldest.filter(|&index| self.pairs.idle(index, now) > IDLE_LIMIT && !is_booked(index))
        {
            self.pairs.remove_at(idle);
            (0..2).for_each(|side| drop(self.sent.take(2 * idle + side)));
            self.expired.add(1);
        }
        self.pairs.add_if_room(key, now, Pair::default)
    }

    /// Keeps the figures of a flow whose connection has ended.
    pub fn end(&mut self, hosts: Hosts, figures: &Direction) {
        let (key, side) = locate(hosts);
        if let Some(pair) = self.pairs.get_mut(&key).filter(|_| !figures.total.is_empty()) {
            pair.ended.get_or_insert_default()[side] += figures;
        }
    }

    pub fn end_tick(&mut self) {
        for direction in self.booked.take() {
            let sent = &mut self.sent[direction];
            *sent = Sent {
                booked: Traffic::default(),
                packets: sent.packets(),
                seen: sent.seen.join(sent.booked.seen),
            };
        }
    }

    pub fn close_interval(&mut self) {
        // A pair is removed only to give its index to another.
        for index in self.changed.take() {
            let ended = self.pairs[index].ended.iter_mut().flat_map(|ended| &mut **ended);
            ended.for_each(Direction::close_interval);
        }
    }

    pub fn rows(&self, scope: Scope, flows: &Flows, connections: &ConnectionTable) -> Vec<Row> {
        let mut listed = direction::in_scope(scope, self.changed.marked(), self.pairs.newest_first());
        listed.retain(|&index| self.pairs.key(index).protocol.is_some());
        listed.sort_unstable();
        listed.dedup();
        let Some(&last) = listed.last() else { return Vec::new() };

        let ended = |&index: &usize| self.pairs[index].ended.as_deref().cloned().unwrap_or_default();
        let (mut sums, mut places): (Vec<_>, _) = (listed.iter().map(ended).collect(), vec![None; last + 1]);
        (0_u32..).zip(&listed).for_each(|(place, &index)| places[index] = Some(place));
        for (flow, index) in self.of_flow.iter().map(|(flow, &direction)| (flow, direction as usize / 2)) {
            if let Some(&Some(place)) = places.get(index)
                && flows.contains(flow)
                && let (key, side) = locate(Hosts::of(flows.key(flow)))
                && key == *self.pairs.key(index)
            {
                sums[place as usize][side] += connections.get(flow);
            }
        }

        let rank = |sum: &[Direction; 2]| direction::rank(sum.iter().filter_map(|side| side.over(scope)));
        let ranked = sums.iter().map(rank).zip(0..).collect();
        let to_row = |place| row(*self.pairs.key(listed[place]), std::mem::take(&mut sums[place]), scope);
        direction::sorted(direction::listed(ranked, scope).map(to_row).collect())
    }
}

fn row(hosts: Hosts, [mut out, mut back]: [Direction; 2], scope: Scope) -> Row {
    if hosts.source != hosts.destination {
        out.exchange_feedback(&mut back);
    }
    if out.total.is_empty() || (!back.total.is_empty() && direction::is_reversed(hosts.ends(), [&out, &back]))
    {
        direction::row(hosts.reversed().ends(), hosts.protocol, [&back, &out], scope)
    } else {
        direction::row(hosts.ends(), hosts.protocol, [&out, &back], scope)
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::{layout::Protocol, wire::Address};

    use super::*;

    #[test]
    fn a_pair_is_refused_only_when_all_others_are_busy() {
        let limits = Limits::default();
        let mut peers = PeerTable::new(&limits);
        let mut is_admitted = |pair: usize, now| {
            let [source, destination] = [0, 1 + pair as u32].map(Address::from_ipv4);
            let hosts = Hosts { source, destination, protocol: Some(Protocol::RoceV2) };
            peers.add(None, hosts, &Traffic::default(), now);
            peers.end_tick();
            peers.get(hosts).is_some()
        };
        assert!((0..PAIR_LIMIT).all(|pair| is_admitted(pair, 0)));
        assert!(!is_admitted(PAIR_LIMIT, IDLE_LIMIT));
        assert!(is_admitted(PAIR_LIMIT, IDLE_LIMIT + 1));
        assert_eq!([Limit::Peers, Limit::ExpiredPeers].map(|limit| limits.of(limit).count()), [1, 1]);
    }
}
