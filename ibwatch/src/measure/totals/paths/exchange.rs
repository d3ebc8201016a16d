//! Whether two hosts are level in the requests that they exchange in each step.

use std::cmp::Ordering;

use super::bursts::Bursts;
use crate::model::tick::Balance;

/// So many bursts in a row with the same counts show what a whole step is.
const REPEATS: u8 = 2;

/// Each array is by direction.
#[derive(Default)]
pub struct Exchange {
    bursts: Bursts,
    burst: [u64; 2],
    previous: [u64; 2],
    repeats: u8,
    /// The requests of a whole step.
    step: Option<[u64; 2]>,
    since_whole_step: [u64; 2],
    since_first_step: [u64; 2],
    since_start: [u64; 2],
    /// The hosts were level when the latest burst began.
    began_level: bool,
}

impl Exchange {
    #[inline]
    pub fn add(&mut self, direction: usize, at: u64) {
        if self.bursts.add(at) {
            self.end_burst();
        }
        for counts in
            [&mut self.burst, &mut self.since_whole_step, &mut self.since_first_step, &mut self.since_start]
        {
            counts[direction] += 1;
        }
    }

    fn end_burst(&mut self) {
        let burst = std::mem::take(&mut self.burst);
        let is_repeat = std::mem::replace(&mut self.previous, burst) == burst;
        self.repeats = if is_repeat { self.repeats.saturating_add(1) } else { 1 };
        if self.repeats >= REPEATS && !burst.contains(&0) {
            if self.step != Some(burst) {
                self.since_first_step = [0; 2];
            }
            (self.step, self.since_whole_step) = (Some(burst), [0; 2]);
        }
        self.began_level = self.lead(self.since_whole_step) == Some(Ordering::Equal);
    }

    fn lead(&self, counts: [u64; 2]) -> Option<Ordering> {
        let ([one, other], [sent, received]) = (self.step?.map(u128::from), counts.map(u128::from));
        Some((sent * other).cmp(&(received * one)))
    }

    pub fn balance(&self, direction: usize) -> Option<Balance> {
        let lead = self.lead(self.since_whole_step)?;
        // Beside a straggler or a slow path, the long gap is a wait in mid-step, and only earlier counts are right.
        let is_level = |counts| self.lead(counts) == Some(Ordering::Equal);
        let is_doubtful = !self.began_level || is_level(self.since_start) || is_level(self.since_first_step);
        match if direction == 0 { lead } else { lead.reverse() } {
            Ordering::Equal => Some(Balance::Even),
            _ if is_doubtful => None,
            Ordering::Greater => Some(Balance::Ahead),
            Ordering::Less => Some(Balance::Behind),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    /// Each word is a burst, and each digit the direction of a request.
    fn balance(bursts: &str) -> Option<Balance> {
        let (mut exchange, mut now) = (Exchange::default(), 0);
        for symbol in bursts.bytes() {
            now += if symbol == b' ' { SECOND } else { 1000 };
            if symbol != b' ' {
                exchange.add(usize::from(symbol - b'0'), now);
            }
        }
        exchange.balance(0)
    }

    #[test]
    fn an_unfinished_step_shows_who_waits() {
        let steps = "0111 ".repeat(8);
        for (last, expected) in [("0111", Balance::Even), ("011", Balance::Ahead), ("1", Balance::Behind)] {
            assert_eq!(balance(&format!("{steps}{last}")), Some(expected), "{last}");
            assert_eq!(balance(&format!("00111 {steps}00111 {steps}{last}")), Some(expected), "{last}");
        }
    }

    #[test]
    fn a_wait_in_every_step_is_not_taken_for_its_end() {
        assert_eq!(balance(&format!("0 {}1", "10 ".repeat(8))), None);
        // Nor where a message at the start has put the whole counts out of step.
        assert_eq!(balance(&format!("1 {}0 {}1", "01 ".repeat(8), "10 ".repeat(8))), None);
    }

    #[test]
    fn traffic_without_a_pattern_has_no_balance() {
        assert_eq!(balance("01 011 0 0011 01 0001 1 01 011 0"), None);
        assert_eq!(balance(&"00 ".repeat(10)), None);
    }
}
