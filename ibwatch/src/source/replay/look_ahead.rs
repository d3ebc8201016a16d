//! Fetches the parser's state for the frames to come, and tells `measure` of them. It changes no result.

use ibwatch_common::{
    parser::{Arrival, Upcoming},
    wire::Role,
};

use super::Replay;
use crate::model::{CACHED_FLOWS, GROUP, Input, Sink, prefetch};

impl Replay {
    /// Call it before each frame. `later` gives the frame that comes so many after that one, if it is known.
    #[inline]
    pub fn look_ahead<'a>(
        &mut self,
        now: u64,
        later: impl Fn(usize) -> Option<(&'a [u8], Arrival)>,
        sink: Sink<'_>,
    ) {
        if self.flows.len() > CACHED_FLOWS {
            if self.expected == 0 {
                self.expected = self.fetch_for(later, now, sink);
            }
            self.expected = self.expected.saturating_sub(1);
        }
    }

    /// Returns for how many frames. Each step has a loop of its own, in which they wait for memory together.
    #[inline(never)]
    pub fn fetch_for<'a>(
        &mut self,
        later: impl Fn(usize) -> Option<(&'a [u8], Arrival)>,
        now: u64,
        sink: Sink<'_>,
    ) -> usize {
        let (mut plain, mut count, mut plain_count) = ([(Upcoming::default(), 0); GROUP], 0, 0);
        for (frame, arrival) in (0..GROUP).map_while(later) {
            let upcoming = self.glance(
                frame,
                arrival,
                #[inline(always)]
                |found| Upcoming::of(frame, found),
            );
            if let Some(upcoming) = upcoming.flatten() {
                plain[plain_count].0 = upcoming;
                plain_count += 1;
            }
            count += 1;
        }
        let (Self { flows, tables, .. }, plain) = (self, &mut plain[..plain_count]);
        for (frame, slot) in &mut *plain {
            *slot = flows.expect(frame.fingerprint);
        }
        let (mut recorded, mut counts) = ([[0; GROUP]; 2], [0; 2]);
        for &(frame, slot) in &*plain {
            let shape = frame.shape();
            flows.prefetch(slot, shape);
            prefetch(frame.recent_entry(tables), 1);
            let kind = usize::from(shape.role == Role::Response);
            recorded[kind][counts[kind]] = slot;
            counts[kind] += usize::from(shape.first || shape.last);
        }
        sink(Input::Upcoming([0, 1].map(|kind| &recorded[kind][..counts[kind]])));
        for place in plain.iter().filter_map(|(frame, _)| frame.displacement(tables, now)).flatten() {
            prefetch(place, 1);
        }
        count
    }
}
