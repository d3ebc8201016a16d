//! Splits a series of requests into bursts, at the long gaps in which a job computes.

/// Gaps are ranked by octave, from 262 µs to 34 s.
const SHORTEST_OCTAVE: u32 = 18;
const OCTAVES: usize = 18;
/// Gaps of one length part the steps if this many follow each other, and take a third of the time.
const STREAK: u8 = 3;

#[derive(Default)]
pub struct Bursts {
    latest: Option<u64>,
    /// For each octave, when the last gap at least that long ended, and how many such came in a row.
    ended: [u64; OCTAVES],
    streaks: [u8; OCTAVES],
    /// The gap between two steps, once it is known.
    usual_gap: Option<u64>,
    /// When the latest burst began.
    began: u64,
}

impl Bursts {
    /// Returns whether the request begins a burst.
    #[inline]
    pub fn add(&mut self, at: u64) -> bool {
        let Some(previous) = self.latest.replace(at) else {
            self.ended = [at; OCTAVES];
            return false;
        };
        let gap = at.saturating_sub(previous);
        if gap >> SHORTEST_OCTAVE != 0 {
            self.learn(previous, gap);
        }
        let begins = self.usual_gap.is_some_and(|usual| gap >= usual / 2);
        self.began = if begins { at } else { self.began };
        begins
    }

    /// Takes the longest kind of gap that recurs, so that neither a checkpoint nor a gap within a step counts.
    #[inline(never)]
    fn learn(&mut self, start: u64, gap: u64) {
        let length = |octave: usize| 1_u64 << (SHORTEST_OCTAVE + octave as u32);
        for octave in (0..OCTAVES).take_while(|&octave| length(octave) <= gap) {
            let busy = start.saturating_sub(std::mem::replace(&mut self.ended[octave], start + gap));
            let recurs = busy <= 2 * gap.min(2 * length(octave));
            self.streaks[octave] = if recurs { self.streaks[octave].saturating_add(1) } else { 0 };
        }
        let is_current = |&octave: &usize| {
            self.streaks[octave] >= STREAK && start.saturating_sub(self.ended[octave]) <= 4 * length(octave)
        };
        if let Some(length) = (0..OCTAVES).rev().find(is_current).map(length).filter(|&length| length <= gap)
        {
            // A shorter gap takes over only once the usual one has stayed away.
            let absence = start.saturating_sub(self.began);
            if self.usual_gap.is_none_or(|usual| gap >= usual / 2 || absence > usual) {
                self.usual_gap = Some(gap.min(2 * length - 1));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::{MILLISECOND, SECOND};

    /// How many bursts begin in each step, which is a long gap and then ten short ones.
    fn bursts_per_step(long_gaps: &[u64]) -> Vec<usize> {
        let (mut bursts, mut now) = (Bursts::default(), 0);
        let step = |&long: &u64| {
            let gaps = [long].into_iter().chain([2 * MILLISECOND; 10]);
            gaps.filter(|gap| {
                now += gap;
                bursts.add(now)
            })
            .count()
        };
        long_gaps.iter().map(step).collect()
    }

    #[test]
    fn a_step_is_one_burst_whatever_pause_came_before() {
        let mut gaps = [50 * MILLISECOND; 30];
        (gaps[1], gaps[15], gaps[20]) = (20 * SECOND, 60 * SECOND, 200 * MILLISECOND);
        assert_eq!(bursts_per_step(&gaps)[5..], [1; 25]);
    }

    #[test]
    fn it_follows_a_job_that_speeds_up() {
        for slow in [220 * MILLISECOND, SECOND] {
            let gaps = [[slow; 5].as_slice(), &[100 * MILLISECOND; 50]].concat();
            assert_eq!(bursts_per_step(&gaps)[40..], [1; 15], "{slow}");
        }
    }
}
