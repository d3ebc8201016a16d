//! A tap: the frames that one point of capture has left in one file.

use super::{rank::Rank, survey::Coverage};

#[derive(Clone)]
pub struct Tap {
    pub file: usize,
    /// Fit to be printed.
    pub name: String,
    /// None for all of the file's.
    pub interface: Option<u32>,
    /// Where one interface has the frames of several points.
    pub rank: Option<Rank>,
    /// On its own clock.
    pub coverage: Coverage,
    /// Whether other taps of its file may have another clock.
    pub has_own_clock: bool,
    pub correction: Correction,
    /// It shares frames with another tap, and they are not known for copies.
    pub is_unaligned: bool,
}

impl Tap {
    /// On the common clock.
    pub fn span(&self) -> [u64; 2] {
        [self.coverage.first, self.coverage.last].map(|stamp| self.correction.apply(stamp))
    }
}

/// What to add to a clock at some of its times, in order. In between, it changes evenly.
#[derive(Clone, Default)]
pub struct Correction(pub Vec<(u64, i64)>);

impl Correction {
    pub fn at(&self, stamp: u64) -> i64 {
        let next = self.0.partition_point(|&(time, _)| time <= stamp);
        match (next.checked_sub(1).map(|index| self.0[index]), self.0.get(next)) {
            (Some((from, before)), Some(&(until, after))) => {
                let change = (after as f64 - before as f64) * ((stamp - from) as f64 / (until - from) as f64);
                before.saturating_add(change as i64)
            }
            (Some((_, offset)), None) | (None, Some(&(_, offset))) => offset,
            (None, None) => 0,
        }
    }

    pub fn apply(&self, stamp: u64) -> u64 {
        stamp.saturating_add_signed(self.at(stamp))
    }
}
