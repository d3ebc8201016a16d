//! Every figure by which a detector decides. `docs/findings.md` states them for users.

// The transport goes by these two as well, and may not use this file.
pub use crate::measure::flows::{ALL_RESENDS, TIMEOUTS_TO_GIVE_UP};
pub use crate::model::time::LAPSE;
use crate::model::time::{MILLISECOND, SECOND};

/// A request resent this often with no answer is silence. It takes more where the capture shows no
/// responses although there must have been some.
pub const SILENT_RESENDS: u32 = 3;
/// A request that is resent this often after an answer, or gets this many NAKs, does not get through.
pub const ANSWERS_IN_VAIN: u32 = 5;
pub const NAKS_IN_VAIN: u32 = 6;
/// None of these is a failure before it has lasted this long, which outlasts seven retries of 67 ms.
pub const FAILURE_TIME: u64 = 600 * MILLISECOND;
/// A timer that backs off, or is shorter than the second figure, is there to bridge stalls, and gets longer.
pub const BRIDGING_TIME: u64 = 5 * SECOND;
pub const SHORT_TIMEOUT: u64 = 30 * MILLISECOND;
/// Where the input ends, a quarter of either time is enough.
pub const AT_THE_END: u64 = 4;
/// A frame with no more payload than this is not lost for its size.
pub const FITS_ANY_LINK: u32 = 512;
/// Nor is one that is less than twice as large as what has got through, unless they differ in fitting
/// the usual MTU of 1,500 bytes.
pub const FITS_USUAL_LINK: u32 = 1440;

/// Reads that leave as soon as the one before has completed, among those of a QP that never overlaps them.
pub const BACK_TO_BACK_READS: Rate = Rate { least: 200, one_in: 2 };
/// Losses with one cause, among all between two hosts, for the finding to name it.
pub const MAIN_CAUSE: Rate = Rate { least: 1, one_in: 3 };

/// How many events are significant: at least `least`, and at least one in `one_in` of all.
#[derive(Clone, Copy)]
pub struct Rate {
    pub least: u64,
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

/// So many resets of a storage controller, each within the time of the one before, are flapping.
pub const RESETS: u64 = 3;
pub const RESET_TIME: u64 = 600 * SECOND;
/// A server has had a read or a write, or any other command that should be quick, for too long. Clients
/// commonly give up after 30 s.
pub const STUCK_TRANSFER: u64 = 5 * SECOND;
pub const STUCK_COMMAND: u64 = 10 * SECOND;
/// So many replies in a row grant one call at a time. A server may begin low while it sets a connection up.
pub const ONE_CREDIT_REPLIES: u64 = 16;

/// The median time of reads or writes in the server is so many times what is usual, and at least so long.
pub const SLOW_SERVER: (u64, u64) = (10, 20 * MILLISECOND);
/// Divided by the server's load, it is still so many times what is usual. A deeper queue alone is no fault.
pub const SLOW_FOR_ITS_LOAD: u64 = 3;
/// The same two times where nothing is usual yet: more than a busy spinning disk takes.
pub const SLOW_WITHOUT_A_PAST: (u64, u64) = (80 * MILLISECOND, 10 * MILLISECOND);
/// For so many commands, in so many ticks in a row.
pub const SLOW_COMMANDS: u64 = 6;
pub const SLOW_TICKS: u64 = 2;
/// What is usual is learnt from so many commands at a time.
pub const USUAL_COMMANDS: u64 = 8;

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
/// A port that carries traffic this long after an error has got over it.
pub const PORT_RECOVERY: u64 = 5 * SECOND;

/// A port's CRC and symbol errors, and its ACK timeouts, in [`LAPSE`]. A sound link has next to none of
/// the first, and each of the second stalls a QP for as long as its timeout.
pub const LINK_ERRORS: u64 = 10;
pub const ACK_TIMEOUTS: u64 = 3;
/// So many drops of a link within the time are a warning, and an error.
pub const FLAPS: [u64; 2] = [2, 3];
pub const FLAP_TIME: u64 = 600 * SECOND;
/// A link that is back sooner than this has flapped, and is not down.
pub const DOWN_TIME: u64 = 2 * SECOND;
/// Being paused for half of this time is a storm.
pub const STORM_TIME: u64 = 5 * SECOND;
/// Ticks without credit on InfiniBand, for each packet sent and in one second. Every busy port has some.
pub const WAITS_PER_PACKET: u64 = 10;
pub const WAITS: u64 = 1_000_000;
/// A QP is stuck once nothing has been acknowledged for this long, and its port has counted a timeout.
pub const STUCK_TIME: u64 = 2 * SECOND;

/// A flow on an uplink is large with so many samples, and at least one in so many of the uplink's bytes.
pub const LARGE_FLOW: (u64, u64) = (30, 20);
/// Together, such flows take this percentage of the uplink's speed; or where that is unknown, so many bits a second.
pub const BUSY_UPLINK: (u64, u64) = (25, 1_000_000_000);
/// A sibling is idle if it carries this many times less than the second largest of them.
pub const IDLE_SIBLING: u64 = 5;
