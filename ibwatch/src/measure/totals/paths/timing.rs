//! The timing of one host's requests: its steps, and how long it thinks in each.

use ibwatch_common::wire::Address;

use super::bursts::Bursts;
use crate::model::{
    tick::{Steps, TimingRow},
    time::MILLISECOND,
};

/// Requests from two senders this close together meet in the switch's queue.
const TOGETHER: u64 = MILLISECOND / 10;
/// A shorter share of a step is the ranks' noise, and no think time.
const THINKING_PERCENT: u64 = 15;
/// A request that comes this share of a step after the host's own belongs to the next step.
const NEXT_STEP_PERCENT: u64 = 8;
/// A host holds a message back only once a peer has gone ahead of it. Data that comes right after its own ends a
/// collective, and what follows is computing that all do. So the time counts up to this multiple of the peer's lead.
const HELD_PER_LEAD: u64 = 4;

#[derive(Default)]
pub struct Timing {
    bursts: Bursts,
    step: Option<Step>,
    /// The latest request that it received, and its sender.
    received: Option<(u64, Address)>,
    steps: Steps,
    received_together: u64,
    /// The latest cleared message that it sent, and that it received.
    delivered: [Option<u64>; 2],
    idle_ns: u64,
    held_ns: u64,
}

struct Step {
    began: u64,
    requests: u64,
    /// And how long after the host's own last request that began.
    longest_think: (u64, u64),
}

impl Timing {
    #[inline]
    pub fn sent(&mut self, at: u64) {
        let think =
            at.saturating_sub(self.bursts.latest().max(self.received.map(|(at, _)| at)).unwrap_or(at));
        if let Some(step) = &mut self.step {
            let lead = at.saturating_sub(self.bursts.latest().unwrap_or(at)).saturating_sub(think);
            (step.requests, step.longest_think) = (step.requests + 1, step.longest_think.max((think, lead)));
        }
        if self.bursts.add(at)
            && let Some(step) = self.step.replace(Step { began: at, requests: 0, longest_think: (0, 0) })
        {
            let (steps, length) = (&mut self.steps, at.saturating_sub(step.began));
            steps.count += 1;
            steps.total_ns += length;
            steps.requests += step.requests;
            let (think, lead) = step.longest_think;
            if think >= length / 100 * THINKING_PERCENT {
                steps.thinking += 1;
                steps.think_ns += think;
                steps.awaited += u64::from(lead >= length / 100 * NEXT_STEP_PERCENT);
            }
        }
    }

    #[inline]
    pub fn received(&mut self, from: Address, at: u64) {
        if let Some((before, sender)) = self.received.replace((at, from)) {
            self.received_together += u64::from(sender != from && at.saturating_sub(before) <= TOGETHER);
        }
    }

    /// `cleared` is since when the receiver has waited for the message.
    #[inline]
    pub fn sent_data(&mut self, at: u64, cleared: Option<u64>) {
        let [sent, received] = self.delivered;
        let idle =
            cleared.map_or(0, |cleared| at.saturating_sub(sent.max(received).unwrap_or(0).max(cleared)));
        let lead = received.zip(sent).map_or(0, |(received, sent)| received.saturating_sub(sent));
        self.idle_ns += idle;
        self.held_ns += idle.min(lead.saturating_mul(HELD_PER_LEAD));
        self.delivered[0] = Some(at);
    }

    #[inline]
    pub fn received_data(&mut self, at: u64) {
        self.delivered[1] = Some(at);
    }

    /// What is new since the last call, if anything.
    pub fn take(&mut self, address: Address) -> Option<TimingRow> {
        let (steps, received_together) =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.received_together));
        let (idle_ns, held_ns) = (std::mem::take(&mut self.idle_ns), std::mem::take(&mut self.held_ns));
        (steps.count + received_together + idle_ns != 0).then_some(TimingRow {
            address,
            steps,
            received_together,
            idle_ns,
            held_ns,
        })
    }
}
