//! The evidence of what frames and ports show. Field names are JSON keys. A field that is added
//! must be optional, since stored logs lack it.

#![expect(clippy::struct_field_names, reason = "the names are JSON keys")]

use std::collections::BTreeMap;

use ibwatch_common::{
    layout::Protocol,
    wire::{Address, transport::Nak},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::host::PortName;
use super::switches;
use crate::model::{
    KeyUse, Name, RefusedRequest,
    host::{CompletionError, PortCounter, QueuePair},
    management::{Requested, Side},
};

/// A request that is resent in vain.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Unanswered {
    /// None on iWARP.
    pub psn: Option<u32>,
    pub resends: u32,
    pub silent_ns: u64,
    pub request: Option<RefusedRequest>,
    /// Another connection between the same two hosts has been answered meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub others_work: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_mac: Option<Box<WrongMac>>,
}

/// The frames for `address` go to `mac`, though it sends from `own_mac`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WrongMac {
    pub address: Address,
    pub mac: String,
    pub own_mac: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeverAnswered {
    #[serde(flatten)]
    pub unanswered: Unanswered,
    pub hop_limit: u8,
    /// Neither host's frames go to the other's MAC.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub via_router: bool,
    /// The requester's and the peer's, where they may keep the two apart.
    #[serde(default)]
    pub partition_keys: [Option<u16>; 2],
    /// The requester's and the peer's, if they differ.
    pub roce_versions: Option<[Protocol; 2]>,
    /// The requester may have been resending before the watch began.
    #[serde(default)]
    pub joined_late: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum MtuMismatch {
    /// An invalid-request NAK on a frame of a size that has never been accepted.
    Refused { request: Option<RefusedRequest>, psn: u32, payload_bytes: u16 },
    /// The two ends cut their messages differently.
    Segmented { path_mtu: [u16; 2] },
}

/// A NAK or Terminate that ends a connection, or the completion that the requester got for it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Refusal {
    Nak {
        request: Option<RefusedRequest>,
        psn: u32,
        nak: Option<Nak>,
        /// The refused read's or atomic's number among those in flight, if it was not the only one.
        outstanding: Option<u16>,
        /// How many the handshake had granted.
        agreed: Option<u16>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key_use: Option<KeyUse>,
    },
    Terminate {
        request: Option<RefusedRequest>,
        layer: u8,
        error_type: u8,
        error_code: u8,
        reason: Option<String>,
    },
    Completion(Box<CompletionError>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    pub service_port: Option<u16>,
    pub service: Option<Name>,
    pub by: Option<Side>,
    pub reason: Name,
    pub reason_code: Option<u16>,
    pub detail: Option<String>,
    pub nvme_status: Option<u8>,
    /// Only where the reject objects to something in it.
    pub requested: Option<Box<Requested>>,
}

/// Frames name the two hosts. The counters of this host's port, or of a switch's, name neither.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SeenBy<T> {
    Wire(T),
    Port(PortCounts),
    Switch(Box<switches::SwitchPortCounts>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Losses {
    pub losses: u64,
    pub packets: u64,
    pub loss_rate: f64,
    pub retransmitted_frames: u64,
    pub sequence_naks: u64,
    /// None on iWARP, where TCP recovers out of sight.
    pub stall_ns: Option<u64>,
    /// Which frames went missing or came late, where that shows.
    pub direction: Option<Direction>,
    /// How many of the losses were only reordering, if that is a main cause.
    pub reordered: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// On the way to the responder.
    Requests,
    Responses,
    Both,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RnrNaks {
    pub rnr_naks: u64,
    pub timer_ms: Option<f64>,
    /// The refused request takes no receive buffer, so the responder waits for a page.
    #[serde(default)]
    pub page_faults: bool,
    /// None where the capture lacks the requests.
    pub stall_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Congestion {
    Marks { ecn_marked: u64, cnps: u64, packets: u64 },
    Pauses { pause_frames: u64, priorities: Vec<u8> },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortCounts {
    #[serde(flatten)]
    pub port: PortName,
    pub packets: u64,
    /// The counters cover only so many of the last nanoseconds, and not the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_ns: Option<u64>,
    /// None for a counter that the driver lacks.
    #[serde(flatten)]
    pub counters: BTreeMap<PortCounter, Option<u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RetryExceeded {
    #[serde(flatten)]
    pub port: PortName,
    /// None where the driver lacks the counter, and it is inferred.
    #[serde(rename = "retry_exceeded")]
    pub counted: Option<u64>,
    /// The QPs that failed or closed at that moment: the likeliest of them, and how many in all.
    pub candidates: Vec<QueuePair>,
    pub candidate_count: Option<usize>,
    /// With this, the one candidate is certain.
    pub completion: Option<Box<CompletionError>>,
}
