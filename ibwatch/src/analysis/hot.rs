//! The most used targets of atomic operations, in bounded memory.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{Atomic, Distribution, End, Moment, time::IDLE_LIMIT};

/// When this many addresses are known, the less used half is forgotten.
const ADDRESS_LIMIT: usize = 4096;
/// Requesters are counted up to this many for each address.
const REQUESTER_LIMIT: usize = 256;

#[derive(Clone, Debug)]
pub struct HotAddress {
    pub responder: Address,
    pub remote_address: u64,
    pub count: u64,
    pub cmp_swaps: u64,
    pub failed: u64,
    /// Sorted.
    pub requesters: Vec<End>,
    pub latency: Distribution,
    pub interval_count: u64,
    pub last_used: Moment,
    /// Compare-and-swaps, and how many failed, both halved now and then so that the past fades.
    pub recent: (u32, u32),
    /// Uses, halved at each eviction so that a newcomer can catch up.
    heat: u64,
}

#[derive(Default)]
pub struct HotAddresses {
    addresses: HashMap<(Address, u64), HotAddress>,
    pub evicted: u64,
}

impl HotAddresses {
    pub fn add(&mut self, atomic: &Atomic, at: Moment) {
        let (responder, remote_address) = (atomic.responder.address, atomic.remote_address.0);
        if self.addresses.len() >= ADDRESS_LIMIT {
            self.evict();
        }
        let hot = self.addresses.entry((responder, remote_address)).or_insert_with(|| HotAddress {
            responder,
            remote_address,
            count: 0,
            cmp_swaps: 0,
            failed: 0,
            requesters: Vec::new(),
            latency: Distribution::default(),
            interval_count: 0,
            last_used: at,
            recent: (0, 0),
            heat: 0,
        });
        (hot.count, hot.interval_count, hot.heat, hot.last_used) =
            (hot.count + 1, hot.interval_count + 1, hot.heat + 1, at);
        if let Some(swapped) = atomic.swapped {
            (hot.cmp_swaps, hot.failed) = (hot.cmp_swaps + 1, hot.failed + u64::from(!swapped));
            let fade = u32::from(hot.recent.0 >= 4096);
            hot.recent = ((hot.recent.0 >> fade) + 1, (hot.recent.1 >> fade) + u32::from(!swapped));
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

    fn evict(&mut self) {
        let mut ranked: Vec<_> = self.addresses.iter().map(|(key, hot)| (hot.heat, *key)).collect();
        let (colder, _, _) = ranked.select_nth_unstable(ADDRESS_LIMIT / 2);
        for (_, key) in &*colder {
            self.addresses.remove(key);
        }
        self.evicted += colder.len() as u64;
        self.addresses.values_mut().for_each(|hot| hot.heat = hot.heat.div_ceil(2));
    }

    pub fn iter(&self) -> impl Iterator<Item = &HotAddress> {
        self.addresses.values()
    }

    pub fn close_interval(&mut self) {
        self.addresses.values_mut().for_each(|hot| hot.interval_count = 0);
    }

    /// Idle addresses stay for the summary, but are the first to go.
    pub fn expire(&mut self, now: Moment) {
        self.addresses
            .values_mut()
            .filter(|hot| now.age_of(hot.last_used) > IDLE_LIMIT)
            .for_each(|hot| hot.heat = 0);
    }
}
