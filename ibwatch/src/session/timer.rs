//! When ticks and intervals fall due.

use std::ops::Range;

/// Once a capture has paused for this many periods, the timer takes ever longer strides, so that a
/// day costs little more than three minutes. For ticks, that outlasts the expiry of idle flows.
const EXACT_PERIODS: u64 = 150;
/// A stride is this share of the pause so far.
const STRIDE_DIVISOR: u64 = 8;

/// Falls due once in each period. A reader that was stopped for a while does not make up those that it missed.
pub struct Timer {
    pub due: u64,
    pub period: u64,
}

impl Timer {
    /// `pause` is from a capture's last frame to its next, if `now` lies between two.
    pub fn has_expired(&mut self, now: u64, pause: Option<&Range<u64>>) -> bool {
        let Some(late) = now.checked_sub(self.due) else { return false };
        self.due += self.period * (1 + late / self.period);
        if let Some(pause) = pause
            && let idle = now.saturating_sub(pause.start)
            && idle / self.period > EXACT_PERIODS
        {
            let stride = pause.end.min(now + idle / STRIDE_DIVISOR).saturating_sub(self.due);
            self.due += stride - stride % self.period;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_pause_takes_few_ticks_and_ends_in_step() {
        let (mut timer, pause, mut ticks) = (Timer { due: 10, period: 10 }, 5..864_005, Vec::new());
        while timer.due <= pause.end {
            ticks.push(timer.due);
            assert!(timer.has_expired(timer.due, Some(&pause)));
        }
        assert_eq!((ticks[149], ticks.last(), timer.due), (1500, Some(&864_000), 864_010));
        assert!(ticks.len() < 250, "{}", ticks.len());
    }
}
