//! The messages of one direction, and how long its receiver has waited for them.

use super::period::{Period, RESOLUTIONS_PER_LONG_GAP};
use crate::model::tick::{LatestStep, Waits};

/// NCCL has at most 256 receives open on a connection. Far more small writes than that are something else.
const OPEN_LIMIT: u32 = 4096;
/// Where no step is known, a count is trusted again after this many messages.
const SETTLING: u32 = 16;

/// Times are on the steady clock.
#[derive(Default)]
pub struct WaitMeter {
    /// The messages that are cleared and have not come. Below zero, messages have been told of before their clearing.
    open: i64,
    /// Since when one has been open.
    opened: u64,
    counted_until: u64,
    last_message: Option<u64>,
    /// Of the latest message's time.
    resolution: u64,
    /// From the second delivery on.
    period: Option<Box<Period>>,
    /// The messages still to come until one that the capture missed is a step ago.
    unsettled: u32,
    /// A flow on which a frame has been acknowledged that was not seen.
    unseen: Option<usize>,
    /// Until the tick, its counts may lack some clearings.
    pub awaits_counts: bool,
    row: Row,
}

/// Those figures of [`Waits`] that gather until it is taken.
#[derive(Default)]
struct Row {
    messages: u64,
    waited_ns: u64,
    peak_bytes_per_second: Option<u64>,
    is_new: bool,
}

impl WaitMeter {
    pub fn new(now: u64) -> Self {
        Self { counted_until: now, row: Row { is_new: true, ..Row::default() }, ..Self::default() }
    }

    /// Forgets all but the messages that are open.
    pub fn restart(&mut self, now: u64) {
        *self = Self { open: self.open, opened: self.opened, ..Self::new(now) };
    }

    fn open(&self) -> u32 {
        self.open.try_into().unwrap_or(0)
    }

    fn count_until(&mut self, now: u64) {
        let elapsed = now.saturating_sub(self.counted_until);
        // A message that was cleared out of sight closes no wait, so a count that stays too low mends itself.
        if elapsed >= RESOLUTIONS_PER_LONG_GAP * self.resolution && !self.awaits_counts {
            self.open = self.open.max(0);
        }
        let waited = elapsed.saturating_mul(self.open().into());
        (self.row.waited_ns, self.counted_until) =
            (self.row.waited_ns.saturating_add(waited), self.counted_until.max(now));
    }

    /// Returns false, and drops them all, if too many are open.
    #[inline]
    pub fn clear_to_send(&mut self, at: u64, count: u32) -> bool {
        self.count_until(at);
        self.opened = if self.open <= 0 { at } else { self.opened };
        self.open += i64::from(count);
        let is_within_limit = self.open() <= OPEN_LIMIT;
        self.open = if is_within_limit { self.open } else { 0 };
        is_within_limit
    }

    /// Where the open messages can be counted, instead of inferred.
    pub fn set_open(&mut self, at: u64, open: u32) {
        self.count_until(at);
        self.open = open.into();
    }

    pub fn open_since(&self) -> Option<u64> {
        (self.open > 0).then_some(self.opened)
    }

    pub fn last_message(&self) -> Option<u64> {
        self.last_message
    }

    /// The sender has answered `count` clearings.
    #[inline]
    pub fn deliver(&mut self, at: u64, count: u32, resolution: u64, kept_gaps: usize) {
        self.count_until(at);
        self.open -= i64::from(count);
        if let Some(previous) = self.last_message {
            self.period.get_or_insert_default().add(
                at.saturating_sub(previous),
                count,
                resolution,
                kept_gaps,
            );
        }
        self.count_messages(at, count, resolution);
    }

    #[inline]
    pub fn count_messages(&mut self, at: u64, count: u32, resolution: u64) {
        self.row.messages += u64::from(count);
        (self.unsettled, self.resolution) = (self.unsettled.saturating_sub(count), resolution);
        self.last_message = self.last_message.max(Some(at));
    }

    #[inline]
    pub fn note_request(&mut self, flow: usize, bytes_per_second: Option<u64>) {
        self.unseen.take_if(|unseen| *unseen == flow);
        self.row.peak_bytes_per_second = self.row.peak_bytes_per_second.max(bytes_per_second);
    }

    pub fn note_unseen(&mut self, flow: usize) {
        self.unseen = Some(flow);
    }

    pub fn has_unseen(&self) -> bool {
        self.unseen.is_some()
    }

    /// The capture has missed frames, which may have ended so many messages.
    pub fn note_missed(&mut self, messages: u32) {
        self.open = self.open().saturating_sub(messages).into();
        self.unsettled = self.period.as_ref().and_then(|period| period.messages()).unwrap_or(SETTLING);
    }

    pub fn latest_step(&mut self) -> Option<LatestStep> {
        let step = self.period.as_mut()?.latest_step()?;
        // Only a message that came together with the one before has no time of its own.
        Some(LatestStep { slack_ns: if step.next_ns == Some(0) { self.resolution } else { 0 }, ..step })
    }

    /// Without its step, and the time of its last message.
    pub fn take(&mut self, now: u64) -> Waits {
        self.count_until(now);
        self.awaits_counts = false;
        let is_uncertain = self.unsettled != 0 || self.unseen.is_some();
        let open = self.open().saturating_sub(self.unseen.is_some().into());
        let Row { messages, waited_ns, peak_bytes_per_second, is_new } = std::mem::take(&mut self.row);
        Waits { messages, open, waited_ns, peak_bytes_per_second, is_uncertain, is_new, ..Waits::default() }
    }
}
