//! The rate of a counter that its card refreshes on a timer.
//!
//! Read twice as often, it stands still and then rises by double. So each rise is held against the time
//! between two refreshes, and not against that between two readings.

use crate::{model::time::MILLISECOND, units::per_second};

/// How late a refresh, or the read that follows a reading's time stamp, may be.
const JITTER: u64 = 250 * MILLISECOND;

/// Times are steady.
#[derive(Default)]
pub struct RefreshedCounter {
    /// Counts and the nanoseconds that they stand for.
    interval: (u64, u64),
    latest: (u64, u64),
    /// The refreshes up to here have been counted.
    counted_until: Option<u64>,
    /// How many readings in a row have risen, and the time that they took.
    rising: (u64, u64),
    /// It has risen more often than its timer allows, so this card has none.
    is_live: bool,
}

impl RefreshedCounter {
    /// Takes a reading at `now`, which has risen by `rise` in the `duration` since the one before.
    pub fn add(&mut self, rise: u64, duration: u64, now: u64, period: u64) {
        self.rising = if rise == 0 { (0, 0) } else { (self.rising.0 + 1, self.rising.1 + duration) };
        self.is_live |= self.rising.0.saturating_sub(1) * period > self.rising.1 + JITTER;
        let until = self.counted_until.get_or_insert(now);
        let time = if rise == 0 {
            let idle = now.saturating_sub(*until + JITTER) / period * period;
            *until += idle;
            idle
        } else {
            *until = now;
            duration.max(period)
        };
        if time != 0 {
            self.latest = (rise, time);
            self.interval = (self.interval.0.saturating_add(rise), self.interval.1 + time);
        }
    }

    /// In this interval, or if that has had no refresh, at the latest. None if the readings' own times are right.
    pub fn interval_rate(&self) -> Option<f64> {
        self.rate(if self.interval.1 == 0 { self.latest } else { self.interval })
    }

    pub fn latest_rate(&self) -> Option<f64> {
        self.rate(self.latest)
    }

    pub fn close_interval(&mut self) {
        self.interval = (0, 0);
    }

    fn rate(&self, (count, time): (u64, u64)) -> Option<f64> {
        (!self.is_live).then(|| per_second(count, time))
    }
}
