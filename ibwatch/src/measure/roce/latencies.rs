//! Which completions give a latency.
//!
//! An ACK also completes the requests before the one that it names. Either the responder coalesces its
//! ACKs, and their latencies are true, or the capture has missed their own ACKs, and they are too long.
//! Such latencies wait for the next tick, which knows more.

use ibwatch_common::{layout::Counter, wire::Operation};

use crate::{
    measure::flows::{Completion, Emissions, FlowId},
    model::{
        Moment, PackedCounters, Span,
        time::{MILLISECOND, SECOND},
    },
};

/// With this many waiting, they are judged at once.
const WAITING_LIMIT: usize = 1 << 16;
/// A capture counts as lossy for this long after a gap.
const LOSSY_TIME: u64 = 10 * SECOND;

/// A responder is believed to delay its ACKs for longer than the first figure only after that many.
const BRIEF_DELAY: u64 = MILLISECOND / 10;
const HABIT: u32 = 8;

/// How a flow's sends and writes have been completed.
#[derive(Clone, Copy, Default)]
pub struct Habit {
    named: u32,
    covered: u32,
    longest_named: u64,
}

#[derive(Default)]
pub struct Latencies {
    waiting: Vec<Completion>,
    /// The PSNs that requests have jumped over and that have not turned up: now, and at the last tick.
    missing: i64,
    missing_before: i64,
    latest_gap: Option<Moment>,
}

impl Latencies {
    /// `is_named` if the response has the request's own PSN.
    #[inline]
    pub fn add(
        &mut self,
        (flow, habit): (FlowId, &mut Habit),
        operation: Operation,
        span: Span,
        is_named: bool,
        out: &mut Emissions,
    ) {
        let list = match (operation.is_acknowledged(), is_named) {
            (false, _) => &mut out.completions,
            (true, true) => {
                habit.named = habit.named.saturating_add(1);
                habit.longest_named = habit.longest_named.max(span.last.age_of(span.first));
                &mut out.completions
            }
            (true, false) => {
                habit.covered = habit.covered.saturating_add(1);
                &mut self.waiting
            }
        };
        list.push(Completion { flow, operation, span });
    }

    /// They have to be judged now.
    pub fn are_too_many(&self) -> bool {
        self.waiting.len() >= WAITING_LIMIT
    }

    pub fn count(&mut self, counters: &PackedCounters) {
        self.missing = self
            .missing
            .wrapping_add(counters[Counter::SKIPPED].wrapping_sub(counters[Counter::FILLED]) as i64);
    }

    pub fn tick(&mut self, now: Moment) {
        if self.missing > std::mem::replace(&mut self.missing_before, self.missing) {
            self.latest_gap = Some(now);
        }
    }

    pub fn judge(&mut self, now: Moment, habit_of: impl Fn(FlowId) -> Habit, out: &mut Emissions) {
        let is_lossy = self.latest_gap.is_some_and(|gap| now.age_of(gap) < LOSSY_TIME);
        let is_true = |&Completion { flow, span, .. }: &Completion| {
            let habit = habit_of(flow);
            let excess = span.last.age_of(span.first).saturating_sub(habit.longest_named);
            let coalesces =
                habit.covered >= habit.named / 2 && (habit.covered >= HABIT || excess <= BRIEF_DELAY);
            excess == 0 || (coalesces && !is_lossy)
        };
        out.completions.extend(self.waiting.drain(..).filter(is_true));
    }
}
