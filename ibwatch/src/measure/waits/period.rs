//! Finds a job's step on one path: the number of messages after which the long gaps between them repeat.

use std::collections::VecDeque;

use crate::model::{tick::LatestStep, time::MILLISECOND};

/// Of all gaps, and of the long ones. A step may have a third as many long gaps on one path.
pub const KEPT: usize = 1024;
/// A shorter gap is one within a collective. So is one that the times are too coarse to show.
const LONG_GAP: u64 = MILLISECOND;
pub const RESOLUTIONS_PER_LONG_GAP: u64 = 3;
/// A pattern counts once it has been seen this often.
const REPEATS: usize = 3;
/// Bounds the work of one search.
const CANDIDATE_LIMIT: usize = 64;
/// Gaps repeat if they differ from those of the step before by at most this share of their sum. That allows for
/// computing times that vary by a third; gaps drawn at random differ by a half.
const MISMATCH: f64 = 0.2;

/// Times are in microseconds. They wrap, and so do the numbers of messages.
#[derive(Clone, Copy)]
struct LongGap {
    before_message: u32,
    length: u32,
    ended: u32,
}

#[derive(Default)]
pub struct Period {
    /// Before each of the latest messages.
    gaps: VecDeque<u32>,
    long: VecDeque<LongGap>,
    /// The first message for which `long` is complete, and the one to come.
    start: u32,
    end: u32,
    now: u32,
    /// The messages of a step.
    length: Option<u32>,
    /// Long gaps since the last search.
    fresh: usize,
}

impl Period {
    /// Takes `count` messages that came together. At most `kept` gaps stay.
    #[inline]
    pub fn add(&mut self, gap_ns: u64, count: u32, resolution_ns: u64, kept: usize) {
        let length = u32::try_from(gap_ns / 1000).unwrap_or(u32::MAX);
        self.now = self.now.wrapping_add(length);
        if gap_ns >= LONG_GAP.max(RESOLUTIONS_PER_LONG_GAP * resolution_ns) {
            while let Some(oldest) = self.long.front().filter(|_| self.long.len() >= kept) {
                self.start = oldest.before_message.wrapping_add(1);
                self.long.pop_front();
            }
            self.long.push_back(LongGap { before_message: self.end, length, ended: self.now });
            self.fresh += 1;
        }
        self.end = self.end.wrapping_add(count);
        let count = kept.min(count as usize);
        self.gaps.drain(..(self.gaps.len() + count).saturating_sub(kept));
        self.gaps.extend((0..count).map(|index| if index == 0 { length } else { 0 }));
    }

    pub fn messages(&self) -> Option<u32> {
        self.length
    }

    pub fn latest_step(&mut self) -> Option<LatestStep> {
        if self.fresh != 0 && self.fresh * 8 >= self.long.len() {
            let placed =
                self.long.iter().map(|gap| (gap.before_message.wrapping_sub(self.start), gap.length));
            (self.length, self.fresh) = (search(placed.collect(), self.end.wrapping_sub(self.start)), 0);
        }
        let (messages, nanoseconds) = (self.length?, |time: u32| 1000 * u64::from(time));
        let (length_ns, next_ns) = if let Some(first) = self.gaps.len().checked_sub(messages as usize) {
            (self.gaps.range(first..).copied().map(nanoseconds).sum(), Some(nanoseconds(self.gaps[first])))
        } else {
            (nanoseconds(self.between_long_gaps(messages)?), None)
        };
        Some(LatestStep { messages: messages.into(), length_ns, next_ns, slack_ns: 0 })
    }

    /// From a long gap to its counterpart in the step after, for a step of which not all gaps are kept.
    fn between_long_gaps(&self, messages: u32) -> Option<u32> {
        let latest =
            self.long.iter().rev().take_while(|gap| self.end.wrapping_sub(gap.before_message) <= messages);
        let longest = latest.max_by_key(|gap| gap.length)?;
        let place = longest.before_message.wrapping_sub(messages);
        Some(longest.ended.wrapping_sub(self.long.iter().rfind(|gap| gap.before_message == place)?.ended))
    }
}

/// Takes each long gap with the place of the message after it, among so many `messages`.
fn search(mut gaps: Vec<(u32, u32)>, messages: u32) -> Option<u32> {
    // A gap that does not recur is a pause, such as a checkpoint, and must not outweigh the steps.
    let mut lengths: Vec<_> = gaps.iter().map(|&(_, length)| length).collect();
    let longest = *lengths.select_nth_unstable(gaps.len().checked_sub(REPEATS)?).1;
    for (_, length) in &mut gaps {
        *length = longest.min(*length);
    }

    // A step leads from a long gap back to another.
    let most = messages / REPEATS as u32;
    let latest = gaps.iter().filter(|&&(place, _)| place >= messages - most);
    let &(anchor, anchor_length) = latest.max_by_key(|&&(_, length)| length)?;
    let earlier = gaps.iter().rev().filter(|&&(place, length)| place < anchor && length >= anchor_length / 2);
    let steps =
        earlier.map(|&(place, _)| anchor - place).take_while(|&step| step <= most).take(CANDIDATE_LIMIT);
    let candidates: Vec<_> = steps.map(|step| (step, mismatch(&gaps, messages, step))).collect();
    let best = candidates.iter().map(|&(_, mismatch)| mismatch).min_by(f64::total_cmp)?;
    // Every multiple of a step fits about as well as the step.
    let fits = |&(_, mismatch): &(u32, f64)| mismatch <= (1.5 * best + 0.01).min(MISMATCH);
    candidates.into_iter().find(fits).map(|(step, _)| step)
}

fn mismatch(gaps: &[(u32, u32)], messages: u32, step: u32) -> f64 {
    let earlier = &gaps[..gaps.partition_point(|&(place, _)| place < messages - step)];
    let later = &gaps[gaps.partition_point(|&(place, _)| place < step)..];
    let sum = 1 + earlier.iter().chain(later).map(|&(_, length)| u64::from(length)).sum::<u64>();
    let (mut later, mut shared) = (later.iter().peekable(), 0);
    for &(place, length) in earlier {
        while later.next_if(|&&(other, _)| other - step < place).is_some() {}
        shared += later
            .next_if(|&&(other, _)| other - step == place)
            .map_or(0, |&(_, other)| u64::from(other.min(length)));
    }
    (sum - 2 * shared) as f64 / sum as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three buckets of four messages each.
    const STEP: [u64; 12] = [500, 2, 2, 2, 200, 2, 2, 2, 200, 2, 2, 2];

    /// In milliseconds: the step, and the gap that is to come.
    fn latest_step(gaps: impl IntoIterator<Item = u64>, together: u32) -> Option<(u64, Option<u64>)> {
        let mut period = Period::default();
        gaps.into_iter().for_each(|gap| period.add(gap * MILLISECOND, together, 0, KEPT));
        period
            .latest_step()
            .map(|step| (step.length_ns / MILLISECOND, step.next_ns.map(|next| next / MILLISECOND)))
    }

    #[test]
    fn a_step_is_neither_a_burst_nor_several_steps() {
        assert_eq!(latest_step(STEP.repeat(20), 1), Some((918, Some(500))));
        assert_eq!(latest_step(STEP.repeat(20).into_iter().chain([500, 2, 2, 2]), 1), Some((918, Some(200))));
    }

    #[test]
    fn a_step_may_have_any_number_of_messages() {
        assert_eq!(latest_step(STEP.repeat(200), 5000), Some((918, None)));
    }

    #[test]
    fn a_checkpoint_does_not_hide_the_step() {
        let mut gaps = STEP.repeat(8);
        gaps[36] = 40_000;
        assert_eq!(latest_step(gaps, 1), Some((918, Some(500))));
    }

    #[test]
    fn requests_at_random_times_have_no_step() {
        let draws = std::iter::successors(Some(16_807_u64), |draw| Some(draw * 48_271 % 0x7fff_ffff));
        let gaps = draws.map(|draw| (-100.0 * (draw as f64 / f64::from(i32::MAX)).ln()) as u64);
        assert_eq!(latest_step(gaps.take(300), 1), None);
    }
}
