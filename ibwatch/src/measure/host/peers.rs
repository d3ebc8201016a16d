//! The packets of this host's QPs, added up for each peer.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::meter::{Advance, Cover, Meter, Paces};
use crate::model::{
    Limit, Limits, Moment, Table,
    host::{PeerActivity, QueuePair, QueueTotals},
};

/// The one that has been idle longest gives way.
const PEER_LIMIT: usize = 16_384;

/// The device, this host's address and the peer's.
pub type Key = (String, Option<Address>, Address);

struct Peer {
    key: Key,
    /// Counts up, so that rows keep their order.
    serial: u64,
    meter: Meter,
    /// The steady time of the latest update of it.
    updated: u64,
    last_received: Option<u64>,
}

pub struct Peers {
    peers: Table<Key, Peer>,
    serial: u64,
}

impl Peers {
    pub fn new(limits: &Limits) -> Self {
        Self { peers: Table::new(limits.of(Limit::HostPeers), PEER_LIMIT), serial: 0 }
    }

    /// `address` is the QP's own.
    pub fn add(&mut self, qp: &QueuePair, address: Option<Address>, advance: Advance, at: Moment) {
        let Some(key) = qp.peer.address.map(|peer| (qp.device.clone(), address, peer)) else { return };
        let mut peer = self.peers.remove(&key).unwrap_or_else(|| {
            self.serial += 1;
            Peer {
                key: key.clone(),
                serial: self.serial,
                meter: Meter::default(),
                updated: 0,
                last_received: None,
            }
        });
        peer.meter.add(advance, at);
        peer.updated = at.steady;
        if advance.packets[1] != 0 {
            peer.last_received = Some(at.steady);
        }
        self.peers.insert(key, peer, at.steady);
    }

    pub fn add_queues(&mut self, key: &Key, totals: QueueTotals) {
        self.peers.get_mut(key).into_iter().for_each(|peer| peer.meter.add_queues(totals));
    }

    /// The steady time at which one of the two addresses, being this host's, last had a packet from the other.
    pub fn last_received(&self, device: &str, [one, other]: [Address; 2]) -> Option<u64> {
        let of = |(own, peer)| self.peers.get(&(device.to_owned(), Some(own), peer))?.last_received;
        [(one, other), (other, one)].into_iter().filter_map(of).max()
    }

    pub fn close_interval(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.meter.close_interval());
    }

    pub fn rows(&self, counts: &HashMap<Key, u64>, paces: &Paces, cover: Cover) -> Vec<PeerActivity> {
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_by_key(|peer| peer.serial);
        let row = |Peer { key: key @ (device, address, peer), meter, updated, .. }: &Peer| {
            let open_queue_pairs = counts.get(key).copied().unwrap_or(0);
            (open_queue_pairs != 0 || cover.reaches_back_to(*updated)).then(|| PeerActivity {
                device: device.clone(),
                address: *address,
                peer: *peer,
                open_queue_pairs,
                activity: meter.activity(paces.of(device), cover),
            })
        };
        peers.into_iter().filter_map(row).collect()
    }
}
