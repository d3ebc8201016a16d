//! What the rules across hosts read and give. Field names are JSON keys.
//!
//! An instance sums up each tick in a [`Digest`], applies the rules to it, and logs it, so that `explain`
//! can apply the same rules to the digests of many. Only addresses and packets are required: hosts that
//! offload, and older logs, tell no more.

use std::ops::AddAssign;

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::host_fact::{HostFact, HostState, Silence};
use super::{
    Timestamp,
    finding::Finding,
    inventory::{Job, Machine},
    switches::{DropDigest, PortDigest},
};

/// How many hosts, and pairs of them, are followed.
pub const HOST_LIMIT: usize = 8192;
pub const PAIR_LIMIT: usize = 16_384;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What has changed in one tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    /// The end of the tick.
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathDigest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostDigest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<PauseDigest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<HostFact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drops: Vec<DropDigest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switch_ports: Vec<PortDigest>,
}

impl Digest {
    pub fn rows(&self) -> usize {
        self.paths.len()
            + self.hosts.len()
            + self.pauses.len()
            + self.facts.len()
            + self.drops.len()
            + self.switch_ports.len()
    }
}

/// One direction between two hosts. Counts are those of the tick. Answers and losses stand under the requester.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PathDigest {
    pub source: Address,
    pub destination: Address,
    pub packets: u64,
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
    pub loss: Option<Loss>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rnr_naks: u64,
    /// An ECN mark or a CNP was seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marked: bool,
    /// Only beside a loss.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dscp: Option<u8>,
}

/// New messages, without the empty writes that serve as keep-alives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub count: u64,
    /// The latest so far, of this tick or an earlier one.
    pub last: Timestamp,
    /// No frame has come back since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unacknowledged: bool,
    /// None unless the two hosts exchange the same numbers of requests, step after step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub balance: Option<Balance>,
}

/// How far the source has got in an exchange, beside the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    /// It waits for the destination's requests.
    Ahead,
    Even,
    Behind,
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
pub struct HostDigest {
    pub address: Address,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Steps,
    /// Requests that it received within 100 µs of one from another sender.
    #[serde(default, skip_serializing_if = "is_default")]
    pub received_together: u64,
}

/// The steps that ended in a tick. A step runs from one burst of a host's requests to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Steps {
    pub count: u64,
    pub total_ns: u64,
    pub requests: u64,
    /// The steps with think time: a long wait from the last request that the host sent or received to its
    /// own next one.
    pub thinking: u64,
    /// The sum of the longest such wait in each.
    pub think_ns: u64,
    /// Those in which it began with a request that came well after the host's own last one: a peer was waiting.
    pub awaited: u64,
}

impl AddAssign for Steps {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in [
            (&mut self.count, other.count),
            (&mut self.total_ns, other.total_ns),
            (&mut self.requests, other.requests),
            (&mut self.thinking, other.thinking),
            (&mut self.think_ns, other.think_ns),
            (&mut self.awaited, other.awaited),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// The pause frames of one port.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PauseDigest {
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

/// A host's traffic since the start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostFigures {
    pub address: Address,
    pub peers: usize,
    /// Its own requests, and those that were made of it.
    pub sent: HostTraffic,
    pub received: HostTraffic,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HostTraffic {
    pub packets: u64,
    pub bytes: u64,
    pub losses: u64,
    pub stall_ns: u64,
    /// The median and the highest of the paths' medians for each second.
    pub round_trip_ns: Option<u64>,
    pub worst_round_trip_ns: Option<u64>,
    /// The latest request; or packet, where single requests are not seen.
    pub last_active: Option<Timestamp>,
}

/// What one instance has logged, on its own clock.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// In order of time. Ticks in which nothing changed may be left out.
    pub digests: Vec<Digest>,
    /// Each line of a finding with its time, in order. Those of the summary come last, with the summary's time.
    pub findings: Vec<(Timestamp, Finding)>,
    /// Those of its host.
    pub addresses: Vec<Address>,
    /// How long it is known to have watched.
    pub end: Timestamp,
}

/// What the rules make of several instances. Times are on one clock.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// Each time that a finding was raised, became graver, was explained or resolved.
    pub changes: Vec<(Timestamp, Finding)>,
    /// As a summary lists them: the gravest first.
    pub findings: Vec<Finding>,
    pub hosts: Vec<HostFigures>,
    pub machines: Vec<Machine>,
    pub jobs: Vec<Job>,
    /// For each history, the nanoseconds that were added to its times.
    pub clock_offsets: Vec<i64>,
    pub end: Timestamp,
}
