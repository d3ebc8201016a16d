//! The evidence of the rules across hosts. The host that a verdict is about is the finding's only end.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Timestamp,
    host::{OwnerChange, Stall},
    host_fact::{HostFact, Silence},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostDown {
    pub since: Timestamp,
    /// The peers that get no answer from it, and those from which it gets none.
    pub losing_peers: usize,
    pub lost_peers: usize,
    /// The peers with which it has exchanged answers since.
    pub working_peers: usize,
    pub fact: Option<HostFact>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Partitioned {
    pub since: Timestamp,
    /// Hosts answer each other if they share a prefix of this length, and else do not.
    pub prefix_length: u32,
    pub failing_pairs: usize,
    pub working_pairs: usize,
    /// One of the pairs that fail.
    pub example: [Address; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReceiverStuck {
    pub since: Timestamp,
    pub senders: usize,
    pub rnr_naks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostStalled {
    /// The last request of the job, and of this host.
    pub quiet_since: Timestamp,
    pub last_request: Timestamp,
    pub hosts: usize,
    pub step_ns: Option<u64>,
    /// Those that have sent their part of the last step, and wait for its part.
    pub waiting_peers: usize,
    /// Every request was seen to be acknowledged.
    pub all_acknowledged: bool,
    pub fact: Option<HostFact>,
    /// The rest of the job still moves data, and `quiet_since` is this host's.
    #[serde(default)]
    pub others_go_on: bool,
    /// Who waits for it, who for that one, and so on.
    #[serde(default)]
    pub waits: Vec<Wait>,
    /// The job already hung when the watch began, and the times above are that beginning.
    #[serde(default)]
    pub began_unseen: bool,
    /// Whether its rank has cleared messages for the collective that hangs.
    #[serde(default)]
    pub has_launched: Option<bool>,
    /// What that rank does.
    #[serde(default)]
    pub stall: Option<Stall>,
}

/// One port's wait for another's messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    pub waiter: Address,
    pub awaited: Address,
    pub messages: u64,
    /// In a hang, so far. In a job that moves, for each message on average.
    pub waited_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outages {
    pub times: usize,
    pub peers: usize,
    pub unreachable_ns: u64,
    pub latest: Silence,
}

/// In the last one to two minutes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SharedLoss {
    /// On the paths to and from the host, and with how many of its peers.
    pub losses: u64,
    pub packets: u64,
    pub peers: usize,
    pub stall_ns: u64,
    /// Where the frames show it, how many were lost or late on their way to the host, and from it.
    pub inbound: u64,
    pub outbound: u64,
    /// On all other paths in sight.
    pub other_losses: u64,
    pub other_packets: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Incast {
    #[serde(flatten)]
    pub loss: SharedLoss,
    pub dscp: Option<u8>,
    /// Whether ECN marks or CNPs were seen on these paths, and pause frames anywhere.
    pub marked: bool,
    pub paused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseStorm {
    pub mac: String,
    /// Empty for the whole link.
    pub priorities: Vec<u8>,
    pub pause_frames: u64,
    /// For how much of `during_ns` they held the link paused, if it has that speed.
    pub paused_ns: u64,
    pub during_ns: u64,
    pub gigabits_per_second: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowPath {
    pub round_trip_ns: u64,
    pub usual_ns: u64,
    pub compared_with: Reference,
    pub peers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    OwnPast,
    OtherPaths,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Straggler {
    /// How many were looked at, and their mean length. For a job without steps: zero, and the time looked at.
    pub steps: u64,
    pub step_ns: u64,
    /// What it adds to a step.
    pub added_ns: u64,
    /// Where it has no past to be compared with, the most that another machine adds.
    pub others_ns: u64,
    /// Before the others began to wait for it.
    #[serde(default)]
    pub usual_step_ns: Option<u64>,
    /// Who waits for it, who for that one, and so on.
    #[serde(default)]
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobSlowed {
    pub step_ns: u64,
    pub usual_step_ns: u64,
    pub machines: usize,
    /// Where only PSNs are seen, the steps are zero, and these are its packets a second: now, and before.
    #[serde(default)]
    pub packet_rates: Option<[u64; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowNic {
    /// Within its quickest message, and within that of a usual port of its job.
    pub bits_per_second: u64,
    pub usual_bits_per_second: u64,
    /// Those that are quicker with other ports.
    pub peers: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RankFailed {
    pub time: Timestamp,
    #[serde(flatten)]
    pub change: OwnerChange,
    /// The other ranks of its machine that ended in the same way and at the same moment.
    pub together: usize,
    /// The other ranks of its job that have ended since, and how long it took until the first did.
    pub ended_since: usize,
    pub lead_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobStalled {
    pub quiet_since: Timestamp,
    pub quiet_ns: u64,
    /// The longest quiet after which it has gone on.
    pub longest_pause_ns: u64,
    pub machines: usize,
    /// Zero where only frames are seen.
    pub ranks: usize,
    /// No machine went on without another, as when a job is cancelled.
    #[serde(default)]
    pub stopped_together: bool,
    /// It was already quiet when the watch began, and `quiet_since` is that beginning.
    #[serde(default)]
    pub began_unseen: bool,
    /// Whether any of its ranks waits for a message. None where that cannot be seen.
    #[serde(default)]
    pub is_waiting: Option<bool>,
    /// Who waits for the machine that has been waited for longest, who for that one, and so on.
    #[serde(default)]
    pub waits: Vec<Wait>,
}
