//! What the analysis reports as it happens. Field names are the keys of the JSON output.

use ibwatch_common::wire::{Operation, transport::Nak};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    End, Hex, KeyUse, Moment, RefusedRequest, Terminate,
    finding::Finding,
    host::{CompletionError, OwnerChange, QpError},
    management::{ConnectionChange, Reject, Transfer},
    storage::{CommandError, Reset},
};

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Moment,
    pub kind: EventKind,
}

#[derive(Clone, Debug)]
pub enum EventKind {
    Atomic(Atomic),
    Reject(Box<Reject>),
    Connection(Box<ConnectionChange>),
    Nak(NakEvent),
    Terminate(Terminate),
    Rmpp(Box<Transfer>),
    Finding(Box<Finding>),
    CompletionError(Box<CompletionError>),
    QpError(Box<QpError>),
    Owner(Box<OwnerChange>),
    CommandError(Box<CommandError>),
    Reset(Box<Reset>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[clap(rename_all = "snake_case")]
pub enum EventType {
    Atomic,
    Reject,
    Connection,
    Nak,
    Terminate,
    Rmpp,
    Finding,
    CompletionError,
    QpError,
    Owner,
    CommandError,
    Reset,
}

impl EventKind {
    pub fn event_type(&self) -> EventType {
        match self {
            Self::Atomic(_) => EventType::Atomic,
            Self::Reject(_) => EventType::Reject,
            Self::Connection(_) => EventType::Connection,
            Self::Nak(_) => EventType::Nak,
            Self::Terminate(_) => EventType::Terminate,
            Self::Rmpp(_) => EventType::Rmpp,
            Self::Finding(_) => EventType::Finding,
            Self::CompletionError(_) => EventType::CompletionError,
            Self::QpError(_) => EventType::QpError,
            Self::Owner(_) => EventType::Owner,
            Self::CommandError(_) => EventType::CommandError,
            Self::Reset(_) => EventType::Reset,
        }
    }

    /// None for a finding and for storage, whose evidence has already passed the QP filter, and for an owner.
    pub fn ends(&self) -> Option<[End; 2]> {
        Some(match self {
            Self::Atomic(atomic) => [atomic.requester, atomic.responder],
            Self::Reject(reject) => [reject.from, reject.to],
            Self::Connection(change) => [change.client, change.server],
            Self::Nak(nak) => [nak.from, nak.to],
            Self::Terminate(terminate) => [terminate.from, terminate.to],
            Self::Rmpp(transfer) => [transfer.from, transfer.to],
            Self::CompletionError(error) => error.qp.ends(),
            Self::QpError(error) => error.qp.ends(),
            Self::Finding(_) | Self::Owner(_) | Self::CommandError(_) | Self::Reset(_) => return None,
        })
    }
}

/// An atomic request joined to its response.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Atomic {
    pub requester: End,
    pub responder: End,
    pub op: Operation,
    pub rkey: u32,
    pub remote_address: Hex,
    pub operand: Hex,
    pub operand_mask: Option<Hex>,
    pub compare: Option<Hex>,
    pub compare_mask: Option<Hex>,
    pub original: Hex,
    /// What the operation left in memory.
    pub result: Hex,
    pub swapped: Option<bool>,
    pub latency_ns: Option<u64>,
}

/// A NAK.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NakEvent {
    pub from: End,
    pub to: End,
    pub kind: Nak,
    pub psn: u32,
    /// How long an RNR NAK tells the requester to wait.
    pub wait_ns: Option<u64>,
    pub request: Option<RefusedRequest>,
    #[serde(skip)]
    pub context: NakContext,
}

/// What the connection's earlier frames add to a NAK. Only the rules read it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NakContext {
    /// The refused frame fills a path MTU that the responder has never been seen to accept.
    pub unproven_mtu: Option<u16>,
    /// The refused request takes no receive buffer.
    pub needs_no_buffer: bool,
    /// The refused read's or atomic's number among those in flight, and how many the handshake granted.
    pub outstanding: Option<u16>,
    pub agreed_read_depth: Option<u16>,
    /// The handshake has allowed the requester no retry after an RNR NAK.
    pub has_no_rnr_retries: bool,
    pub key_use: Option<KeyUse>,
}
