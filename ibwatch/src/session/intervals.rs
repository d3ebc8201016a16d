//! Which spans of time a view is shown.
//!
//! A capture's time moves only with its frames, so that a stream gives the results of a file however
//! it is delivered. While a stream delivers nothing, intervals go on by the real clock, for show.

use std::ops::Range;

use super::timer::Timer;
use crate::model::Moment;

pub struct Intervals {
    timer: Timer,
    start: u64,
    /// The count of frames at `start`.
    frames: u64,
    was_empty: bool,
    /// The sources' time when a stream fell silent, and how much of that silence has been shown.
    silence: (u64, u64),
    /// A silence has been shown up to this time.
    shown_until: u64,
}

/// The end of an interval.
#[derive(Clone, Copy)]
pub enum Boundary {
    /// By the sources' time.
    Due,
    /// A stream has delivered nothing for this long.
    Silence(u64),
}

impl Intervals {
    /// Without a period, none ever falls due.
    pub fn new(start: u64, period: Option<u64>) -> Self {
        let period = period.unwrap_or(u64::MAX);
        let timer = Timer { due: start.saturating_add(period), period };
        Self { timer, start, frames: 0, was_empty: true, silence: (start, 0), shown_until: start }
    }

    pub fn due(&self) -> u64 {
        self.timer.due
    }

    pub fn boundary(&mut self, now: u64, pause: Option<&Range<u64>>, silence: u64) -> Option<Boundary> {
        if self.silence.0 != now || silence < self.silence.1 {
            self.silence = (now, 0);
        }
        if self.timer.has_expired(now, pause) {
            return Some(Boundary::Due);
        }
        (silence - self.silence.1 >= self.timer.period).then_some(Boundary::Silence(silence))
    }

    /// Starts the next interval. Returns the end and the length of this one, unless it has been shown.
    pub fn close(&mut self, boundary: Boundary, now: Moment, frames: u64) -> Option<(Moment, u64)> {
        let elapsed = now.steady - std::mem::replace(&mut self.start, now.steady);
        let is_empty = std::mem::replace(&mut self.frames, frames) == frames;
        let was_empty = std::mem::replace(&mut self.was_empty, is_empty);
        let Boundary::Silence(silence) = boundary else {
            return (!is_empty || now.steady > self.shown_until).then_some((now, elapsed));
        };
        let silence = silence - silence % self.timer.period;
        let unshown = silence - std::mem::replace(&mut self.silence.1, silence);
        self.shown_until = now.steady + silence;
        // Traffic that was flowing may well have gone on, so its rate is taken up to its last frame.
        let is_cut_short = !is_empty && !was_empty && elapsed != 0;
        Some(if is_cut_short { (now, elapsed) } else { (now.after(silence), unshown) })
    }
}
