//! All that a transport can tell the rest of the analysis. It changes nothing there itself.

use std::num::NonZeroU64;

use ibwatch_common::{
    layout::{Purpose, TransportRecord},
    wire::{Operation, Psn},
};

use super::{Connection, FlowId};
use crate::model::{Atomic, Event, LossCause, Moment, RefusedRequest, Span};

/// Each `FlowId` is the requester's flow. What nearly every record emits has lists of its own, which are routed last.
#[derive(Debug, Default)]
pub struct Emissions {
    pub rare: Vec<Emission>,
    pub completions: Vec<Completion>,
    /// The last frames of new messages, other than empty writes.
    pub messages: Vec<(FlowId, Message)>,
}

impl Emissions {
    #[inline(never)]
    pub fn push(&mut self, emission: Emission) {
        self.rare.push(emission);
    }

    #[inline]
    pub fn extend(&mut self, emissions: impl IntoIterator<Item = Emission>) {
        emissions.into_iter().for_each(|emission| self.push(emission));
    }
}

/// A request has been answered at its first try.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub flow: FlowId,
    pub operation: Operation,
    pub span: Span,
}

/// A tick may have one for every flow, so what is large is boxed.
#[derive(Debug)]
pub enum Emission {
    /// If the capture has missed frames before a request, they have ended no more than so many messages.
    MayHaveMissed(FlowId, u32),
    /// A record that is still in the ring may tell of messages of this tick.
    CountsPending(FlowId),
    /// An ACK has covered more than was seen of the flow's requests.
    AcknowledgedUnseen(FlowId),
    Atomic {
        flow: FlowId,
        atomic: Box<Atomic>,
        at: Moment,
    },
    Stalled(FlowId, Stall),
    /// A requester that had to resend has got on again.
    Recovered {
        flow: FlowId,
        cause: Option<LossCause>,
        span: Span,
        /// How often it resent, if neither an answer nor a NAK came in between.
        unanswered_resends: Option<u32>,
    },
    /// At a tick, if they have changed. None once the requester has got past them.
    Retrying(FlowId, Option<Box<Retries>>),
    /// A connection has carried its first request, or a larger frame than before.
    Working {
        flow: FlowId,
        opened: Moment,
        payload: u32,
    },
    PsnReused(FlowId, Box<PsnReuse>),
    /// It has resent after an RNR NAK, though its handshake allowed no retry.
    RetriedAfterRnr(FlowId),
    /// Only on connections that carry storage commands.
    Progress(FlowId, Progress),
    Ended(Box<Connection>),
    Event(Box<Event>),
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub at: Moment,
    pub psn: u32,
    pub dscp: u8,
    /// More than one only under sampling, which may also tell of them late.
    pub count: u32,
    /// How much later it may have come. Zero unless requests are sampled.
    pub resolution_ns: u32,
    /// No earlier one is known on its flow.
    pub is_first: bool,
    pub purpose: Purpose,
    /// From its first frame to its last.
    pub bytes_per_second: Option<NonZeroU64>,
}

/// A key and an address in a peer's memory.
pub type Buffer = (u32, u64);

/// How a requester's messages get on, for the commands that they carry or serve.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// The first acknowledgement of the PSNs, or bytes of TCP, after `previous` and up to `reach`.
    Acknowledged {
        previous: Option<u32>,
        reach: u32,
        at: Moment,
        /// It is for a message that was not seen.
        covers_unseen: bool,
    },
    /// The first and the last frame of an RDMA write that has several.
    WriteBegan(Buffer, Moment),
    WriteEnded(Moment),
    Read(Buffer, Span),
}

/// What the connection manager has agreed on for a flow's requests.
#[derive(Clone, Copy, Debug)]
pub struct Agreed {
    pub path_mtu: Option<u16>,
    pub read_depth: Option<u16>,
    pub rnr_retries: Option<u8>,
}

/// Time in which a requester made no progress. It is emitted as it passes, since it may never end.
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
    Loss,
    Rnr,
}

/// The resends that are seen of a requester with the usual retry count, at the least.
pub const ALL_RESENDS: u32 = 6;
/// A requester that has not resent for this many of its timeouts has given up. Adaptive timers can triple.
pub const TIMEOUTS_TO_GIVE_UP: u64 = 4;

/// A requester's tries to get one request through. The rules decide whether they amount to a failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    /// None on iWARP.
    pub psn: Option<Psn>,
    pub request: Option<RefusedRequest>,
    pub partition_key: Option<u16>,
    /// From the first try to the latest resend or NAK.
    pub span: Span,
    /// The latest wait for an answer, and whether the waits grow.
    pub timeout: u64,
    pub backs_off: bool,
    /// Since the last acknowledgement.
    pub resends: u32,
    /// Resends of what the responder had been seen to answer.
    pub answered_in_vain: u32,
    /// Sequence NAKs for this PSN, and the resends since the last of them.
    pub naks: u32,
    pub resends_since_nak: u32,
    pub heard: Heard,
    /// The flow's first request.
    pub opened: Moment,
    pub opening_psn: Option<Psn>,
    /// The largest payload that has to get through, either way; None if only frames too large to reach
    /// the point of capture are missing.
    pub payload: Option<u32>,
    /// The largest that is known to have got through, if a larger one can be at fault.
    pub largest_answered: Option<u32>,
    /// Of the latest resend, and of the latest response since the first.
    pub hops: [Option<Hop>; 2],
}

/// How a frame was addressed on the link where it was seen.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub source: [u8; 6],
    pub destination: [u8; 6],
}

impl Hop {
    /// None unless the frame is Ethernet's and, by its hop limit, has crossed no router.
    pub fn of(record: &TransportRecord) -> Option<Self> {
        let [destination, source] = record.macs;
        (matches!(record.head.hop_limit, 1 | 64 | 128 | 255) && source != [0; 6])
            .then_some(Self { source, destination })
    }
}

/// What shows that the peer was once there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Heard {
    #[default]
    Never,
    /// Its handshake, or its answers to requests that went the other way.
    SmallFrames,
    /// The requester has got past its first request, though no response is in sight.
    Inferred,
    Answer(Moment),
}

/// A request with a PSN that the response to a read had taken.
#[derive(Clone, Copy, Debug)]
pub struct PsnReuse {
    pub psn: Psn,
    pub request: RefusedRequest,
    pub read: RefusedRequest,
    pub at: Moment,
}
