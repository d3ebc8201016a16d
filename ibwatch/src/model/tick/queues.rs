//! The rows of a tick that tell what a rank's queues show. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LatestStep, is_default};
use crate::model::Timestamp;

/// The QPs of one process between two ports. Counts are since its previous row. With neither part, they have closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueRow {
    pub pid: u32,
    pub address: Address,
    pub peer: Address,
    /// Between two looks at the queues.
    pub period_ns: u64,
    /// Those were listings, which show how the queues stand but time nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_listed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub receives: Option<Receives>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sends: Option<Sends>,
}

/// How the rank has waited for the peer's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Receives {
    pub messages: u64,
    /// The latest message so far. None if it came before the watch began.
    pub last: Option<Timestamp>,
    /// Since when no message has come, or since the first of those that are open was cleared.
    pub unchanged_since: Timestamp,
    /// The messages that are cleared and have not come.
    pub open: u32,
    /// Summed over the messages that were open.
    pub waited_ns: u64,
    /// All messages that the QPs have ever received, and the power of two at which that count wraps.
    pub position: [u32; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<LatestStep>,
    /// A queue can no longer be read.
    #[serde(skip_serializing_if = "is_default")]
    pub is_uncertain: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sends {
    #[serde(skip_serializing_if = "is_default")]
    pub unacknowledged: u32,
    /// The time before its messages in which the rank neither sent nor received another, and awaited no acknowledgement.
    pub idle_ns: u64,
    /// The time in which sends were outstanding.
    #[serde(skip_serializing_if = "is_default")]
    pub busy_ns: u64,
    /// While sends were outstanding, had it had the port to itself.
    #[serde(skip_serializing_if = "is_default")]
    pub bytes_per_second: Option<u64>,
    /// Few samples have caught a send, so that is only the least that the rate can be.
    #[serde(skip_serializing_if = "is_default")]
    pub is_rough: bool,
}

impl QueueRow {
    /// Only how things stand, so that it can be told again.
    #[must_use]
    pub fn without_counts(self) -> Self {
        Self {
            receives: self.receives.map(|receives| Receives { messages: 0, waited_ns: 0, ..receives }),
            sends: self.sends.map(|sends| Sends { idle_ns: 0, busy_ns: 0, ..sends }),
            ..self
        }
    }
}
