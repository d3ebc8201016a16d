//! The most used targets of atomic operations.

use std::cmp::Reverse;

use ibwatch_common::wire::Address;

use crate::model::{
    Atomic, ChangeSet, HotAddress, Limit, Limits, Moment, Scope, Span, Table, time::IDLE_LIMIT,
};

/// When this many addresses are known, the less used half is forgotten.
const ADDRESS_LIMIT: usize = 4096;
/// Requesters are counted up to this many for each address.
const REQUESTER_LIMIT: usize = 256;
const ROWS: usize = 100;
/// The recent counts are halved when they reach this, so that the past fades.
const RECENT_LIMIT: u32 = 4096;

pub struct Target {
    pub totals: HotAddress,
    pub seen: Span,
    pub recent_cmp_swaps: u32,
    pub recent_failures: u32,
    /// Uses, halved at each eviction so that a newcomer can catch up.
    heat: u64,
}

pub struct HotAddresses {
    /// By responder, address and key: two processes may well map their regions at one address.
    targets: Table<(Address, u64, u32), Target>,
    used_in_interval: ChangeSet,
    used_in_tick: ChangeSet,
}

impl HotAddresses {
    pub fn new(limits: &Limits) -> Self {
        let (used_in_interval, used_in_tick) = Default::default();
        Self {
            targets: Table::new(limits.of(Limit::HotAddresses), ADDRESS_LIMIT),
            used_in_interval,
            used_in_tick,
        }
    }

    pub fn add(&mut self, atomic: &Atomic, at: Moment) {
        let key @ (responder, remote_address, rkey) =
            (atomic.responder.address, atomic.remote_address.0, atomic.rkey);
        if self.targets.is_full() && self.targets.find(&key).is_none() {
            self.evict(at);
        }
        let new = || Target {
            totals: HotAddress { responder, remote_address, rkey, ..HotAddress::default() },
            seen: Span::at(at),
            recent_cmp_swaps: 0,
            recent_failures: 0,
            heat: 0,
        };
        let Some(index) = self.targets.find_or_add(&key, at.steady, new) else { return };
        self.used_in_interval.mark(index);
        self.used_in_tick.mark(index);
        self.targets[index].add(atomic, at);
    }

    /// Those that have been idle for long are the first to go.
    fn evict(&mut self, now: Moment) {
        for target in self.targets.values_mut() {
            target.heat = if now.age_of(target.seen.last) > IDLE_LIMIT { 0 } else { target.heat };
        }
        let mut ranked: Vec<_> = self.targets.oldest_first().collect();
        ranked.sort_by_key(|&index| self.targets[index].heat);
        for &index in &ranked[..ADDRESS_LIMIT / 2] {
            self.targets.evict(index);
        }
        self.targets.values_mut().for_each(|target| target.heat = target.heat.div_ceil(2));
    }

    pub fn used_in_tick(&self) -> impl Iterator<Item = &Target> {
        self.among(&self.used_in_tick)
    }

    pub fn end_tick(&mut self) {
        self.used_in_tick.take();
    }

    pub fn close_interval(&mut self) {
        for index in self.used_in_interval.take() {
            if self.targets.contains(index) {
                self.targets[index].totals.interval_count = 0;
            }
        }
    }

    /// The most used first.
    pub fn rows(&self, scope: Scope) -> Vec<HotAddress> {
        let mut rows: Vec<_> = match scope {
            Scope::Changes => self.among(&self.used_in_interval).map(|target| &target.totals).collect(),
            Scope::Present | Scope::Run => self.targets.values().map(|target| &target.totals).collect(),
            Scope::Status => Vec::new(),
        };
        rows.sort_by_key(|hot| {
            (Reverse((hot.interval_count, hot.count)), hot.responder, hot.remote_address, hot.rkey)
        });
        rows.into_iter().take(ROWS).cloned().collect()
    }

    fn among<'a>(&'a self, used: &'a ChangeSet) -> impl Iterator<Item = &'a Target> {
        used.marked().filter(|&index| self.targets.contains(index)).map(|index| &self.targets[index])
    }
}

impl Target {
    fn add(&mut self, atomic: &Atomic, at: Moment) {
        let hot = &mut self.totals;
        (hot.count, hot.interval_count) = (hot.count + 1, hot.interval_count + 1);
        (self.heat, self.seen) = (self.heat + 1, self.seen.join(Span::at(at)));
        if let Some(swapped) = atomic.swapped {
            (hot.cmp_swaps, hot.failed) = (hot.cmp_swaps + 1, hot.failed + u64::from(!swapped));
            let fade = u32::from(self.recent_cmp_swaps >= RECENT_LIMIT);
            self.recent_cmp_swaps = (self.recent_cmp_swaps >> fade) + 1;
            self.recent_failures = (self.recent_failures >> fade) + u32::from(!swapped);
        }
        if let Some(latency) = atomic.latency_ns {
            hot.latency.record(latency);
        }
        if let Err(index) = hot.requesters.binary_search(&atomic.requester)
            && hot.requesters.len() < REQUESTER_LIMIT
        {
            hot.requesters.insert(index, atomic.requester);
        }
    }
}
