//! One QP, from one look at its queues to the next.

use std::collections::VecDeque;

use ibwatch_common::{layout::Purpose, wire::Address};

use crate::model::host::{Indices, QueueTotals};

/// So many samples' sends are timed at once. Later ones are taken for the latest's, which errs towards quick.
const POST_LIMIT: usize = 64;

/// Times are steady.
pub struct QpMeter {
    /// Its own address, and its peer's.
    pub path: [Address; 2],
    pub indices: Indices,
    /// When its outstanding sends were first seen, and how many each time.
    posts: VecDeque<(u64, u32)>,
    /// The bytes and the number of its requests so far, for their mean size.
    sizes: [u64; 2],
    counted_until: u64,
    totals: QueueTotals,
}

#[derive(Clone, Copy, Default)]
pub struct Change {
    pub received: u32,
    pub posted: u32,
    pub acknowledged: u32,
    pub acknowledged_bytes: u64,
    /// No message that was acknowledged can have taken less.
    pub quickest_ns: Option<u64>,
}

impl QpMeter {
    pub fn new(path: [Address; 2], at: u64) -> Self {
        let (indices, posts, sizes, totals) = Default::default();
        Self { path, indices, posts, sizes, counted_until: at, totals }
    }

    /// Messages count only between two looks that both make sense, since the queues are their owner's to overwrite.
    pub fn advance(&mut self, later: Indices, at: u64, period: u64) -> Change {
        self.count_until(at);
        let (earlier, mut change) = (std::mem::replace(&mut self.indices, later), Change::default());
        if earlier.open().and(later.open()).is_some()
            && let Some((now, before)) = later.receive.completed.zip(earlier.receive.completed)
        {
            change.received = later.receive.since(now, before);
        }
        if let Some(([before, now], request)) =
            earlier.unacknowledged().zip(later.unacknowledged()).map(<[u32; 2]>::from).zip(later.request)
        {
            change.posted = later.send.since(later.send.posted, earlier.send.posted);
            change.acknowledged = (before + change.posted).saturating_sub(now);
            self.sizes[0] = self.sizes[0].saturating_add(u64::from(change.posted) * u64::from(request.bytes));
            self.sizes[1] += u64::from(change.posted);
            change.acknowledged_bytes =
                u64::from(change.acknowledged) * (self.sizes[0] / self.sizes[1].max(1));
            // Other requests may be of any size, so their times say nothing of the path.
            change.quickest_ns =
                self.time(change, at, period).filter(|_| request.purpose == Purpose::Delivery);
        } else {
            self.posts = later.unacknowledged().map(|count| (at, count)).into_iter().collect();
        }
        self.totals += QueueTotals {
            sent: change.acknowledged.into(),
            received: change.received.into(),
            sent_bytes: change.acknowledged_bytes,
            ..QueueTotals::default()
        };
        change
    }

    /// Since the last call.
    pub fn take_totals(&mut self, now: u64) -> QueueTotals {
        self.count_until(now);
        std::mem::take(&mut self.totals)
    }

    /// The last send that was acknowledged was outstanding from its first sample to the one before this.
    fn time(&mut self, change: Change, at: u64, period: u64) -> Option<u64> {
        if change.posted != 0 {
            let merged = if self.posts.len() == POST_LIMIT { self.posts.pop_back() } else { None };
            self.posts.push_back((at, change.posted + merged.map_or(0, |(_, count)| count)));
        }
        let (mut left, mut posted) = (change.acknowledged, None);
        while left != 0
            && let Some((time, count)) = self.posts.pop_front()
        {
            if count > left {
                self.posts.push_front((time, count - left));
            }
            (left, posted) = (left.saturating_sub(count), Some(time));
        }
        posted.map(|posted| at.saturating_sub(posted + period))
    }

    fn count_until(&mut self, now: u64) {
        let elapsed = now.saturating_sub(self.counted_until);
        let [open, outstanding] =
            [self.indices.open(), self.indices.unacknowledged()].map(|count| u64::from(count.unwrap_or(0)));
        self.counted_until += elapsed;
        self.totals += QueueTotals {
            busy_ns: elapsed * outstanding.min(1),
            outstanding_ns: elapsed.saturating_mul(outstanding),
            waiting_ns: elapsed * open.min(1),
            sampled_ns: elapsed,
            ..QueueTotals::default()
        };
    }
}
