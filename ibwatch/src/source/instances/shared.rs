//! What the readings of all sources share: the spool, and the numbers of the segments.

use std::{
    io,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    segment::Segment,
    spool::{Record, Spool},
};
use crate::model::tick::{Place, RunId};

/// Each restart of an instance, and each gap in a log, begins a segment.
pub const SEGMENT_LIMIT: u64 = 65_536;

pub struct Shared {
    /// Or why it has failed.
    pub spool: Mutex<io::Result<Spool>>,
    segments: AtomicU64,
}

impl Shared {
    pub fn new() -> Self {
        Self { spool: Mutex::new(Ok(Spool::new())), segments: AtomicU64::new(0) }
    }

    /// None if there are too many.
    pub fn new_segment(&self, run: RunId, first: Place) -> Option<Segment> {
        let id = Some(self.segments.fetch_add(1, Relaxed)).filter(|&id| id < SEGMENT_LIMIT)?;
        Some(Segment { id, run, first, last: first, ..Segment::default() })
    }

    pub fn keep(&self, segment: &Segment, place: Place, text: Vec<u8>) {
        let record =
            Record { key: [place.steady_ns.nanos(), segment.id, place.number, place.part.into()], text };
        let mut spool = self.spool.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(error) = spool.as_mut().ok().and_then(|spool| spool.push(&record).err()) {
            *spool = Err(error);
        }
    }
}
