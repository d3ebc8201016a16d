//! What the parser knows of the frame in hand.

use bytemuck::{Pod, Zeroable};

use super::span::Span;
use crate::{
    layout::{FlowKey, Protocol, Totals, Transport, TransportRecord},
    wire::{Header, Link, iwarp::HEADERS_LIMIT, storage::Message},
};

/// A power of two that holds an FPDU's headers with a marker among them.
pub(super) const GATHER: usize = 128;

/// How many storage messages of one TCP segment are read.
pub(super) const SEGMENT_PAYLOADS: usize = 256;

/// The parser's working memory; one for each CPU. A BPF stack has only 512 bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scratch {
    pub totals: Totals,
    pub(super) offsets: Offsets,
    pub(super) fingerprint: u64,
    /// A word of the extension headers that helps to tell the frame from others with its PSN.
    pub(super) distinguisher: u64,
    /// Its head serves every kind of record.
    pub(super) record: TransportRecord,
    pub(super) sighting: Sighting,
    /// Positions that a request has shown to be missing, and that are yet to be marked.
    pub(super) unmarked: Span,
    pub(super) walk: Walk,
    pub(super) storage: Storage,
}

impl Scratch {
    /// The flow of the latest RDMA frame.
    pub fn key(&self) -> FlowKey {
        self.record.head.key
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Where its BTH or TCP header starts, and how much follows by the length fields.
    pub fn transport(&self) -> (u32, u32) {
        (self.offsets.transport_at, self.offsets.transport_length)
    }

    /// 0 where the network has none.
    pub fn ip_id(&self) -> u16 {
        self.offsets.ip_id
    }

    /// The EtherType that [`Parser::find`](super::Parser::find) has reached last, and where that header starts.
    pub fn network(&self) -> Option<(Link, u32)> {
        (self.offsets.network != Link(0)).then_some((self.offsets.network, self.offsets.network_at))
    }
}

/// Where the headers of the innermost frame lie, and what they say beyond the record's head.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Offsets {
    pub link_at: u32,
    pub network_at: u32,
    /// Of the BTH or the TCP header.
    pub transport_at: u32,
    /// From there through the ICRC or the TCP payload, by the length fields.
    pub transport_length: u32,
    /// Of the whole frame, by the length fields: without tunnel, padding or FCS.
    pub wire_length: u32,
    pub switch_time: u32,
    pub place: u32,
    pub link: Link,
    pub network: Link,
    pub source_port: u16,
    /// 0 where the network has none.
    pub ip_id: u16,
    /// A [`Protocol`], or 0.
    pub protocol: u8,
    pub cut: u8,
    pub mirrored: u8,
    pub switch_clock: u8,
}

impl Offsets {
    /// None if the frame has neither a BTH nor a TCP header.
    #[inline(always)]
    pub fn transport(&self) -> Option<Transport> {
        Protocol::from_number(self.protocol.into()).map(Protocol::transport)
    }
}

/// How the frame relates to those before it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Sighting {
    /// Stands for the frame among the recent ones.
    pub mark: u64,
    /// In units of 1.024 µs.
    pub now: u32,
    /// The frame's entry among the recent ones, and that of an identical frame before it.
    pub entry: u32,
    pub earlier: u32,
    /// How far the IPv4 identification is from that of the flow's previous frame.
    pub ip_id_step: u16,
    /// 1 if the identification proves anything.
    pub has_ip_id: u8,
    /// Nonzero if the flow's responses have gone back since its first.
    pub went_back: u8,
    /// 1 if it was not known for a copy, but may be one.
    pub may_be_copy: u8,
    /// What the flow's hints say of its identifications.
    pub ip_ids: u8,
    padding: [u8; 6],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Segment {
    /// Where the payload lies in the frame.
    pub at: u32,
    pub length: u32,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u16,
    /// A `SegmentStart`.
    pub starts_with: u16,
}

/// The working memory of the walk through an iWARP stream.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Walk {
    pub other_direction: FlowKey,
    pub segment: Segment,
    /// The bytes being read: the segment's, or those in parking slot `slot - 1`.
    pub source: Span,
    pub slot: u32,
    /// Nonzero if any chain has moved since the parking slots were last tried from the first.
    pub moved: u32,
    /// The FPDU in hand: where it starts and ends, and how much of it is in `window`.
    pub fpdu: Span,
    pub gathered: u32,
    /// The headers being gathered. Twice [`GATHER`], so the verifier sees that any copy fits.
    pub window: [u32; 2 * GATHER / 4],
}

impl Walk {
    #[inline(always)]
    pub fn headers(&self) -> &[u32; HEADERS_LIMIT / 4] {
        self.window.first_chunk().unwrap_or(&[0; HEADERS_LIMIT / 4])
    }

    #[inline(always)]
    pub fn header<H: Header>(&self, at: u32) -> Option<H> {
        H::read(bytemuck::must_cast_slice::<u32, u8>(&self.window), at)
    }
}

/// A payload that may start with a storage protocol's header. Its flags are 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Located {
    pub at: u32,
    pub position: u32,
    /// How much of its `length` lies in this frame.
    pub available: u16,
    pub length: u16,
    pub is_send: u8,
    /// The message ends with it.
    pub is_whole: u8,
    /// Only headers come before it in the frame.
    pub is_first_send: u8,
    pub awaits_ack: u8,
}

/// The working memory of the parser for storage commands.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Storage {
    pub located: Located,
    pub message: Message,
    pub tally: FlowKey,
    /// How many of `deferred` there are, and how many have been taken.
    pub count: u16,
    pub next: u16,
    /// The flow's memory, when the segment came.
    pub memory: u8,
    pub protocol: u8,
    /// Nonzero while the headers for a recording are to include the message's.
    pub extends_headers: u16,
    pub deferred: [Located; SEGMENT_PAYLOADS],
}
