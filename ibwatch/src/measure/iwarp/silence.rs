//! A stream whose sender only resends while nothing comes back. TCP's segments make no records, so
//! this goes by each tick's counts.

use ibwatch_common::layout::{Counter, Counters};

use crate::{
    measure::flows::{Heard, Retries},
    model::{Moment, Span},
};

#[derive(Default)]
pub struct Silence {
    /// Since the last tick.
    packets: u64,
    resent: u64,
    seen: Option<Span>,
    last_frame: Option<Moment>,
    retries: Option<Box<Retries>>,
}

impl Silence {
    pub fn count(&mut self, counters: &Counters, seen: Span) {
        self.packets += counters[Counter::PACKETS];
        self.resent += counters[Counter::RETRANSMITTED];
        Span::extend(&mut self.seen, Some(seen));
        self.last_frame = Some(seen.last);
    }

    /// When the flow last had a frame, and whether that was in this tick.
    pub fn activity(&self) -> (Option<Moment>, bool) {
        (self.last_frame, self.packets != 0)
    }

    pub fn retries(&self) -> Option<Retries> {
        self.retries.as_deref().copied()
    }

    /// Ends a tick, given the activity of the other direction.
    pub fn tick(&mut self, (last_answer, is_answering): (Option<Moment>, bool)) {
        let (packets, resent) = (std::mem::take(&mut self.packets), std::mem::take(&mut self.resent));
        // After a timeout TCP sends nothing new until it is answered.
        let has_moved_on = packets > resent && self.retries.is_some();
        if is_answering || has_moved_on {
            self.retries = None;
        }
        // In the tick of the last answer, only the first two timeouts can have come after it.
        let resent = if is_answering { resent.min(2) } else { resent };
        if let (Some(seen), Some(last_answer)) = (self.seen.take(), last_answer)
            && resent != 0
            && !has_moved_on
            && seen.last.steady > last_answer.steady
        {
            let retries = self.retries.get_or_insert_with(|| {
                let heard = Heard::Answer(last_answer);
                let seen = if is_answering { Span::at(last_answer) } else { seen };
                Box::new(Retries {
                    span: seen,
                    heard,
                    backs_off: true,
                    payload: Some(0),
                    ..Retries::default()
                })
            });
            retries.span.last = seen.last;
            // The waits double, so the latest is about half of them all.
            retries.timeout = seen.last.age_of(last_answer) / 2;
            retries.resends = retries.resends.saturating_add(resent.try_into().unwrap_or(u32::MAX));
        }
    }
}
