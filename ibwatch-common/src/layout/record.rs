//! The fixed-size records in which the parser tells user space of single frames.

use bytemuck::{Pod, Zeroable};

use super::{flow::FlowKey, unrecorded::Unrecorded};
use crate::wire::{
    Link, Psn,
    iwarp::{HEADERS_LIMIT, MPA_PRIVATE_DATA_LIMIT, Mpa},
    mad::MAD_SIZE,
    network::MacControl,
    storage::{Message, StorageProtocol},
};

/// Two rings, so that a flood of atomics cannot crowd out a reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    /// Management datagrams, NAKs, MPA frames and Terminates.
    Rare,
    /// Requests and their responses.
    Timing,
}

impl Ring {
    pub const ALL: [Self; 2] = [Self::Rare, Self::Timing];

    /// In bytes, a power of two. For the usual number of flows, they hold 12,000 management datagrams, and
    /// 120,000 requests and responses.
    pub fn size(self, flow_slots: u32) -> u32 {
        let bytes_per_flow = match self {
            Self::Rare => 32,
            Self::Timing => 128,
        };
        (bytes_per_flow << flow_slots.clamp(1, 1 << 19).ilog2()).max(1 << 20)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Rare => "rare",
            Self::Timing => "timing",
        }
    }
}

/// What every record says of its frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Head {
    pub key: FlowKey,
    /// Nanoseconds on the source's steady clock.
    pub time: u64,
    /// The time stamp of the switch that mirrored the frame, if `switch_clock` is set.
    pub switch_time: u32,
    /// The ERSPAN III granularity of `switch_time`; 0, which is too coarse to be of use, for none.
    pub switch_clock: u8,
    pub traffic_class: u8,
    /// 0 on native InfiniBand without a GRH.
    pub hop_limit: u8,
    kind: u8,
}

/// A request or response of the reliable transport.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TransportRecord {
    pub head: Head,
    pub psn: Psn,
    /// Of a response: how far the one before it reached, whether or not that one made a record.
    /// This response is the first to cover the PSNs between the two.
    pub previous: Psn,
    pub remote_address: u64,
    /// The data that an atomic's packet carries: a request's swap or add data, a response's original data.
    pub atomic_data: u64,
    pub compare: u64,
    pub rkey: u32,
    /// The length of the whole transfer, from the RETH; 0 without one.
    pub dma_length: u32,
    /// The length of this frame's payload.
    pub payload: u16,
    pub source_port: u16,
    pub opcode: u8,
    pub syndrome: u8,
    pub flags: u16,
    pub partition_key: u16,
    /// The destination's and the source's, as on the wire. Zeros where the frame has no Ethernet header.
    pub macs: [[u8; 6]; 2],
    pub(crate) padding: [u8; 2],
    /// Of a sampled request's last frame: its own quantum, and the messages since the flow's previous such record.
    pub unrecorded: Unrecorded,
    /// The length of that quantum.
    pub quantum_ns: u32,
}

impl TransportRecord {
    pub const ACK_REQUESTED: u16 = 1;
    /// The PSN was seen before.
    pub const REPEAT: u16 = 1 << 1;
    /// The first of a run of repeats: where the requester went back to. Never sampled out.
    pub const REWIND: u16 = 1 << 2;
    /// The QP number now belongs to a new connection.
    pub const RESTART: u16 = 1 << 3;
    /// `previous` is not known.
    pub const FIRST_RESPONSE: u16 = 1 << 4;
    /// The capture lacks the extension headers, whose fields are therefore 0.
    pub const CUT: u16 = 1 << 5;
    /// Neighbouring frames may have been sampled out.
    pub const SAMPLED: u16 = 1 << 6;
    /// The request has jumped over some PSNs.
    pub const AFTER_GAP: u16 = 1 << 7;
    /// Sampling has left the request out, and its response too. It serves only to time waits.
    pub const ONLY_FOR_WAITS: u16 = 1 << 8;

    #[inline(always)]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// A pause or PFC frame. Its head has only a time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PauseRecord {
    pub head: Head,
    pub source_mac: [u8; 6],
    pub(crate) opcode: u16,
    pub(crate) argument: u64,
    /// PFC's time for each priority, as on the wire.
    pub(crate) times: [u8; 16],
}

impl PauseRecord {
    /// Each priority that the frame addresses, or None for the whole link, and its pause time.
    pub fn quanta(&self) -> impl Iterator<Item = (Option<u8>, u16)> {
        let is_pfc = self.opcode == MacControl::PRIORITY_PAUSE;
        let times = (0..8).zip(self.times.as_chunks().0);
        let enabled = times.filter(move |(priority, _)| is_pfc && self.argument >> priority & 1 == 1);
        let whole_link = (!is_pfc).then_some((None, self.argument as u16));
        enabled.map(|(priority, &time)| (Some(priority), u16::from_be_bytes(time))).chain(whole_link)
    }
}

/// A whole management datagram.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MadRecord {
    pub head: Head,
    pub source_qp: u32,
    pub captured: u32,
    pub bytes: [u8; MAD_SIZE],
}

impl MadRecord {
    /// As much of the datagram as was captured.
    pub fn datagram(&self) -> &[u8] {
        &self.bytes[..MAD_SIZE.min(self.captured as usize)]
    }
}

/// An MPA request or reply; or, with a header of zeros, the end of the TCP stream.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MpaRecord {
    pub head: Head,
    pub(crate) header: [u8; 20],
    pub(crate) captured: u32,
    pub(crate) private: [u8; MPA_PRIVATE_DATA_LIMIT],
}

impl MpaRecord {
    /// None at the end of the stream.
    pub fn frame(&self) -> Option<Mpa> {
        Some(Mpa::unpack(&self.header)).filter(Mpa::is_well_formed)
    }

    /// As much of the private data as shared a segment with the header.
    pub fn private_data(&self) -> &[u8] {
        &self.private[..MPA_PRIVATE_DATA_LIMIT.min(self.captured as usize)]
    }
}

/// The headers of an FPDU: a read or atomic request, the end of its response, or a Terminate.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FpduRecord {
    pub head: Head,
    /// How many read requests, or read responses, the flow has carried before. Reads have no
    /// identifier, but are answered in order.
    pub ordinal: u32,
    /// How often the flow has lost its place in the stream, and with it the count above.
    pub breaks: u16,
    /// Nonzero if neighbouring messages may have been sampled out.
    pub sampled: u16,
    pub(crate) words: [u32; HEADERS_LIMIT / 4],
}

impl FpduRecord {
    /// From the length field on, without markers. What lies beyond the FPDU's own headers is arbitrary.
    pub fn headers(&self) -> &[u8] {
        bytemuck::must_cast_slice(&self.words)
    }
}

/// The header of a storage command or of its completion.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CommandRecord {
    pub head: Head,
    pub message: Message,
    /// What an acknowledgement has to reach: the PSN, or the TCP sequence number after the FPDU.
    pub position: u32,
    /// Where the payload starts in the frame.
    pub at: u32,
    /// With `level`, what decides whether [sampling](crate::parser::sampling::keeps_command) keeps its identifier.
    pub draw: u16,
    pub level: u8,
    pub(crate) protocol: u8,
    /// Nonzero if its receiver is to acknowledge it at once.
    pub awaits_ack: u32,
}

impl CommandRecord {
    pub fn protocol(&self) -> Option<StorageProtocol> {
        StorageProtocol::from_number(self.protocol)
    }
}

/// The name of the subsystem that a storage connection leads to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct NameRecord {
    pub head: Head,
    pub(crate) protocol: u32,
    pub(crate) captured: u32,
    pub(crate) bytes: [u8; 256],
}

impl NameRecord {
    pub fn protocol(&self) -> Option<StorageProtocol> {
        StorageProtocol::from_number(self.protocol as u8)
    }

    /// None if the capture has cut it off.
    pub fn name(&self) -> Option<&[u8]> {
        let captured = self.bytes.get(..self.captured as usize)?;
        Some(&captured[..captured.iter().position(|&byte| byte == 0)?])
    }
}

/// A TCP segment without data from a storage server, which acknowledges more than the one before.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TcpAckRecord {
    pub head: Head,
    pub previous: u32,
    pub acknowledged: u32,
}

/// Enough for two VLAN tags, IPv6, UDP and a whole management datagram.
pub const HEADERS_RECORD_LIMIT: usize = 512;

/// The raw start of a frame, without application payload, for the fault recorder.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct HeadersRecord {
    pub head: Head,
    /// The frame's size on the wire.
    pub length: u32,
    pub captured: u16,
    /// What `bytes` starts with.
    pub link: Link,
    pub bytes: [u8; HEADERS_RECORD_LIMIT],
}

/// A record that the parser can put into a ring.
pub trait Sent: Pod {
    fn as_record(&self) -> Record<'_>;
    fn head_mut(&mut self) -> &mut Head;
    /// Marks the head with the record's kind.
    fn set_kind(&mut self);
}

macro_rules! records {
    ($($variant:ident($type:ty) = $kind:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Record<'a> {
            $($variant(&'a $type),)*
        }

        impl<'a> Record<'a> {
            /// Views an entry of a ring.
            pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
                match bytemuck::try_from_bytes::<Head>(bytes.get(..size_of::<Head>())?).ok()?.kind {
                    $($kind => bytemuck::try_from_bytes(bytes).ok().map(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn head(self) -> &'a Head {
                match self {
                    $(Self::$variant(record) => &record.head,)*
                }
            }
        }

        $(impl Sent for $type {
            #[inline(always)]
            fn as_record(&self) -> Record<'_> {
                Record::$variant(self)
            }

            #[inline(always)]
            fn head_mut(&mut self) -> &mut Head {
                &mut self.head
            }

            #[inline(always)]
            fn set_kind(&mut self) {
                self.head.kind = $kind;
            }
        })*
    };
}

records! {
    Transport(TransportRecord) = 1,
    Mad(MadRecord) = 2,
    Mpa(MpaRecord) = 3,
    Fpdu(FpduRecord) = 4,
    Headers(HeadersRecord) = 5,
    Pause(PauseRecord) = 6,
    Command(CommandRecord) = 7,
    Name(NameRecord) = 8,
    TcpAck(TcpAckRecord) = 9,
}
