//! All that a transport can tell the rest of the analysis. It changes nothing there itself.

use ibwatch_common::{
    layout::Head,
    wire::{Operation, Psn},
};

use super::{Connection, FlowId};
use crate::model::{Atomic, Event, Moment, RefusedRequest, Span};

/// Each `FlowId` is the requester's flow.
#[derive(Debug)]
pub enum Emission {
    /// A request has been answered at its first try.
    Completed {
        flow: FlowId,
        operation: Operation,
        span: Span,
    },
    Atomic {
        flow: FlowId,
        atomic: Atomic,
        at: Moment,
    },
    Stalled(FlowId, Stall),
    /// At each tick, for as long as it lasts.
    Silent(FlowId, Silence),
    /// A flow that was silent has been answered.
    Answered(FlowId),
    Profile(FlowId, Profile),
    Ended(Connection),
    Event(Event),
}

/// What a flow's records have shown of how its QP is set up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub source_port: u16,
    pub dscp: Option<u8>,
    pub hop_limit: u8,
    /// The payload of frames that are not the last of their message.
    pub mtu: Option<u16>,
    /// What the connection manager agreed on.
    pub agreed_mtu: Option<u16>,
    /// The most reads and atomics that were outstanding at once.
    pub deepest_pipeline: u16,
    /// How many requests and responses have made a record, up to 255.
    pub records: u8,
    /// It has resent something that it is still waiting for.
    pub is_recovering: bool,
}

impl Profile {
    pub fn note(&mut self, head: &Head) {
        (self.dscp, self.hop_limit) = (Some(head.traffic_class >> 2), head.hop_limit);
        self.records = self.records.saturating_add(1);
    }

    pub fn note_pipeline(&mut self, depth: usize) {
        self.deepest_pipeline = self.deepest_pipeline.max(depth.try_into().unwrap_or(u16::MAX));
    }
}

/// Time in which a requester made no progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub cause: StallCause,
    /// From the first try.
    pub span: Span,
    /// The nanoseconds of it that no earlier stall has covered.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallCause {
    /// Emitted once, when the requester has recovered.
    Loss,
    /// Emitted at each RNR NAK too, since those may go on for ever.
    Rnr,
}

/// A request that has been resent in vain.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    pub psn: Psn,
    pub since: Moment,
    pub latest: Moment,
    pub resends: u32,
    pub request: Option<RefusedRequest>,
    /// Whether the peer has ever answered, and when it was last seen to.
    pub has_answered: bool,
    pub last_answer: Option<Moment>,
    /// The payload that does not get through, and the largest that did, if that is smaller.
    pub too_large: Option<(u32, u32)>,
}
