//! Sums over the recent past.

use std::{collections::VecDeque, ops::AddAssign};

use crate::{diagnose::thresholds::LAPSE, model::Instant};

/// The sum of the last one to two minutes. All such sums cover the same time.
#[derive(Default)]
pub struct Recent<T> {
    minute: u64,
    sums: [T; 2],
}

impl<T: Copy + Default + AddAssign> Recent<T> {
    fn sums_at(&self, now: Instant) -> [T; 2] {
        match (now.nanos() / LAPSE.nanos()).wrapping_sub(self.minute) {
            0 => self.sums,
            1 => [T::default(), self.sums[0]],
            _ => Default::default(),
        }
    }

    pub fn add(&mut self, now: Instant, value: T) {
        let minute = now.nanos() / LAPSE.nanos();
        if minute != self.minute {
            (self.sums, self.minute) = (self.sums_at(now), minute);
        }
        self.sums[0] += value;
    }

    pub fn sum(&self, now: Instant) -> T {
        let [mut sum, earlier] = self.sums_at(now);
        sum += earlier;
        sum
    }
}

/// The fewest of the latest ticks that make enough samples, and at least two.
pub struct Latest<T>(VecDeque<(Instant, u64, T)>);

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Copy> Latest<T> {
    /// Returns what has dropped out last. There are never more ticks than `enough`.
    pub fn add(&mut self, now: Instant, samples: u64, value: T, enough: u64) -> Option<T> {
        // Three are enough where each tick has many samples, and doubling would waste room on every path.
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact((enough as usize + 1).saturating_sub(self.0.len()).min(3));
        }
        self.0.push_back((now, samples.clamp(1, enough), value));
        let mut dropped = None;
        while self.0.len() > 2 && self.0.iter().skip(1).map(|tick| tick.1).sum::<u64>() >= enough {
            dropped = self.0.pop_front().map(|(_, _, value)| value);
        }
        dropped
    }

    pub fn has(&self, enough: u64) -> bool {
        self.0.len() >= 2 && self.0.iter().map(|tick| tick.1).sum::<u64>() >= enough
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(_, _, value)| value)
    }

    /// The first tick and the last.
    pub fn span(&self) -> Option<[Instant; 2]> {
        Some([self.0.front()?.0, self.0.back()?.0])
    }
}
