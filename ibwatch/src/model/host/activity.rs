//! How far the PSNs of QPs have moved, for each QP and added up for each peer and process.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Owner, QueueFigures};
use crate::model::Timestamp;

/// Each is null where the driver does not give that PSN, or gives one that never moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// Since ibwatch first saw the QP, also in an interval.
    pub sent_packets: Option<u64>,
    pub received_packets: Option<u64>,
    pub sent_packets_per_second: Option<f64>,
    pub received_packets_per_second: Option<f64>,
    /// The listing that first showed the latest packet.
    pub last_sent: Option<Timestamp>,
    pub last_received: Option<Timestamp>,
    /// The port has moved enough between two listings for a PSN to wrap unseen, so the counts may be wrong
    /// by multiples of 2^24.
    #[serde(default)]
    pub may_have_wrapped: bool,
    /// Only where its queues are sampled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queues: Option<QueueFigures>,
}

impl Activity {
    /// Packets a second, both ways.
    pub fn rate(&self) -> f64 {
        self.sent_packets_per_second.unwrap_or(0.0) + self.received_packets_per_second.unwrap_or(0.0)
    }

    pub fn last_moved(&self) -> Option<Timestamp> {
        self.last_sent.max(self.last_received)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        fn sum<T: std::ops::Add<Output = T>>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).reduce(T::add)
        }
        Self {
            sent_packets: sum(self.sent_packets, other.sent_packets),
            received_packets: sum(self.received_packets, other.received_packets),
            sent_packets_per_second: sum(self.sent_packets_per_second, other.sent_packets_per_second),
            received_packets_per_second: sum(
                self.received_packets_per_second,
                other.received_packets_per_second,
            ),
            last_sent: self.last_sent.max(other.last_sent),
            last_received: self.last_received.max(other.last_received),
            may_have_wrapped: self.may_have_wrapped || other.may_have_wrapped,
            queues: self.queues.or(other.queues),
        }
    }
}

/// All QPs between an address of this host and a peer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeerActivity {
    pub device: String,
    pub address: Option<Address>,
    pub peer: Address,
    pub open_queue_pairs: u64,
    #[serde(flatten)]
    pub activity: Activity,
}

/// All QPs of a process, or of a kernel module.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProcessActivity {
    pub owner: Owner,
    pub state: OwnerState,
    pub open_queue_pairs: u64,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OwnerState {
    /// As far as is known. Without the probe, an exit shows only as QPs that close.
    #[default]
    Running,
    Stopped,
    Exited,
    Killed,
}
