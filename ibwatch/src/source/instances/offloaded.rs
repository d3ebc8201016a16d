//! What a host knows without frames, in the terms of the rules across hosts.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::{HashMap, HashSet, quality::FixedState};
use ibwatch_common::wire::Address;

use crate::model::{
    Timestamp,
    fabric::{Digest, HostFact, HostState, PathDigest},
    host::{Owner, OwnerChange, OwnerChangeKind, PeerActivity},
    log::SourceReport,
};

/// How many pairs of an own address and a peer are followed, and how many ranks.
const PEER_LIMIT: usize = 1 << 16;
const RANK_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Peers {
    /// Packets sent and received, as the last line gave them. The device goes by the hash of its name.
    counts: HashMap<(u64, Address, Address), [u64; 2]>,
    /// The directions of which the same log has frames, as on Soft-RoCE. Those tell more.
    on_the_wire: HashSet<(Address, Address)>,
}

impl Peers {
    pub fn note_frames(&mut self, digest: &Digest) {
        if self.on_the_wire.len() < PEER_LIMIT {
            self.on_the_wire.extend(digest.paths.iter().map(|path| (path.source, path.destination)));
        }
    }

    /// What has moved since the last line.
    pub fn digest(&mut self, time: Timestamp, peers: Vec<PeerActivity>) -> Digest {
        let mut paths = BTreeMap::new();
        for PeerActivity { device, address, peer, activity, .. } in peers {
            let Some(own) = address else { continue };
            let key = (FixedState::default().hash_one(device), own, peer);
            if self.counts.len() >= PEER_LIMIT && !self.counts.contains_key(&key) {
                continue;
            }
            let counts = [activity.sent_packets, activity.received_packets].map(Option::unwrap_or_default);
            let before = self.counts.insert(key, counts).unwrap_or_default();
            let directions = [(own, peer, activity.last_sent), (peer, own, activity.last_received)];
            for (((source, destination, last_packet), count), before) in
                directions.into_iter().zip(counts).zip(before)
            {
                // A count that has gone down has begun again.
                let packets = count.checked_sub(before).unwrap_or(count);
                // Between two addresses of this host, the sender's count stands for both.
                if packets != 0 && (source == own || !paths.contains_key(&(source, destination))) {
                    let path =
                        PathDigest { source, destination, packets, last_packet, ..PathDigest::default() };
                    paths.insert((source, destination), path);
                }
            }
        }
        paths.retain(|direction, _| !self.on_the_wire.contains(direction));
        Digest { time, paths: paths.into_values().collect(), ..Digest::default() }
    }
}

pub fn facts(time: Timestamp, change: &OwnerChange) -> Digest {
    let state = match change.change {
        OwnerChangeKind::Stopped => HostState::Stopped,
        OwnerChangeKind::Continued => HostState::Continued,
        OwnerChangeKind::Killed if !change.was_cancelled() => HostState::Killed,
        OwnerChangeKind::Killed | OwnerChangeKind::Exited => HostState::Exited,
    };
    let facts = change.addresses.iter().map(|&address| HostFact { address, time, state }).collect();
    Digest { time, facts, ..Digest::default() }
}

/// The report keeps the ranks of the job that was seen last.
pub fn add_rank(report: &mut SourceReport, owner: &Owner) {
    let Some(rank) = owner.placement.rank else { return };
    if report.job != owner.placement.job {
        report.job.clone_from(&owner.placement.job);
        report.ranks.clear();
    }
    if report.ranks.len() < RANK_LIMIT {
        report.ranks.insert(rank);
    }
}
