//! The figures of each pair of hosts. They outlive the flows.

use super::direction::{self, Direction};
use crate::model::{
    ChangeSet, Hosts, Limit, Limits, Moment, Row, Scope, Table, Traffic, TurnedAway, time::IDLE_LIMIT,
};

const PAIR_LIMIT: usize = 32_768;

pub struct PeerTable {
    /// By the direction from the lower address. Both are admitted or refused together.
    pairs: Table<Hosts, Pair>,
    changed: ChangeSet,
    expired: TurnedAway,
    keeps_intervals: bool,
}

#[derive(Default)]
struct Pair {
    directions: [Direction; 2],
    /// The largest that any of their connections is known to have carried.
    largest_payload: u32,
}

/// The key of a pair, and which of its directions `hosts` is.
fn locate(hosts: Hosts) -> (Hosts, usize) {
    if hosts.source <= hosts.destination { (hosts, 0) } else { (hosts.reversed(), 1) }
}

impl PeerTable {
    pub fn new(limits: &Limits, keeps_intervals: bool) -> Self {
        Self {
            pairs: Table::new(limits.of(Limit::Peers), PAIR_LIMIT),
            changed: ChangeSet::default(),
            expired: limits.of(Limit::ExpiredPeers),
            keeps_intervals,
        }
    }

    pub fn get(&self, hosts: Hosts) -> Option<&Direction> {
        let (key, side) = locate(hosts);
        Some(&self.pairs.get(&key)?.directions[side])
    }

    pub fn largest_payload(&self, hosts: Hosts) -> u32 {
        self.pairs.get(&locate(hosts).0).map_or(0, |pair| pair.largest_payload)
    }

    pub fn add(&mut self, hosts: Hosts, traffic: &Traffic, now: Moment) {
        let (key, side) = locate(hosts);
        if self.pairs.is_full() && self.pairs.find(&key).is_none() {
            self.make_room(now);
        }
        if let Some(index) = self.pairs.touch_or_add(&key, now.steady, Default::default) {
            let pair = &mut self.pairs[index];
            pair.directions[side].add(traffic, self.keeps_intervals);
            pair.largest_payload = pair.largest_payload.max(traffic.largest_payload);
            self.changed.mark(index);
        }
    }

    /// An idle pair stays for the summary until its room is needed. A busy one never gives way.
    fn make_room(&mut self, now: Moment) {
        let oldest = self.pairs.oldest_first().next();
        if let Some(index) = oldest.filter(|&index| self.pairs.idle(index, now.steady) > IDLE_LIMIT) {
            self.pairs.remove_at(index);
            self.expired.add(1);
        }
    }

    pub fn close_interval(&mut self) {
        // A pair is removed only to give its index to another.
        for index in self.changed.take() {
            self.pairs[index].directions.iter_mut().for_each(Direction::close_interval);
        }
    }

    pub fn rows(&self, scope: Scope) -> Vec<Row> {
        let mut listed = direction::in_scope(scope, self.changed.marked(), self.pairs.newest_first());
        listed.sort_unstable();
        listed.dedup();
        let rank = |index: usize| {
            direction::rank(self.pairs[index].directions.iter().filter_map(|side| side.over(scope)))
        };
        let ranked = listed.into_iter().map(|index| (rank(index), index)).collect();
        let row = |index| {
            let (hosts, [out, back]) = (*self.pairs.key(index), &self.pairs[index].directions);
            if out.total.is_empty()
                || (!back.total.is_empty() && direction::is_reversed(hosts.ends(), [out, back]))
            {
                direction::row(hosts.reversed().ends(), hosts.protocol, [back, out], scope)
            } else {
                direction::row(hosts.ends(), hosts.protocol, [out, back], scope)
            }
        };
        direction::sorted(direction::listed(ranked, scope).map(row).collect())
    }
}
