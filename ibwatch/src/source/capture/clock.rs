//! Turns a capture's time stamps into steady time.
//!
//! A pause keeps its length, and a frame that is a little out of order keeps its stamp. But stamps
//! also jump: files are joined, clocks are set, and on one interface Soft-RoCE stamps what it
//! receives with the uptime. A jump starts a new epoch, across which no latency is known, and does
//! not move steady time.
//!
//! It never looks ahead, since a stream's next frame may be long in coming.

#[cfg(test)]
mod tests;

use std::time::SystemTime;

use crate::model::{
    Clock,
    time::{MILLISECOND, SECOND},
};

/// The queues of a NIC are captured in turns, so any number of frames may be this far out of order.
const JITTER: u64 = 10 * MILLISECOND;
/// A few may be this far behind. A longer step back is a jump at once.
const LONGEST_DELAY: u64 = 250 * MILLISECOND;
/// With this many of the last 64 frames behind by more than the jitter, the clock was set back.
const STRAGGLER_LIMIT: u32 = 8;
/// A frame is compared with the earliest of this many, since some of those may be stamped too late.
const RECENT_FRAMES: usize = 16;
/// Two clocks take turns if each stamps one frame in this many.
const TURN_FRAMES: u64 = 64;
/// Until they have, the other clock must fit a stamp this many times better.
const FIRST_TURN_MARGIN: u64 = 8;
/// A longer step forward is a jump.
const LONGEST_PAUSE: u64 = 24 * 3600 * SECOND;
/// Steady time starts here, so that it is never 0.
const ORIGIN: u64 = SECOND;
/// After a century every pause is a jump, so that no sum of times overflows.
const HORIZON: u64 = 36_500 * LONGEST_PAUSE;

struct Epoch {
    clock: Clock,
    /// The steady times of the last frames that were no stragglers, as a ring.
    recent: [u64; RECENT_FRAMES],
    next_slot: usize,
    /// The steady time of its last frame, and that frame's number.
    previous: u64,
    previous_frame: u64,
    latest: u64,
    /// A bit for each of its last frames.
    stragglers: u64,
}

impl Epoch {
    fn new(number: u16, stamp: u64, now: u64) -> Self {
        Self {
            clock: Clock { offset: stamp.wrapping_sub(now), epoch: number },
            recent: [now; RECENT_FRAMES],
            next_slot: 0,
            previous: now,
            previous_frame: 0,
            latest: now,
            stragglers: 0,
        }
    }

    /// The steady time of a stamp, if this clock can have made it.
    #[inline]
    fn fit(&self, stamp: u64, now: u64) -> Option<u64> {
        let steady = stamp.wrapping_sub(self.clock.offset);
        let in_reach = self.latest - LONGEST_DELAY..=(now + LONGEST_PAUSE).min(HORIZON);
        let is_set_back = || self.is_straggler(steady) && self.stragglers.count_ones() + 1 >= STRAGGLER_LIMIT;
        (in_reach.contains(&steady) && !is_set_back()).then_some(steady)
    }

    #[inline]
    fn is_straggler(&self, steady: u64) -> bool {
        let is_behind = |other: &u64| steady + JITTER < *other;
        is_behind(&self.latest) && (is_behind(&self.previous) || self.recent.iter().all(is_behind))
    }

    #[inline]
    fn add(&mut self, steady: u64, frame: u64) {
        let is_straggler = self.is_straggler(steady);
        self.stragglers = self.stragglers << 1 | u64::from(is_straggler);
        if !is_straggler {
            self.recent[self.next_slot] = steady;
            self.next_slot = (self.next_slot + 1) % RECENT_FRAMES;
        }
        (self.previous, self.previous_frame, self.latest) = (steady, frame, self.latest.max(steady));
    }
}

pub struct CaptureClock {
    /// Before the first frame, that of the computer's own clock.
    current: Epoch,
    /// The one before, since two clocks may take turns.
    other: Option<Epoch>,
    take_turns: bool,
    newest_epoch: u16,
    now: u64,
    frames: u64,
    pub jumps: u64,
    pub untimed_frames: u64,
}

impl CaptureClock {
    pub fn new() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let current = Epoch::new(0, wall, ORIGIN);
        Self {
            current,
            other: None,
            take_turns: false,
            newest_epoch: 0,
            now: ORIGIN,
            frames: 0,
            jumps: 0,
            untimed_frames: 0,
        }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn current(&self) -> Clock {
        self.current.clock
    }

    /// For a frame that has no stamp: an epoch of its own, so that no latency begins or ends with it.
    pub fn without_time(&mut self) -> Clock {
        self.untimed_frames += 1;
        self.newest_epoch = self.newest_epoch.wrapping_add(1);
        if self.newest_epoch == self.current.clock.epoch {
            self.newest_epoch = self.newest_epoch.wrapping_add(1);
        }
        Clock { epoch: self.newest_epoch, ..self.current.clock }
    }

    /// How long the capture has lasted by steady time `now`.
    pub fn elapsed_at(now: u64) -> u64 {
        now - ORIGIN
    }

    /// The steady time of the next frame, whose epoch becomes the current one.
    #[inline(always)]
    pub fn place(&mut self, stamp: u64) -> u64 {
        self.frames += 1;
        let is_only_clock = self.frames != 1 && self.other.is_none();
        let steady = self.current.fit(stamp, self.now).filter(|_| is_only_clock);
        let steady = steady.unwrap_or_else(|| self.choose_epoch(stamp));
        self.current.add(steady, self.frames);
        self.now = self.now.max(steady);
        steady
    }

    /// Returns the stamp's steady time.
    #[cold]
    fn choose_epoch(&mut self, stamp: u64) -> u64 {
        let now = self.now;
        if self.frames == 1 {
            self.current = Epoch::new(0, stamp, now);
        }
        let by_current = self.current.fit(stamp, now);
        let by_other = self.other.as_mut().and_then(|other| Some((other.fit(stamp, now)?, other)));
        // A pause after the clock was set back can bring it to where the old one stopped.
        let by_other = by_other.filter(|(steady, other)| {
            by_current.is_none_or(|rival| {
                let margin = if self.take_turns { 1 } else { FIRST_TURN_MARGIN };
                self.frames - other.previous_frame <= TURN_FRAMES
                    && steady + JITTER >= now
                    && steady.abs_diff(now) < rival.abs_diff(now) / margin
            })
        });
        match (by_other, by_current) {
            (Some((steady, other)), _) => {
                std::mem::swap(other, &mut self.current);
                self.take_turns = true;
                steady
            }
            (None, Some(steady)) => steady,
            (None, None) => {
                (self.jumps, self.newest_epoch) = (self.jumps + 1, self.newest_epoch.wrapping_add(1));
                let epoch = Epoch::new(self.newest_epoch, stamp, now);
                self.other = Some(std::mem::replace(&mut self.current, epoch));
                self.take_turns = false;
                now
            }
        }
    }
}
