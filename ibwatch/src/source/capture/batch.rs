//! Frames on their way from the thread that reads them.

use std::ops::Range;

use ibwatch_common::parser::Arrival;

use crate::model::points::PointUpdate;

/// What a capture says about a frame.
#[derive(Clone, Copy)]
pub struct Captured {
    /// Nanoseconds since 1970.
    pub stamp: u64,
    /// If not, it has the stamp of the frame before.
    pub is_timed: bool,
    pub interface: u32,
    pub arrival: Arrival,
    /// Merging may have failed to match it with the same frame at another point.
    pub may_be_copy: bool,
}

#[derive(Default)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) frames: Vec<(Captured, Range<u32>)>,
    pub(super) news: Vec<PointUpdate>,
    /// How many bytes of the files had been read before it.
    pub(super) offset: u64,
    /// Files that have turned out to be unreadable since the batch before.
    pub(super) unread_files: u64,
    /// What these add to the [`Extent`](crate::model::Extent).
    pub(super) cut_files: u64,
    pub(super) late_copies: u64,
}

impl Batch {
    /// Ethernet frames, which a snap length may have cut, with their stamps.
    #[cfg(test)]
    pub fn of_frames<'a>(frames: impl Iterator<Item = (u64, &'a [u8])>) -> Self {
        let arrival = Arrival { link: ibwatch_common::parser::Link::ETHERNET, place: 0, cut: true };
        frames.fold(Self::default(), |mut batch, (stamp, bytes)| {
            batch.push(Captured { stamp, is_timed: true, interface: 0, arrival, may_be_copy: false }, bytes);
            batch
        })
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    #[inline]
    pub fn frame(&self, index: usize) -> Option<(Captured, &[u8])> {
        let (captured, range) = self.frames.get(index)?;
        Some((*captured, self.bytes.get(range.start as usize..range.end as usize).unwrap_or_default()))
    }

    pub fn frames(&self) -> impl Iterator<Item = (Captured, &[u8])> {
        (0..self.len()).filter_map(|index| self.frame(index))
    }

    pub(super) fn push(&mut self, captured: Captured, bytes: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        self.frames.push((captured, start..self.bytes.len() as u32));
    }
}
