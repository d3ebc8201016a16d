//! The kinds of finding, each with its evidence. Field names are JSON keys. A field that is added
//! must be optional, since stored logs lack it.

#![expect(clippy::struct_field_names, reason = "the names are JSON keys")]

use std::collections::BTreeMap;

use ibwatch_common::{layout::Protocol, wire::transport::Nak};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

pub use super::host::PortName;
use super::host::{CounterSaturated, LinkDown, QpStuck, SlowLink};
use super::{storage, switches, verdicts};
use crate::model::{
    Hex, Name, RefusedRequest, Timestamp,
    host::{CompletionError, OwnerChange, PortCounter, QpError, QueuePair},
    management::{Requested, Side, TransferOutcome},
    points::{LossLocated, SeveralPoints},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, strum::EnumDiscriminants)]
#[serde(tag = "kind", content = "evidence", rename_all = "snake_case")]
#[strum_discriminants(
    name(Kind),
    derive(PartialOrd, Ord, Hash, clap::ValueEnum, strum::IntoStaticStr, strum::Display),
    clap(rename_all = "snake_case"),
    strum(serialize_all = "snake_case")
)]
pub enum Evidence {
    NeverAnswered(NeverAnswered),
    WentSilent {
        #[serde(flatten)]
        unanswered: Unanswered,
        #[serde(serialize_with = "in_milliseconds")]
        last_answer: Option<Timestamp>,
        /// The requester may have been resending before the watch began.
        #[serde(default)]
        joined_late: bool,
    },
    RetryExceeded(RetryExceeded),
    LargePacketsLost {
        #[serde(flatten)]
        unanswered: Unanswered,
        /// None where the large frames are dropped before the point of capture.
        payload_bytes: Option<u32>,
        largest_answered_bytes: u32,
    },
    ResponsesLost {
        #[serde(flatten)]
        unanswered: Unanswered,
    },
    NakLoop {
        #[serde(flatten)]
        unanswered: Unanswered,
        sequence_naks: u32,
    },
    PsnReused {
        psn: u32,
        request: RefusedRequest,
        read: RefusedRequest,
    },
    MtuMismatch(MtuMismatch),
    PacketLoss(SeenBy<Losses>),
    RnrStall(SeenBy<RnrNaks>),
    AccessError(Refusal),
    RemoteError(Refusal),
    ConnectRejected(Rejected),
    ConnectTimeout {
        service_port: Option<u16>,
        attempts: u32,
    },
    ConnectionFlapping {
        service_port: Option<u16>,
        reconnects: u64,
        /// Of a storage controller, over all those reconnects.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stood_still_ns: Option<u64>,
    },
    SlowDisconnect {
        waited_ns: u64,
    },
    DscpMismatch {
        dscp: [u8; 2],
    },
    Congestion(SeenBy<Congestion>),
    OneSourcePort {
        source_port: u16,
        qp_pairs: u64,
    },
    AtomicContention {
        remote_address: Hex,
        rkey: Option<u32>,
        /// Another key is in use at the same address.
        #[serde(skip)]
        is_ambiguous: bool,
        cmp_swaps: u64,
        failed: u64,
        requesters: u64,
    },
    SerialReads {
        reads: u64,
        back_to_back: u64,
    },
    RmppStalled {
        class: u8,
        segments: u64,
        outcome: Option<TransferOutcome>,
    },
    HostDown(verdicts::HostDown),
    Partitioned(verdicts::Partitioned),
    ReceiverStuck(verdicts::ReceiverStuck),
    HostStalled(verdicts::HostStalled),
    LinkFlapping(SeenBy<verdicts::Outages>),
    LinkErrors(SeenBy<verdicts::SharedLoss>),
    Reordering(verdicts::SharedLoss),
    Incast(verdicts::Incast),
    PauseStorm(SeenBy<verdicts::PauseStorm>),
    SlowPath(verdicts::SlowPath),
    Straggler(verdicts::Straggler),
    SwitchDrops(Box<switches::SwitchDrops>),
    UnevenPaths(Box<switches::UnevenPaths>),
    SlowServer(storage::SlowServer),
    CommandsStuck(storage::CommandsStuck),
    CommandErrors(Box<storage::CommandErrors>),
    ControllerReset(storage::ControllerReset),
    CaptureLoss {
        missed: u64,
        packets: u64,
        protocol: Option<Protocol>,
    },
    DuplicatedCapture {
        copies: u64,
        packets: u64,
    },
    SeveralPoints(SeveralPoints),
    LossLocated(LossLocated),
    FlowTableFull {
        limit: u64,
        untracked_frames: u64,
    },
    DeepReordering {
        frames: u64,
    },
    PossibleCopies {
        frames: u64,
        /// Two captures that share frames, but could not be put on one clock.
        unaligned: Option<[String; 2]>,
    },
    OneDirection {
        packets: u64,
    },
    ClockJump {
        jumps: u64,
        /// Frames without a time stamp.
        #[serde(default)]
        untimed_frames: u64,
        untimed_operations: u64,
    },
    BlindSpot {
        #[serde(flatten)]
        port: PortName,
        packets: u64,
        sniffer: Option<String>,
        offloads: Option<bool>,
    },
    LocalError(CompletionError),
    QpError(QpError),
    QpSetupFailed(QpError),
    QpStuck(QpStuck),
    OwnerKilled(OwnerChange),
    OwnerStopped(OwnerChange),
    LinkDown(LinkDown),
    PortDiscards(PortCounts),
    AckTimeouts(PortCounts),
    SlowLink(SlowLink),
    CounterSaturated(CounterSaturated),
}

/// A request that is resent in vain.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unanswered {
    /// None on iWARP.
    pub psn: Option<u32>,
    pub resends: u32,
    pub silent_ns: u64,
    pub request: Option<RefusedRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NeverAnswered {
    #[serde(flatten)]
    pub unanswered: Unanswered,
    pub hop_limit: u8,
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

#[expect(clippy::ref_option, reason = "serde fixes the signature")]
fn in_milliseconds<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.in_milliseconds().to_string()).serialize(serializer)
}
