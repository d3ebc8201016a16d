//! What a capture holds, for as long as none of it is RDMA.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::other::Other;
use crate::model::{
    Table, TurnedAway,
    other_traffic::{BulkTcp, Commonest, OtherTraffic},
};

/// So many frames are looked at, and so many kinds counted.
const FRAME_LIMIT: u64 = 100_000;
const KIND_LIMIT: usize = 4096;

/// More than a job's launch sends from one host to another.
const BULK_BYTES: u64 = 1 << 20;

pub struct Census {
    /// By sender and receiver, of as many pairs as there are kinds.
    tcp_bytes: Table<[Address; 2], u64>,
    kinds: Table<OtherTraffic, u64>,
    frames: u64,
    pub has_found_rdma: bool,
}

impl Census {
    pub fn new() -> Self {
        Self {
            tcp_bytes: Table::new(TurnedAway::default(), KIND_LIMIT),
            kinds: Table::new(TurnedAway::default(), KIND_LIMIT),
            frames: 0,
            has_found_rdma: false,
        }
    }

    /// Takes a frame that is not RDMA.
    pub fn add(&mut self, other: Option<&Other<'_>>) {
        if let Some((hosts, bytes)) = other.and_then(|other| other.tcp).filter(|_| !self.has_found_rdma)
            && let Some(sum) = self.tcp_bytes.entry(&hosts, 0, || 0)
        {
            *sum += u64::from(bytes);
        }
        if !self.has_found_rdma && self.frames < FRAME_LIMIT {
            self.frames += 1;
            if let Some(count) = other.and_then(|other| self.kinds.entry(&other.kind, 0, || 0)) {
                *count += 1;
            }
        }
    }

    pub fn bulk_tcp(&self) -> Option<BulkTcp> {
        let all = self.tcp_bytes.newest_first().take_while(|_| !self.has_found_rdma);
        let paths = all.map(|index| (self.tcp_bytes[index], *self.tcp_bytes.key(index)));
        let bulk: Vec<_> =
            paths.filter(|&(bytes, [sender, receiver])| bytes >= BULK_BYTES && sender != receiver).collect();
        Some(BulkTcp {
            example: bulk.iter().max()?.1,
            bytes: bulk.iter().map(|(bytes, _)| bytes).sum(),
            senders: bulk.iter().map(|(_, [sender, _])| sender).collect::<BTreeSet<_>>().len(),
        })
    }

    pub fn commonest(&self) -> Option<Commonest> {
        let kinds = self.kinds.newest_first().take_while(|_| !self.has_found_rdma);
        let (frames, kind) = kinds.map(|index| (self.kinds[index], *self.kinds.key(index))).max()?;
        Some(Commonest { kind, frames, among: self.frames })
    }
}
