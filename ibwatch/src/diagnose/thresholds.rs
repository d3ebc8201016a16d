//! Every figure by which a rule across hosts decides. `docs/verdicts.md` states them for users.

use crate::model::{Duration, time};

pub const TICK: Duration = Duration::from_secs(1);
pub const LAPSE: Duration = Duration::from_nanos(time::LAPSE);
pub const IDLE_LIMIT: Duration = Duration::from_nanos(time::IDLE_LIMIT);
pub const TROUBLE_LIMIT: Duration = Duration::from_nanos(time::TROUBLE_LIMIT);

/// So many peers that lose one host, or are refused by it, set it apart.
pub const SEVERAL_PEERS: usize = 2;
/// A connection that fails this soon after its responder lost a peer fails because the job is ending.
pub const CASCADE: Duration = Duration::from_secs(120);
/// An effect may begin this long after its cause has ended, as a storage server is slow while it catches up.
pub const AFTERMATH: Duration = Duration::from_secs(10);
/// A partition with no host in common needs so many pairs that fail, and half as many that work.
pub const PARTITIONED_PAIRS: usize = 4;
/// A receiver that has accepted nothing for this long is not merely slow.
pub const REFUSING_TIME: Duration = Duration::from_secs(5);
/// RNR NAKs come at least every 655 ms.
pub const RNR_GAP: Duration = Duration::from_secs(2);

/// A link drops if its outages within this time have cost so many resends, summed over the peers.
pub const OUTAGE_RESENDS: u64 = 6;
pub const FLAPPING_TIME: Duration = Duration::from_secs(600);
/// Anything shorter is a lost burst. No link comes back so soon.
pub const SHORTEST_OUTAGE: Duration = Duration::from_millis(50);

/// Where loss could do the same, an outage must have cut off this percentage of the host's peers.
pub const CUT_OFF_PERCENT: u64 = 90;
/// Tries this close together meet the same state of the link.
pub const SAME_INSTANT: Duration = Duration::from_millis(1);

/// The losses on a host's paths: at least so many, and one in so many packets.
pub const SHARED_LOSSES: u64 = 5;
pub const LOSS_RATE: u64 = 1000;
/// One loss holds up a whole job whose ranks wait for each other. There fewer suffice, if no other path has any.
pub const LONE_LOSSES: u64 = 3;
pub const LONE_LOSS_RATE: u64 = 20_000;
/// The peers other than the worst have at least one in so many of them.
pub const SPREAD: u64 = 10;
/// The odds against even loss falling on one host's paths as much as it has.
pub const ODDS: f64 = 100.0;
/// Incast takes so many senders, and this percentage of the losses on their way in.
pub const INCAST_SENDERS: usize = 3;
pub const INCAST_INBOUND_PERCENT: u64 = 90;

/// A port that holds its link paused for this percentage of the time, for so long, makes a storm.
pub const PAUSED_PERCENT: u64 = 30;
pub const PAUSE_TIME: Duration = Duration::from_secs(2);
/// A link that carries less than one RoCE frame of the usual least size for each pause frame stands still.
pub const BYTES_BETWEEN_PAUSES: u64 = 1024;
/// Every port of a switch is read within this time.
pub const POLLING_TIME: Duration = Duration::from_secs(30);

/// A switch drops frames once it has told of so many, and a port's link is bad with so many damaged ones; each
/// within a minute of the one before.
pub const DROP_REPORTS: u64 = 3;
pub const DAMAGED_FRAMES: u64 = 10;

/// A path is judged by the quickest of its last round trips: at least so many, of at least two ticks.
pub const ROUND_TRIPS: u64 = 6;
/// That must be so many times what is usual, and exceed it by so much. Load alone moves a path's own figure.
pub const ABOVE_OWN_PAST: (u64, Duration) = (10, Duration::from_nanos(500_000));
pub const ABOVE_OTHER_PATHS: (u64, Duration) = (4, Duration::from_nanos(50_000));
pub const OTHER_PATHS: usize = 3;
/// Messages within this factor in size are alike.
pub const LIKE_SIZE: u64 = 4;

/// A job has a rhythm after so many steps, or ticks with traffic.
pub const RHYTHM: u64 = 6;
/// It has gone quiet after this long and so many steps. Where the input ends, the last figure is enough.
pub const QUIET_TIME: Duration = Duration::from_secs(10);
pub const QUIET_STEPS: u64 = 5;
pub const QUIET_AT_THE_END: Duration = Duration::from_secs(3);
/// By how much the clocks of two machines may differ unnoticed.
pub const CLOCK_SKEW: Duration = Duration::from_millis(50);
/// Processes that stop or end closer together than this did so together.
pub const TOGETHER: Duration = Duration::from_millis(500);
/// On one machine, a rank that ends this long before the next has not ended with it.
pub const PLAIN_LEAD: Duration = Duration::from_millis(100);
/// How long to wait for the traffic to stop, and for the news of the other processes.
pub const FACT_WAIT: Duration = Duration::from_secs(3);

/// A scheduler's SIGKILL reaches all ranks of one machine within the first time, and the next machine within the second.
pub const KILLED_TOGETHER: Duration = Duration::from_secs(1);
pub const KILL_SPREAD: Duration = Duration::from_secs(15);
/// A job that still moves data this long after a rank has ended did not need that rank. A listing of QPs can be ten seconds late.
pub const GOES_ON: Duration = Duration::from_secs(15);
/// A hang is an error after this long, and so many times the job's longest pause. Until then it may be a checkpoint.
pub const HANG_IS_CERTAIN: (Duration, u64) = (Duration::from_secs(120), 3);

/// Links agree on a job's step if the shorter is this percentage of the longer. A part of a step is at most half of it.
pub const SAME_STEP_PERCENT: u64 = 60;
/// Waits are summed over windows of so many steps, since a tick may fall on any part of one; or of this time.
pub const WINDOW_STEPS: u64 = 2;
pub const WINDOW_WITHOUT_STEPS: Duration = Duration::from_secs(2);
/// So many windows show how much waits vary. They are compared with a past of at least so many, of which what is older
/// than the limit fades.
pub const RECENT_WINDOWS: usize = 6;
pub const PAST_WINDOWS: usize = 3;
pub const PAST_LIMIT: Duration = Duration::from_secs(600);
/// A straggler leads by so many standard errors, since the test is made in every window, for weeks. A sign that only
/// confirms another needs fewer.
pub const CERTAINTY: f64 = 12.0;
pub const ABOVE_NOISE: f64 = 2.0;
/// Where the waits point elsewhere, a straggler must hold messages back for this share of the time.
pub const HELD_ALONE: f64 = 0.1;
/// A machine is not worth draining unless its job's steps take this percentage of their usual time.
pub const COSTLY_PERCENT: u64 = 105;
/// Where resends take this percentage of the time, they are what the job waits for.
pub const NETWORK_PERCENT: u64 = 2;
/// Of what a step has gained: a straggler's own gaps have gained most. Its sends take no longer at all, so a little shows the network.
pub const OWN_SHARE: f64 = 0.5;
pub const NETWORK_SHARE: f64 = 0.15;
/// A job has slowed when its steps take this percentage of their usual time. Batches differ by less.
pub const SLOWED_PERCENT: u64 = 125;
/// Where only PSNs are seen, packets are counted over windows of this time, which outlasts a late listing.
pub const PACKET_WINDOW: Duration = Duration::from_secs(10);
/// A port is slow below this percentage of the others' rate, in so many windows. Links and PCIe fall back to half.
pub const SLOW_NIC_PERCENT: u64 = 65;
pub const RATE_WINDOWS: usize = 3;

/// Without a past, a machine is compared with its like over so many steps, which no hiccup outweighs. It must hold them up for
/// this share of the time, and for this multiple of what the next does: the machine after a straggler seems to for one computation.
pub const OUTLIER_STEPS: u64 = 8;
pub const OUTLIER_SHARE: f64 = 0.33;
pub const ABOVE_ITS_LIKE: f64 = 1.15;
/// Machines do the same if the least of their figures is this share of the greatest. A window may cut a step in two.
pub const ALIKE: f64 = 0.7;

/// Whether `part` is at least `percent` of `whole`.
pub fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// The same for lengths of time.
pub fn lasts(part: Duration, percent: u64, whole: Duration) -> bool {
    reaches(part.nanos(), percent, whole.nanos())
}

/// Settings are judged again no sooner than this, since the ranks of a large job start over several seconds.
pub const SETTINGS_PERIOD: Duration = Duration::from_secs(3);
/// The least memory that a job must be able to lock: on any machine, which is Linux's default; and on one with GPUs,
/// whose jobs register their buffers whole.
pub const LOCKED_BYTES: [u64; 2] = [8 << 20, 1 << 30];
