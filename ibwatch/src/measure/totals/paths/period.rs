//! Finds a job's step on one path: the number of messages after which the gaps between them repeat.

use std::collections::VecDeque;

/// A step may have a third of this many messages on one path.
const KEPT: usize = 1024;
/// A pattern counts once it has been seen this often.
const REPEATS: usize = 3;
/// Bounds the work of one search.
const CANDIDATE_LIMIT: usize = 64;
/// Gaps repeat if they differ from those of the step before by at most this share of their sum. That allows for
/// computing times that vary by a third; gaps drawn at random differ by a half.
const MISMATCH: f64 = 0.2;

#[derive(Default)]
pub struct Period {
    /// Before each of the latest messages, in microseconds.
    gaps: VecDeque<u32>,
    /// The messages of a step.
    length: Option<usize>,
    /// Since the last search.
    fresh: usize,
}

impl Period {
    #[inline]
    pub fn add(&mut self, gap_ns: u64) {
        if self.gaps.len() == KEPT {
            self.gaps.pop_front();
        }
        self.gaps.push_back(u32::try_from(gap_ns / 1000).unwrap_or(u32::MAX));
        self.fresh += 1;
    }

    pub fn messages(&self) -> Option<usize> {
        self.length
    }

    /// How long ago the latest message's counterpart in the step before came, and how soon the next one followed that.
    pub fn latest_step(&mut self) -> Option<[u64; 2]> {
        if self.fresh * 8 >= self.gaps.len() {
            (self.length, self.fresh) = (search(self.gaps.make_contiguous()), 0);
        }
        let step = self.gaps.range(self.gaps.len().checked_sub(self.length?)?..);
        let mut gaps = step.map(|&gap| 1000 * u64::from(gap)).peekable();
        let next = *gaps.peek()?;
        Some([gaps.sum(), next])
    }
}

fn search(gaps: &[u32]) -> Option<usize> {
    // A gap that does not recur is a pause, such as a checkpoint, and must not outweigh the steps.
    let rank = gaps.len().checked_sub(REPEATS)?;
    let longest = *gaps.to_vec().select_nth_unstable(rank).1;
    let gaps: Vec<_> = gaps.iter().map(|&gap| gap.min(longest)).collect();

    // A step leads from a long gap back to another.
    let most = gaps.len() / REPEATS;
    let anchor = (gaps.len() - most..gaps.len()).max_by_key(|&index| gaps[index])?;
    let lengths = (1..=most).filter(|length| gaps[anchor - length] >= gaps[anchor] / 2).take(CANDIDATE_LIMIT);
    let candidates: Vec<_> = lengths.map(|length| (length, mismatch(&gaps, length))).collect();
    let best = candidates.iter().map(|&(_, mismatch)| mismatch).min_by(f64::total_cmp)?;
    // Every multiple of a step fits about as well as the step.
    let fits = |&(_, mismatch): &(usize, f64)| mismatch <= (1.5 * best + 0.01).min(MISMATCH);
    candidates.into_iter().find(fits).map(|(length, _)| length)
}

fn mismatch(gaps: &[u32], length: usize) -> f64 {
    let (difference, sum) =
        gaps.iter().zip(&gaps[length..]).fold((0, 1), |(difference, sum), (&one, &other)| {
            (difference + u64::from(one.abs_diff(other)), sum + u64::from(one) + u64::from(other))
        });
    difference as f64 / sum as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;
    /// Three buckets of four messages each.
    const STEP: [u64; 12] = [500, 2, 2, 2, 200, 2, 2, 2, 200, 2, 2, 2];

    fn latest_step(gaps: impl IntoIterator<Item = u64>) -> Option<[u64; 2]> {
        let mut period = Period::default();
        gaps.into_iter().for_each(|gap| period.add(gap * MILLISECOND));
        period.latest_step().map(|step| step.map(|time| time / MILLISECOND))
    }

    #[test]
    fn a_step_is_neither_a_burst_nor_several_steps() {
        assert_eq!(latest_step(STEP.repeat(20)), Some([918, 500]));
        assert_eq!(latest_step(STEP.repeat(20).into_iter().chain([500, 2, 2, 2])), Some([918, 200]));
    }

    #[test]
    fn a_checkpoint_does_not_hide_the_step() {
        let mut gaps = STEP.repeat(8);
        gaps[36] = 40_000;
        assert_eq!(latest_step(gaps), Some([918, 500]));
    }

    #[test]
    fn requests_at_random_times_have_no_step() {
        let draws = std::iter::successors(Some(16_807_u64), |draw| Some(draw * 48_271 % 0x7fff_ffff));
        let gaps = draws.map(|draw| (-100.0 * (draw as f64 / f64::from(i32::MAX)).ln()) as u64);
        assert_eq!(latest_step(gaps.take(300)), None);
    }
}
