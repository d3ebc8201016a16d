//! What a capture holds, for as long as none of it is RDMA.

use crate::model::{
    Table, TurnedAway,
    other_traffic::{Commonest, OtherTraffic},
};

/// So many frames are looked at, and so many kinds counted.
const FRAME_LIMIT: u64 = 100_000;
const KIND_LIMIT: usize = 4096;

pub struct Census {
    kinds: Table<OtherTraffic, u64>,
    frames: u64,
    pub has_found_rdma: bool,
}

impl Census {
    pub fn new() -> Self {
        Self { kinds: Table::new(TurnedAway::default(), KIND_LIMIT), frames: 0, has_found_rdma: false }
    }

    /// Takes a frame that is not RDMA.
    pub fn add(&mut self, kind: Option<OtherTraffic>) {
        if !self.has_found_rdma && self.frames < FRAME_LIMIT {
            self.frames += 1;
            if let Some(count) = kind.and_then(|kind| self.kinds.entry(&kind, 0, || 0)) {
                *count += 1;
            }
        }
    }

    pub fn commonest(&self) -> Option<Commonest> {
        let kinds = self.kinds.newest_first().take_while(|_| !self.has_found_rdma);
        let (frames, kind) = kinds.map(|index| (self.kinds[index], *self.kinds.key(index))).max()?;
        Some(Commonest { kind, frames, among: self.frames })
    }
}
