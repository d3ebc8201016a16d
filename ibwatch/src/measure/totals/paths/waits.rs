//! How long one port waits for another's data. In NCCL and its kin a receiver clears each message with a small write,
//! and the sender ends the message with immediate data. Between the two, the receiver waits.

use super::period::Period;
use crate::model::tick::{LatestStep, Waits};

/// NCCL has at most 256 receives open on a connection. Far more small writes than that are something else.
const OPEN_LIMIT: u32 = 4096;
/// Where no step is known, a count is trusted again after this many messages.
const SETTLING: usize = 16;

/// Of the direction in which the data goes. Times are on the steady clock.
#[derive(Default)]
pub struct WaitMeter {
    open: u32,
    /// Since when one has been open.
    opened: u64,
    counted_until: u64,
    last_message: Option<u64>,
    period: Period,
    /// The messages still to come until one that the capture missed is a step ago.
    unsettled: usize,
    /// A flow on which a frame has been acknowledged that was not seen.
    unseen: Option<usize>,
    /// Since the last row.
    row: Waits,
}

impl WaitMeter {
    pub fn new(now: u64) -> Self {
        Self { counted_until: now, row: Waits { is_new: true, ..Waits::default() }, ..Self::default() }
    }

    fn count_until(&mut self, now: u64) {
        let waited = now.saturating_sub(self.counted_until).saturating_mul(self.open.into());
        (self.row.waited_ns, self.counted_until) =
            (self.row.waited_ns.saturating_add(waited), self.counted_until.max(now));
    }

    #[inline]
    pub fn clear_to_send(&mut self, at: u64) {
        self.count_until(at);
        self.opened = if self.open == 0 { at } else { self.opened };
        self.open += 1;
        if self.open > OPEN_LIMIT {
            *self = Self::new(at);
        }
    }

    pub fn open_since(&self) -> Option<u64> {
        (self.open != 0).then_some(self.opened)
    }

    /// A message that was cleared out of sight closes no wait, so a count that is too low mends itself.
    #[inline]
    pub fn message(&mut self, at: u64, finds_period: bool) {
        self.count_until(at);
        self.open = self.open.saturating_sub(1);
        self.row.messages += 1;
        self.unsettled = self.unsettled.saturating_sub(1);
        match self.last_message.replace(at) {
            Some(previous) if finds_period => self.period.add(at.saturating_sub(previous)),
            _ => self.period = Period::default(),
        }
    }

    #[inline]
    pub fn note_request(&mut self, flow: usize, bytes_per_second: Option<u64>) {
        self.unseen.take_if(|unseen| *unseen == flow);
        self.row.peak_bytes_per_second = self.row.peak_bytes_per_second.max(bytes_per_second);
    }

    pub fn note_unseen(&mut self, flow: usize) {
        self.unseen = Some(flow);
    }

    /// The capture has missed frames, each of which may have ended a message.
    pub fn note_missed(&mut self, frames: u64) {
        self.open = self.open.saturating_sub(frames.try_into().unwrap_or(u32::MAX));
        self.unsettled = self.period.messages().unwrap_or(SETTLING);
    }

    /// With when the last message came. None until one has.
    pub fn take(&mut self, now: u64) -> Option<(Waits, u64)> {
        self.count_until(now);
        let (last, is_uncertain) = (self.last_message?, self.unsettled != 0 || self.unseen.is_some());
        let step = self.period.latest_step().zip(self.period.messages());
        let step = step.map(|([length_ns, next_ns], messages)| LatestStep {
            messages: messages as u64,
            length_ns,
            next_ns,
        });
        let open = self.open.saturating_sub(self.unseen.is_some().into());
        Some((Waits { open, step, is_uncertain, ..std::mem::take(&mut self.row) }, last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(meter: &mut WaitMeter, now: u64) -> (u64, u32, u64, bool) {
        let (waits, _) = meter.take(now).unwrap();
        (waits.messages, waits.open, waits.waited_ns, waits.is_uncertain)
    }

    #[test]
    fn each_open_message_counts_until_it_comes() {
        let mut meter = WaitMeter::new(0);
        meter.clear_to_send(10);
        meter.clear_to_send(20);
        assert!(meter.take(30).is_none(), "small writes alone may be anything");
        meter.message(50, true);
        assert_eq!(figures(&mut meter, 100), (1, 1, 40 + 80, false));
        meter.message(130, true);
        assert_eq!(figures(&mut meter, 200), (1, 0, 30, false));
    }

    #[test]
    fn a_message_that_the_capture_missed_is_not_waited_for() {
        let mut meter = WaitMeter::new(0);
        (0..3).for_each(|_| meter.clear_to_send(0));
        meter.message(0, true);
        meter.note_missed(1);
        assert_eq!(figures(&mut meter, 0), (1, 1, 0, true));
        meter.note_unseen(7);
        assert_eq!(figures(&mut meter, 0), (0, 0, 0, true));
    }

    #[test]
    fn a_missed_clear_to_send_is_made_up_for() {
        let mut meter = WaitMeter::new(0);
        meter.message(10, true);
        meter.clear_to_send(20);
        assert_eq!(figures(&mut meter, 30), (1, 1, 10, false));
    }
}
