//! The rows of a tick that tell of traffic. Field names are JSON keys.

use std::ops::AddAssign;

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{Timestamp, host_fact::Silence};

/// One direction between two ports. Counts are those of the tick. Answers and losses stand under the requester.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PathRow {
    pub source: Address,
    pub destination: Address,
    pub packets: u64,
    /// The packets were counted by the PSNs of QPs. Their times are those of listings, and may be seconds late.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_queues: bool,
    /// Without it, the end of the tick stands for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_packet: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: u64,
    /// None where single requests are not seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Option<Requests>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_answer: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub round_trip: Option<RoundTrip>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub loss: Option<Box<Loss>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rnr_naks: u64,
    /// An ECN mark or a CNP was seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marked: bool,
    /// Only beside a loss.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dscp: Option<u8>,
    /// Only where the destination clears each message before the source sends it, or the two exchange messages in steps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: Option<Waits>,
}

impl PathRow {
    pub fn loss(&self) -> Loss {
        self.loss.as_deref().copied().unwrap_or_default()
    }
}

/// How the destination has waited for the source's messages, since the path's previous row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Waits {
    #[serde(skip_serializing_if = "is_default")]
    pub basis: Basis,
    pub messages: u64,
    /// The latest message so far, of this tick or an earlier one.
    pub last: Timestamp,
    /// The messages that are waited for, at the end of the tick.
    #[serde(skip_serializing_if = "is_default")]
    pub open: u32,
    /// Summed over the messages that were open.
    pub waited_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<LatestStep>,
    /// Within the quickest message of several frames.
    #[serde(skip_serializing_if = "is_default")]
    pub peak_bytes_per_second: Option<u64>,
    /// The capture has lately missed a frame, which may have ended a message.
    #[serde(skip_serializing_if = "is_default")]
    pub is_uncertain: bool,
    /// The counts have begun afresh, as on new connections.
    #[serde(skip_serializing_if = "is_default")]
    pub is_new: bool,
}

/// How a wait is known.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The receiver has cleared the message.
    #[default]
    ClearToSend,
    /// The receiver has sent its own part of an exchange that recurs in every step. Only the wait that is open is known.
    Exchange,
    /// As the first, but by the receiver's queues. Rows of queues have such waits, and those of paths never.
    #[serde(skip)]
    Queues,
}

/// Places a path's latest message, and the one to come, in the step before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LatestStep {
    pub messages: u64,
    /// From the latest message's counterpart in that step to the latest message.
    pub length_ns: u64,
    /// From that counterpart to the message that followed it.
    pub next_ns: Option<u64>,
    /// By how much the time of that message may be wrong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slack_ns: u64,
}

/// New messages, without the empty writes that serve as keep-alives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub count: u64,
    /// The latest so far, of this tick or an earlier one.
    pub last: Timestamp,
    /// Of that request, so that another instance's sight of it can be known. Older logs lack it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub psn: Option<u32>,
    /// No frame has come back since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unacknowledged: bool,
}

/// Of sends and writes; of reads and atomics where there are no others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RoundTrip {
    pub samples: u64,
    pub min_ns: u64,
    pub median_ns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub of_reads: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Loss {
    /// Recoveries. The next four are among them; the cause of the others is not known.
    pub count: u64,
    pub requests_lost: u64,
    pub responses_lost: u64,
    /// Only overtaken.
    pub requests_late: u64,
    pub responses_late: u64,
    /// Time without progress, whether or not the requester has recovered.
    pub stall_ns: u64,
    /// The longest of the recoveries in which nothing came back.
    #[serde(skip_serializing_if = "is_default")]
    pub silence: Option<Silence>,
}

impl AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in [
            (&mut self.count, other.count),
            (&mut self.requests_lost, other.requests_lost),
            (&mut self.responses_lost, other.responses_lost),
            (&mut self.requests_late, other.requests_late),
            (&mut self.responses_late, other.responses_late),
            (&mut self.stall_ns, other.stall_ns),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// The timing of a host's requests, to all its peers together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TimingRow {
    pub address: Address,
    /// Requests that it received within 100 µs of one from another sender.
    #[serde(default, skip_serializing_if = "is_default")]
    pub received_together: u64,
    /// The time before its messages in which they were cleared, if they need to be, and it neither sent nor received another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_ns: u64,
    /// The part of that in which a peer had already gone ahead with its own data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_ns: u64,
}

/// The pause frames of one port.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PauseRow {
    pub mac: String,
    /// The one address that sends RDMA frames from that MAC.
    pub host: Option<Address>,
    /// Empty for a pause of the whole link.
    pub priorities: Vec<u8>,
    pub frames: u64,
    /// What their quanta come to at that speed.
    pub paused_ns: u64,
    pub gigabits_per_second: u64,
}
