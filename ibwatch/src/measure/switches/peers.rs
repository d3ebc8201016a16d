//! The estimates for each pair of hosts.

use super::estimate::{self, Estimate, Estimates};
use crate::model::{ChangeSet, Hosts, Limit, Limits, Row, Scope, Table, time::IDLE_LIMIT};

const PAIR_LIMIT: usize = 16_384;

pub struct SampledPeers {
    /// By the direction from the lower address.
    pairs: Table<Hosts, [Estimates; 2]>,
    changed: ChangeSet,
}

impl SampledPeers {
    pub fn new(limits: &Limits) -> Self {
        Self { pairs: Table::new(limits.of(Limit::Peers), PAIR_LIMIT), changed: ChangeSet::default() }
    }

    pub fn add(&mut self, hosts: Hosts, estimate: &Estimate, now: u64) {
        let side = usize::from(hosts.source > hosts.destination);
        let key = if side == 0 { hosts } else { hosts.reversed() };
        if self.pairs.is_full() && self.pairs.find(&key).is_none() {
            let oldest = self.pairs.oldest_first().next();
            oldest
                .filter(|&index| self.pairs.idle(index, now) > IDLE_LIMIT)
                .map(|index| self.pairs.evict(index));
        }
        let Some(index) = self.pairs.touch_or_add(&key, now, Default::default) else { return };
        self.changed.mark(index);
        // As for frames, NAKs and CNPs stand under the requester.
        let (mut own, mut feedback) = (estimate.clone(), Estimate::default());
        feedback.counters = own.counters.take_feedback();
        self.pairs[index][side].add(&own);
        self.pairs[index][1 - side].add(&feedback);
    }

    pub fn close_interval(&mut self) {
        // A pair is removed only to give its index to another.
        for index in self.changed.take() {
            self.pairs[index].iter_mut().for_each(Estimates::close_interval);
        }
    }

    pub fn rows(&self, scope: Scope) -> impl Iterator<Item = Row> {
        let bytes = |index: usize| self.pairs[index].iter().map(|side| side.bytes(scope)).max();
        estimate::listed(scope, &self.changed.marked().collect::<Vec<_>>(), self.pairs.newest_first(), bytes)
            .into_iter()
            .map(move |index| {
                let (hosts, [out, back]) = (*self.pairs.key(index), &self.pairs[index]);
                // Most samples of a large transfer are not of a message's first frame.
                let requests =
                    |side: &Estimates| (side.total.counters.all_operations(), side.bytes(Scope::Run));
                if requests(back) > requests(out) {
                    estimate::row(hosts.reversed().ends(), hosts.protocol, [back, out], scope)
                } else {
                    estimate::row(hosts.ends(), hosts.protocol, [out, back], scope)
                }
            })
    }
}
