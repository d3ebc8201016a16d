//! How far the queues of a QP have come, whatever its driver, and what that adds up to.

use std::{ops::AddAssign, sync::Arc};

use ibwatch_common::layout::Purpose;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::per_second;

/// The QPs of one process and device whose queues have moved since the sample before.
#[derive(Clone, Debug)]
pub struct QueueSample {
    pub pid: u32,
    pub device: Arc<str>,
    /// Since that sample.
    pub period_ns: u64,
    pub moved: Vec<(u32, Indices)>,
}

/// The default stands for queues that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Indices {
    pub send: Progress,
    pub receive: Progress,
    /// One of the latest in its send queue.
    pub request: Option<PostedRequest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub posted: u32,
    pub completed: Option<u32>,
    /// Both counts wrap past this, which is one less than a power of two.
    pub mask: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostedRequest {
    pub purpose: Purpose,
    pub bytes: u32,
}

impl PostedRequest {
    pub fn write(has_immediate: bool, bytes: u32) -> Self {
        let purpose = match bytes {
            _ if has_immediate => Purpose::Delivery,
            _ if (1..=Purpose::LARGEST_CLEARING.into()).contains(&bytes) => Purpose::ClearToSend,
            _ => Purpose::Other,
        };
        Self { purpose, bytes }
    }
}

impl Progress {
    pub fn since(self, later: u32, earlier: u32) -> u32 {
        later.wrapping_sub(earlier) & self.mask
    }

    pub fn outstanding(self) -> Option<u32> {
        Some(self.since(self.posted, self.completed?))
    }
}

impl Indices {
    /// NCCL has eight receives open on a QP. Many more have been posted in advance, and are no waits.
    pub const OPEN_LIMIT: u32 = 32;
    /// Unless each of them has been cleared, up to what NCCL's receive queue holds.
    const CLEARED_LIMIT: u32 = 256;

    /// The messages that it has cleared and that have not come. None unless it clears messages.
    pub fn open(&self) -> Option<u32> {
        self.request.filter(|request| request.purpose == Purpose::ClearToSend)?;
        let cleared = self.send.since(self.send.posted, self.receive.completed?) & self.receive.mask;
        let posted = self.receive.outstanding()?;
        let limit = if posted.abs_diff(cleared) <= 1 { Self::CLEARED_LIMIT } else { Self::OPEN_LIMIT };
        Some(posted.min(cleared)).filter(|&open| open <= limit)
    }

    /// None for a QP that only clears messages, since few of those requests are signalled.
    pub fn unacknowledged(&self) -> Option<u32> {
        self.request.filter(|request| request.purpose != Purpose::ClearToSend)?;
        self.send.outstanding()
    }
}

/// Sums over the samples of one QP, or of several.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueTotals {
    pub sent: u64,
    pub received: u64,
    /// Estimated from the requests that were looked at.
    pub sent_bytes: u64,
    /// While any send was outstanding, and the same for each send.
    pub busy_ns: u64,
    pub outstanding_ns: u64,
    /// While a cleared message had not come, of all the time that was sampled.
    pub waiting_ns: u64,
    pub sampled_ns: u64,
}

impl AddAssign for QueueTotals {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in [
            (&mut self.sent, other.sent),
            (&mut self.received, other.received),
            (&mut self.sent_bytes, other.sent_bytes),
            (&mut self.busy_ns, other.busy_ns),
            (&mut self.outstanding_ns, other.outstanding_ns),
            (&mut self.waiting_ns, other.waiting_ns),
            (&mut self.sampled_ns, other.sampled_ns),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

impl QueueTotals {
    /// Of two that cover the same time: the longer wait stands for both.
    #[must_use]
    pub fn beside(self, other: Self) -> Self {
        let mut sum = self;
        sum += other;
        Self {
            waiting_ns: self.waiting_ns.max(other.waiting_ns),
            sampled_ns: self.sampled_ns.max(other.sampled_ns),
            ..sum
        }
    }

    pub fn figures(self) -> QueueFigures {
        // Until a sample has caught a send under way, it is only known that sends are quick.
        let is_timed = self.busy_ns != 0 && self.sent != 0;
        QueueFigures {
            sent_messages: self.sent,
            received_messages: self.received,
            busy_bytes_per_second: is_timed.then(|| per_second(self.sent_bytes, self.busy_ns)),
            mean_latency_ns: is_timed.then(|| self.outstanding_ns / self.sent),
            waiting_ns: self.waiting_ns,
            waiting_share: self.waiting_ns as f64 / self.sampled_ns.max(1) as f64,
        }
    }
}

/// What the samples of its queues have shown, since the first. Field names are JSON keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueFigures {
    /// Requests that have completed, and receives that were cleared and have come.
    pub sent_messages: u64,
    pub received_messages: u64,
    /// While sends were outstanding.
    pub busy_bytes_per_second: Option<f64>,
    /// From a send's posting to its completion, by Little's law.
    pub mean_latency_ns: Option<u64>,
    /// The time in which a message was cleared and had not come, and its share of all.
    pub waiting_ns: u64,
    pub waiting_share: f64,
}
