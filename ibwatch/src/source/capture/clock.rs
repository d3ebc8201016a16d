//! Turns a capture's time stamps into steady time.
//!
//! Stamps jump: files are merged, clocks are set, and on one interface Soft-RoCE stamps what it
//! receives with the uptime. A jump starts a new epoch, across which no latency is known, and moves
//! steady time too little for anything to expire.

use std::time::{Duration, SystemTime};

use crate::model::{
    Clock,
    time::{MILLISECOND, SECOND},
};

/// Frames from several CPUs are written a little out of order.
const JITTER: u64 = MILLISECOND / 10;
/// A step back of more than this is worth telling the user of.
const NOTABLE_STEP: u64 = 10 * MILLISECOND;
/// A longer pause cannot be told from a jump, and no requester waits so long without resending.
const LONGEST_PAUSE: u64 = 20 * SECOND;
/// A longer one is certainly a jump.
const LONGEST_IDLE: u64 = 24 * 3600 * SECOND;
/// Steady time starts here, so that it is never 0.
const ORIGIN: u64 = SECOND;

#[derive(Clone, Copy)]
struct Epoch {
    clock: Clock,
    latest_stamp: u64,
}

pub struct CaptureClock {
    /// The current one, and the one before, since two clocks may take turns.
    epochs: [Option<Epoch>; 2],
    newest_epoch: u16,
    now: u64,
    /// The parts of long pauses that steady time has left out.
    skipped: u64,
    pub jumps: u64,
}

impl CaptureClock {
    pub fn new() -> Self {
        Self { epochs: [None; 2], newest_epoch: 0, now: ORIGIN, skipped: 0, jumps: 0 }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// Before the first frame, that is the computer's own.
    pub fn current(&self) -> Clock {
        self.epochs[0].map_or_else(
            || {
                let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
                Clock { offset: wall.wrapping_sub(self.now), epoch: 0 }
            },
            |epoch| epoch.clock,
        )
    }

    /// How long the capture has lasted by steady time `now`.
    pub fn elapsed_at(&self, now: u64) -> u64 {
        (now - ORIGIN).saturating_add(self.skipped)
    }

    /// Lets time pass without a frame, and returns the steady time.
    pub fn wait(&mut self, time: Duration) -> u64 {
        self.now += time.as_nanos() as u64;
        self.now
    }

    /// The steady time of the next frame, whose epoch becomes the current one.
    pub fn place(&mut self, stamp: u64) -> u64 {
        let misfit = |epoch: Option<Epoch>| {
            let steady = stamp.wrapping_sub(epoch?.clock.offset);
            (stamp.saturating_add(JITTER) >= epoch?.latest_stamp && steady <= self.now + LONGEST_PAUSE)
                .then(|| steady.abs_diff(self.now))
        };
        let mut epoch = match (self.epochs, self.epochs.map(misfit)) {
            ([Some(current), _], [Some(off), other]) if other.is_none_or(|other| off <= other) => current,
            ([current, Some(previous)], [_, Some(_)]) => {
                self.epochs[1] = current;
                previous
            }
            ([current, _], _) => {
                self.epochs[1] = current;
                self.jump(current, stamp)
            }
        };
        epoch.latest_stamp = epoch.latest_stamp.max(stamp);
        self.epochs[0] = Some(epoch);
        let steady = stamp.wrapping_sub(epoch.clock.offset);
        self.now = self.now.max(steady);
        steady
    }

    fn jump(&mut self, from: Option<Epoch>, stamp: u64) -> Epoch {
        if let Some(from) = from {
            let pause = stamp.saturating_sub(self.now.wrapping_add(from.clock.offset));
            if (1..=LONGEST_IDLE).contains(&pause) {
                self.now += pause.min(LONGEST_PAUSE);
                self.skipped = self.skipped.saturating_add(pause.saturating_sub(LONGEST_PAUSE));
            } else {
                self.jumps += u64::from(from.latest_stamp.abs_diff(stamp) > NOTABLE_STEP);
            }
            self.newest_epoch = self.newest_epoch.wrapping_add(1);
        }
        Epoch {
            clock: Clock { offset: stamp.wrapping_sub(self.now), epoch: self.newest_epoch },
            latest_stamp: stamp,
        }
    }
}
