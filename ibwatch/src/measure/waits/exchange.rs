//! Waits without a clear-to-send. Two ports exchange the same numbers of messages in each step, so the one that has sent
//! more of its part waits for the other.

use std::cmp::Ordering;

use super::bursts::Bursts;
use crate::model::tick::LatestStep;

/// Each array is by the side that sends.
#[derive(Default)]
pub struct Exchange {
    bursts: Bursts,
    burst: Repeats,
    /// The messages of a burst that has recurred, with some from each side.
    whole_burst: Option<[u64; 2]>,
    since_whole_burst: [u64; 2],
    since_first_whole_burst: [u64; 2],
    since_start: [u64; 2],
    /// The two were level when the latest burst began.
    began_level: bool,
    /// A step is as many bursts as it takes for both sides to send, since a long wait cuts one in two.
    step: Repeats,
    step_began: u64,
    latest_step: Option<([u64; 2], u64)>,
}

/// Counts messages, and tells when a count has come twice in a row.
#[derive(Default)]
struct Repeats {
    counts: [u64; 2],
    previous: [u64; 2],
}

impl Repeats {
    fn end(&mut self) -> Option<[u64; 2]> {
        let counts = std::mem::take(&mut self.counts);
        (std::mem::replace(&mut self.previous, counts) == counts && !counts.contains(&0)).then_some(counts)
    }
}

impl Exchange {
    /// After so many messages.
    pub fn new(since_start: [u64; 2]) -> Self {
        Self { since_start, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, side: usize, at: u64, count: u32) {
        if self.bursts.add(at) {
            self.end_burst(at);
        }
        for counts in [
            &mut self.burst.counts,
            &mut self.step.counts,
            &mut self.since_whole_burst,
            &mut self.since_first_whole_burst,
            &mut self.since_start,
        ] {
            counts[side] += u64::from(count);
        }
    }

    fn end_burst(&mut self, now: u64) {
        if let Some(burst) = self.burst.end() {
            if self.whole_burst.replace(burst) != Some(burst) {
                self.since_first_whole_burst = [0; 2];
            }
            self.since_whole_burst = [0; 2];
        }
        self.began_level = self.lead(self.since_whole_burst) == Some(Ordering::Equal);
        if !self.step.counts.contains(&0) {
            let length = now.saturating_sub(std::mem::replace(&mut self.step_began, now));
            self.latest_step = self.step.end().map(|counts| (counts, length)).or(self.latest_step);
        }
    }

    /// The capture has missed messages, so the counts begin afresh.
    pub fn forget_counts(&mut self) {
        let (bursts, latest_step) = (std::mem::take(&mut self.bursts), self.latest_step);
        *self = Self { bursts, latest_step, step_began: self.step_began, ..Self::default() };
    }

    pub fn latest_step(&self, side: usize) -> Option<LatestStep> {
        self.latest_step.map(|(counts, length_ns)| LatestStep {
            messages: counts[side],
            length_ns,
            ..LatestStep::default()
        })
    }

    /// Whether the other side waits for this one. None if that cannot be told.
    pub fn is_behind(&self, side: usize) -> Option<bool> {
        let lead = self.lead(self.since_whole_burst)?;
        // Beside a straggler or a slow path, the long gap is a wait in mid-step, and only earlier counts are right.
        let is_level = |counts| self.lead(counts) == Some(Ordering::Equal);
        let is_doubtful =
            !self.began_level || is_level(self.since_start) || is_level(self.since_first_whole_burst);
        (lead.is_eq() || !is_doubtful).then_some(lead == [Ordering::Less, Ordering::Greater][side])
    }

    /// Of side 0 over side 1.
    fn lead(&self, counts: [u64; 2]) -> Option<Ordering> {
        let ([one, other], [sent, received]) = (self.whole_burst?.map(u128::from), counts.map(u128::from));
        Some((sent * other).cmp(&(received * one)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    /// Each word is a burst, and each digit the side that sends a message.
    fn played(bursts: &str) -> Exchange {
        let (mut exchange, mut now) = (Exchange::default(), 0);
        for symbol in bursts.bytes() {
            now += if symbol == b' ' { SECOND } else { 1000 };
            if symbol != b' ' {
                exchange.add(usize::from(symbol - b'0'), now, 1);
            }
        }
        exchange
    }

    fn behind(bursts: &str) -> [Option<bool>; 2] {
        [0, 1].map(|side| played(bursts).is_behind(side))
    }

    #[test]
    fn an_unfinished_step_shows_who_waits() {
        let steps = "0111 ".repeat(8);
        for (last, expected) in [("0111", [false, false]), ("011", [false, true]), ("1", [true, false])] {
            assert_eq!(behind(&format!("{steps}{last}")), expected.map(Some), "{last}");
            assert_eq!(behind(&format!("00111 {steps}00111 {steps}{last}")), expected.map(Some), "{last}");
        }
    }

    #[test]
    fn a_wait_in_every_step_is_not_taken_for_its_end() {
        assert_eq!(behind(&format!("0 {}1", "10 ".repeat(8))), [None; 2]);
        // Nor where a message at the start has put the whole counts out of step.
        assert_eq!(behind(&format!("1 {}0 {}1", "01 ".repeat(8), "10 ".repeat(8))), [None; 2]);
    }

    #[test]
    fn a_wait_in_mid_step_does_not_halve_the_step() {
        assert_eq!(played(&"0 1 ".repeat(8)).latest_step(0).map(|step| step.length_ns / SECOND), Some(2));
    }

    #[test]
    fn traffic_without_a_pattern_has_no_waits() {
        assert_eq!(behind("01 011 0 0011 01 0001 1 01 011 0"), [None; 2]);
        assert_eq!(behind(&"00 ".repeat(10)), [None; 2]);
    }
}
