//! What the analysis reports as it happens. Field names are the keys of the JSON output.

use std::fmt;

use ibwatch_common::wire::{Operation, transport::Nak};
use serde::{Serialize, Serializer};

use super::{
    End, Moment,
    findings::Finding,
    management::{ConnectionChange, Reject, Transfer},
};

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Moment,
    pub what: What,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum What {
    Atomic(Atomic),
    Reject(Box<Reject>),
    Connection(Box<ConnectionChange>),
    Nak(Refusal),
    Terminate(Terminate),
    Rmpp(Box<Transfer>),
    Finding(Box<Finding>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum EventType {
    Atomic,
    Reject,
    Connection,
    Nak,
    Terminate,
    Rmpp,
    Finding,
}

impl What {
    pub fn event_type(&self) -> EventType {
        match self {
            Self::Atomic(_) => EventType::Atomic,
            Self::Reject(_) => EventType::Reject,
            Self::Connection(_) => EventType::Connection,
            Self::Nak(_) => EventType::Nak,
            Self::Terminate(_) => EventType::Terminate,
            Self::Rmpp(_) => EventType::Rmpp,
            Self::Finding(_) => EventType::Finding,
        }
    }

    /// None for a finding, whose evidence has already passed the QP filter.
    pub fn ends(&self) -> Option<[End; 2]> {
        Some(match self {
            Self::Atomic(atomic) => [atomic.requester, atomic.responder],
            Self::Reject(reject) => [reject.from, reject.to],
            Self::Connection(change) => [change.client, change.server],
            Self::Nak(refusal) => [refusal.from, refusal.to],
            Self::Terminate(terminate) => [terminate.from, terminate.to],
            Self::Rmpp(transfer) => [transfer.from, transfer.to],
            Self::Finding(_) => return None,
        })
    }
}

/// A 64-bit value from the wire. In JSON it is a string, since a number would lose its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hex(pub u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An atomic request joined to its response.
#[derive(Clone, Debug, Serialize)]
pub struct Atomic {
    pub requester: End,
    pub responder: End,
    #[serde(serialize_with = "operation_name")]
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
#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    pub from: End,
    pub to: End,
    #[serde(serialize_with = "nak_name")]
    pub kind: Nak,
    pub psn: u32,
    /// How long an RNR NAK tells the requester to wait.
    pub wait_ns: Option<u64>,
    pub request: Option<Refused>,
    /// The refused frame fills a path MTU that the responder has never been seen to accept.
    #[serde(skip)]
    pub unproven_mtu: Option<u16>,
}

/// The request that a NAK or Terminate refers to.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Refused {
    #[serde(serialize_with = "operation_name")]
    pub op: Operation,
    pub rkey: Option<u32>,
    pub remote_address: Option<Hex>,
    pub length: Option<u32>,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}", self.op.name())?;
        if let Some(length) = self.length {
            write!(f, " of {length} bytes")?;
        }
        match (self.remote_address, self.rkey) {
            (Some(address), Some(key)) => write!(f, " at {address} with key {key:#x}"),
            _ => Ok(()),
        }
    }
}

/// An RDMAP Terminate.
#[derive(Clone, Debug, Serialize)]
pub struct Terminate {
    pub from: End,
    pub to: End,
    pub layer: u8,
    pub error_type: u8,
    pub error_code: u8,
    pub reason: String,
    /// From the headers that it echoes.
    pub request: Option<Refused>,
    #[serde(skip)]
    pub is_access_error: bool,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde fixes the signature")]
fn operation_name<S: Serializer>(operation: &Operation, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(operation.name())
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde fixes the signature")]
fn nak_name<S: Serializer>(nak: &Nak, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(nak.name())
}
