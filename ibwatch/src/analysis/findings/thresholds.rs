//! Every figure by which a rule decides. `docs/findings.md` states them for users.

use crate::model::time::{MILLISECOND, SECOND};

/// A finding resolves when its cause has not been seen for this long: long enough for a scrape every
/// 30 s to catch even a single event.
pub const LAPSE: u64 = 60 * SECOND;

/// How many events are significant: at least `least`, and at least one in `one_in` of all.
#[derive(Clone, Copy)]
pub struct Rate {
    least: u64,
    one_in: u64,
}

impl Rate {
    pub fn is_reached(self, events: u64, all: u64) -> bool {
        events >= self.least.max(all / self.one_in)
    }
}

/// Among packets. Go-back-N multiplies each loss.
pub const LOSSES: Rate = Rate { least: 3, one_in: 1000 };
/// ECN marks or CNPs, among packets.
pub const MARKS: Rate = Rate { least: 100, one_in: 20 };
/// Among a port's packets in one tick.
pub const RNR_NAKS: Rate = Rate { least: 100, one_in: 1000 };
/// In one second.
pub const PAUSES: Rate = Rate { least: 1000, one_in: u64::MAX };
/// Nanoseconds without progress, among all.
pub const STALL: Rate = Rate { least: 100 * MILLISECOND, one_in: 100 };
/// Connections on one UDP source port, among those between two hosts. Among thousands a few collide
/// by chance, and ECMP still has plenty to spread.
pub const SHARED_PORT: Rate = Rate { least: 4, one_in: 16 };

/// Fewer compare-and-swaps than this say nothing.
pub const FEW_CMP_SWAPS: u32 = 32;
/// The percentage of them that must fail for a note, and for a warning if there are several requesters.
pub const CONTENDED_PERCENT: u32 = 50;
pub const SPINNING_PERCENT: u32 = 60;

/// This many reconnects, each within [`LAPSE`] of a connection that lasted less than [`SHORT_LIFE`], are flapping.
pub const RECONNECTS: u64 = 5;
pub const SHORT_LIFE: u64 = 30 * SECOND;
/// A DREQ is usually answered within milliseconds.
pub const SLOW_DREP: u64 = 2 * SECOND;

/// This many frames of a reliable connection cannot all be in flight.
pub const UNANSWERED_FRAMES: u64 = 8;

/// Fewer packets that only a port has counted may be a fabric's own management.
pub const UNSEEN_PACKETS: u64 = 16;
/// A driver counts a packet up to this long after the probe has, and the kernel answers from a cache as old.
pub const COUNTER_LAG: u64 = 100 * MILLISECOND;
/// How long to wait for a QP to fail or close, before reporting without one that retries ran out.
pub const CANDIDATE_WAIT: u64 = 2 * SECOND;
/// Without a counter for that, requests that fail this soon after a timeout stand in for it.
pub const TIMEOUT_TO_FAILURE: u64 = 30 * SECOND;
