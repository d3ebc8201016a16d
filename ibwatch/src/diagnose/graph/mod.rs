//! What the digests have told of each host, and of each path between two.

mod host;
mod path;
mod recent;

use std::collections::BTreeSet;

pub use host::Host;
use ibwatch_common::wire::Address;
pub use path::{Path, Tally};
use recent::Recent;

use crate::model::{
    Limit, Table, Timestamp,
    fabric::{Digest, HOST_LIMIT, HostFigures, HostState, PAIR_LIMIT},
    time::IDLE_LIMIT,
};

pub struct Graph {
    hosts: Table<Address, Host>,
    /// By source and destination. Both hosts of a path are in `hosts`.
    paths: Table<[Address; 2], Path>,
    /// Of all paths.
    pub recent: Recent<Tally>,
    pub last_pause: Option<Timestamp>,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            hosts: Table::new(Limit::FabricHosts, HOST_LIMIT),
            paths: Table::new(Limit::FabricPaths, 2 * PAIR_LIMIT),
            recent: Recent::default(),
            last_pause: None,
        }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 2] {
        [self.hosts.turned_away(), self.paths.turned_away()]
    }

    pub fn host(&self, address: Address) -> Option<&Host> {
        self.hosts.get(&address)
    }

    pub fn path(&self, source: Address, destination: Address) -> Option<&Path> {
        self.paths.get(&[source, destination])
    }

    /// In order.
    pub fn peers(&self, address: Address) -> impl Iterator<Item = Address> {
        self.host(address).into_iter().flat_map(|host| host.peers.iter().copied())
    }

    /// The directions between two hosts that have had traffic.
    pub fn between(&self, one: Address, other: Address) -> impl Iterator<Item = &Path> {
        self.path(one, other).into_iter().chain(self.path(other, one))
    }

    /// The peers with which a host has had more than a few requests, the last of them after `since`.
    pub fn partners(&self, address: Address, since: Timestamp) -> impl Iterator<Item = Address> {
        let is_busy = move |path: &Path| path.is_regular() && path.last_active >= Some(since);
        self.peers(address).filter(move |&peer| self.between(address, peer).any(is_busy))
    }

    /// Returns the hosts whose paths have changed.
    pub fn add(&mut self, digest: &Digest) -> BTreeSet<Address> {
        let (now, mut changed) = (digest.time, BTreeSet::new());
        self.make_room(now);
        for news in digest.paths.iter().filter(|news| news.source != news.destination) {
            let key @ [source, destination] = [news.source, news.destination];
            if !key.iter().all(|address| self.hosts.entry(address, now.0, Host::default).is_some()) {
                continue;
            }
            let Some(path) = self.paths.entry(&key, now.0, Path::default) else { continue };
            self.recent.add(now, path.add(news, now));
            for (address, peer) in [(source, destination), (destination, source)] {
                if let Some(host) = self.hosts.get_mut(&address) {
                    host.add_path(peer, address == source, news, path, now);
                }
            }
            changed.extend(key);
        }
        for news in &digest.hosts {
            if let Some(host) = self.hosts.get_mut(&news.address) {
                host.add_timing(news, now);
            }
        }
        for fact in &digest.facts {
            if let Some(host) = self.hosts.entry(&fact.address, now.0, Host::default) {
                host.fact = Some(*fact).filter(|fact| fact.state != HostState::Continued);
            }
        }
        self.last_pause = if digest.pauses.is_empty() { self.last_pause } else { Some(now) };
        changed
    }

    /// What is idle stays for the summary until its room is needed.
    fn make_room(&mut self, now: Timestamp) {
        if !self.hosts.is_full() && !self.paths.is_full() {
            return;
        }
        for ([source, destination], _) in self.paths.expire(now.0, IDLE_LIMIT) {
            if self.path(destination, source).is_none() {
                for (address, peer) in [(source, destination), (destination, source)] {
                    self.hosts.get_mut(&address).map(|host| host.peers.remove(&peer));
                }
            }
        }
        self.hosts.expire_if(now.0, |host, idle| idle >= IDLE_LIMIT && host.peers.is_empty());
    }

    pub fn figures(&self) -> Vec<HostFigures> {
        self.hosts.newest_first().map(|index| self.hosts[index].figures(*self.hosts.key(index))).collect()
    }
}
