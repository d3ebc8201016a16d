//! Fetches the parser's state for the frames to come, and tells `measure` of them. It changes no result.

use ibwatch_common::{
    parser::{Arrival, Upcoming},
    wire::Role,
};

use super::Replay;
use crate::model::{CACHED_FLOWS, GROUP, Hint, Input, Sink, Slot, prefetch};

/// A group of frames that have been glanced at, and where their flows seem to be.
#[derive(Default)]
pub struct Ahead {
    frames: [Upcoming; GROUP],
    hints: [Hint; GROUP],
    /// The ones that are still to be counted.
    left: std::ops::Range<usize>,
}

impl Ahead {
    #[inline]
    pub fn next_hint(&mut self) -> Option<Hint> {
        self.hints.get(self.left.next()?).copied()
    }
}

impl Replay {
    /// `later` gives the frame that [`Self::frame`] will get after so many others, if it is known.
    #[inline]
    pub fn look_ahead<'a>(
        &mut self,
        now: u64,
        later: impl Fn(usize) -> Option<(&'a [u8], Arrival)>,
        sink: Sink<'_>,
    ) {
        if self.flows.len() > CACHED_FLOWS && self.ahead.left.is_empty() {
            self.fetch_for((0..GROUP).map_while(later), now, sink);
        }
    }

    /// Each step has a loop of its own, in which the frames wait for memory together.
    #[inline(never)]
    pub fn fetch_for<'a>(
        &mut self,
        frames: impl Iterator<Item = (&'a [u8], Arrival)>,
        now: u64,
        sink: Sink<'_>,
    ) {
        self.ahead.left = 0..0;
        for (frame, arrival) in frames.take(GROUP) {
            let upcoming = self.glance(
                frame,
                arrival,
                #[inline(always)]
                |found| Upcoming::of(frame, found),
            );
            self.ahead.frames[self.ahead.left.end] = upcoming.flatten().unwrap_or_default();
            self.ahead.left.end += 1;
        }
        let Self { flows, tables, ahead: Ahead { frames, hints, left }, .. } = self;
        let frames = &frames[left.clone()];
        for (frame, hint) in frames.iter().zip(&mut *hints) {
            *hint = flows.guess(frame.fingerprint);
        }
        let (mut slots, mut counts) = ([[0; GROUP]; 2], [0; 2]);
        for (frame, &hint) in frames.iter().zip(&*hints) {
            let shape = frame.shape();
            flows.prefetch(hint, shape);
            prefetch(frame.recent_entry(tables), 1);
            let kind = usize::from(shape.role == Role::Response);
            slots[kind][counts[kind]] = hint.index() as Slot;
            counts[kind] += usize::from(shape.first || shape.last);
        }
        sink(Input::Upcoming([0, 1].map(|kind| &slots[kind][..counts[kind]])));
        for place in frames.iter().filter_map(|frame| frame.displacement(tables, now)).flatten() {
            prefetch(place, 1);
        }
    }
}
