//! The frames of all taps, in the order of the common clock.

use std::{cmp::Reverse, collections::BinaryHeap};

use indicatif::ProgressBar;

use super::{rank::Sightings, sighting::Recognizer, tap::Tap};
use crate::{
    source::capture::{
        batch::{Batch, Captured},
        file::CaptureFile,
        frames::Frames,
    },
    units::count,
};

/// Where a tap's file has been read to.
struct Cursor {
    frames: Frames,
    batch: Batch,
    next: usize,
    sightings: Option<Sightings>,
}

impl Cursor {
    /// Moves to the tap's next frame, and returns its stamp.
    fn seek(&mut self, tap: &Tap, recognizer: &mut Recognizer) -> Result<Option<u64>, String> {
        loop {
            let Some((captured, bytes)) = self.batch.frame(self.next) else {
                let Some(batch) = self.frames.next_batch()? else { return Ok(None) };
                (self.batch, self.next) = (batch, 0);
                continue;
            };
            let is_own = tap.interface.is_none_or(|interface| interface == captured.interface)
                && self.sightings.as_mut().is_none_or(|sightings| {
                    match recognizer.sighting(bytes, captured.arrival) {
                        Some(frame) => sightings.is_own(frame.fingerprint, frame.is_response, captured.stamp),
                        None => tap.rank.is_some_and(|rank| rank.own == 0),
                    }
                });
            if is_own {
                return Ok(Some(captured.stamp));
            }
            self.next += 1;
        }
    }

    /// Returns whether the file is cut.
    fn close(&self, file: &CaptureFile) -> bool {
        let is_cut = self.frames.warn_of_omissions(&file.name);
        if let Some(Sightings { forgotten: forgotten @ 1.., .. }) = self.sightings {
            log::warn!(
                "the copies of {} of {} come too late to be told from resends; give --read the files that were merged",
                count(forgotten, "frame"),
                file.name
            );
        }
        is_cut
    }
}

/// Calls `take` with each tap's index and frames, until it returns false. A file is open only while it is due.
/// Returns how many files were cut.
pub fn interleave(
    taps: &[Tap],
    files: &[CaptureFile],
    progress: &ProgressBar,
    mut take: impl FnMut(usize, Captured, &[u8]) -> bool,
) -> u64 {
    let spans: Vec<_> = taps.iter().map(Tap::span).collect();
    // Of frames with one stamp, those of the tap that ends sooner come first.
    let mut due: BinaryHeap<_> =
        spans.iter().zip(0..).map(|(&[first, last], tap)| Reverse((first, last, tap))).collect();
    let mut cursors: Vec<Option<Cursor>> = taps.iter().map(|_| None).collect();
    let (mut recognizer, hidden) = (Recognizer::new(), ProgressBar::hidden());
    let mut cut_files = 0;
    while let Some(Reverse((_, _, index))) = due.pop() {
        let (tap, slot, [first, last]): (&Tap, _, _) = (&taps[index], &mut cursors[index], spans[index]);
        let file = &files[tap.file];
        let speaks_for_the_file = index.checked_sub(1).is_none_or(|before| taps[before].file != tap.file);
        if let Some(cursor) = slot.as_mut() {
            let may_be_copy =
                tap.is_unaligned || cursor.sightings.as_ref().is_some_and(|seen| seen.forgotten != 0);
            if let Some((captured, bytes)) = cursor.batch.frame(cursor.next)
                && !take(
                    index,
                    Captured { stamp: tap.correction.apply(captured.stamp), may_be_copy, ..captured },
                    bytes,
                )
            {
                break;
            }
            cursor.next += 1;
        }
        let mut advance = || {
            let cursor = match slot {
                Some(cursor) => cursor,
                None => slot.insert(Cursor {
                    frames: file.frames(if speaks_for_the_file { progress } else { &hidden })?,
                    batch: Batch::default(),
                    next: 0,
                    sightings: tap.rank.map(Sightings::new),
                }),
            };
            cursor.seek(tap, &mut recognizer)
        };
        match advance() {
            Ok(Some(stamp)) => due.push(Reverse((tap.correction.apply(stamp).max(first), last, index))),
            ending => match (ending, slot.take()) {
                (Err(cause), _) if speaks_for_the_file => {
                    log::warn!("cannot read all of {}: {cause}", file.name);
                }
                (_, Some(cursor)) if speaks_for_the_file => cut_files += u64::from(cursor.close(file)),
                _ => {}
            },
        }
    }
    cut_files
}
