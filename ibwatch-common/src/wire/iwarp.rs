//! iWARP: MPA (RFC 5044, 6581), DDP (RFC 5041), RDMAP (RFC 5040) and its atomics (RFC 7306).

use super::{Header, Operation};

/// The most private data that an MPA request or reply may carry.
pub const MPA_PRIVATE_DATA_LIMIT: usize = 512;

/// Markers, where they are in use, stand this far apart in the stream.
pub const MARKER_PERIOD: u32 = 512;
pub const MARKER_SIZE: u32 = 4;
pub const CRC_SIZE: u32 = 4;

/// The longest run of headers in an FPDU: an atomic request, or a Terminate that echoes a read request.
pub const HEADERS_LIMIT: usize = 72;

pub mod opcode {
    pub const WRITE: u8 = 0x0;
    pub const READ_REQUEST: u8 = 0x1;
    pub const READ_RESPONSE: u8 = 0x2;
    pub const SEND: u8 = 0x3;
    pub const SEND_INVALIDATE: u8 = 0x4;
    pub const SEND_SOLICITED: u8 = 0x5;
    pub const SEND_SOLICITED_INVALIDATE: u8 = 0x6;
    pub const TERMINATE: u8 = 0x7;
    pub const IMMEDIATE: u8 = 0x8;
    pub const IMMEDIATE_SOLICITED: u8 = 0x9;
    pub const ATOMIC_REQUEST: u8 = 0xa;
    pub const ATOMIC_RESPONSE: u8 = 0xb;
}

headers! {
    /// The request or reply that turns a TCP connection into an iWARP one.
    Mpa("MPA", 20) {
        key_start: u64 = 0, 64;
        key_end: u64 = 64, 64;
        /// The sender wants markers in what it receives.
        markers: bool = 128, 1;
        crc: bool = 129, 1;
        reject: bool = 130, 1;
        /// The private data opens with [`MpaEnhanced`].
        enhanced: bool = 131, 1;
        revision: u8 = 136, 8;
        private_length: u16 = 144, 16;
    }

    MpaEnhanced("MPA enhanced", 4) {
        peer_to_peer: bool = 0, 1;
        ready_by_send: bool = 1, 1;
        ird: u16 = 2, 14;
        ready_by_write: bool = 16, 1;
        ready_by_read: bool = 17, 1;
        ord: u16 = 18, 14;
    }

    Marker("MPA marker", 4) {
        reserved: u16 = 0, 16;
        /// Bytes back to the start of the FPDU that it interrupts.
        distance: u16 = 16, 16;
    }

    /// An FPDU's length, and the control bytes of DDP and RDMAP. [`Tagged`] or [`Untagged`] follows.
    Fpdu("FPDU", 4) {
        /// Of the DDP segment: without this field, the pad, the CRC and markers.
        length: u16 = 0, 16;
        tagged: bool = 16, 1;
        last: bool = 17, 1;
        ddp_reserved: u8 = 18, 4;
        ddp_version: u8 = 22, 2;
        rdmap_version: u8 = 24, 2;
        rdmap_reserved: u8 = 26, 2;
        opcode: u8 = 28, 4;
    }

    Tagged("DDP tagged", 12) {
        stag: u32 = 0, 32;
        offset: u64 = 32, 64;
    }

    Untagged("DDP untagged", 16) {
        invalidate_stag: u32 = 0, 32;
        queue: u32 = 32, 32;
        msn: u32 = 64, 32;
        message_offset: u32 = 96, 32;
    }

    ReadRequest("RDMAP read request", 28) {
        sink_stag: u32 = 0, 32;
        sink_offset: u64 = 32, 64;
        length: u32 = 96, 32;
        source_stag: u32 = 128, 32;
        source_offset: u64 = 160, 64;
    }

    ImmediateData("RDMAP immediate data", 8) {
        immediate: u64 = 0, 64;
    }

    /// The 28 bits before the operation are reserved, and receivers must ignore them.
    AtomicRequest("RDMAP atomic request", 52) {
        operation: u8 = 28, 4;
        request_id: u32 = 32, 32;
        stag: u32 = 64, 32;
        offset: u64 = 96, 64;
        operand: u64 = 160, 64;
        operand_mask: u64 = 224, 64;
        compare: u64 = 288, 64;
        compare_mask: u64 = 352, 64;
    }

    AtomicResponse("RDMAP atomic response", 12) {
        request_id: u32 = 0, 32;
        original: u64 = 32, 64;
    }

    /// The offending segment's [`Fpdu`] and DDP header follow, then its [`ReadRequest`], if the flags say so.
    Terminate("RDMAP terminate", 4) {
        layer: u8 = 0, 4;
        error_type: u8 = 4, 4;
        error_code: u8 = 8, 8;
        length_valid: bool = 16, 1;
        has_ddp_header: bool = 17, 1;
        has_rdmap_header: bool = 18, 1;
        /// Reserved; but siw, on little-endian hosts, writes the three flags here in reverse.
        reversed_flags: u8 = 21, 3;
    }
}

impl Mpa {
    pub const KEY_START: u64 = u64::from_be_bytes(*b"MPA ID R");
    pub const REQUEST_KEY_END: u64 = u64::from_be_bytes(*b"eq Frame");
    pub const REPLY_KEY_END: u64 = u64::from_be_bytes(*b"ep Frame");

    #[inline(always)]
    pub fn is_well_formed(&self) -> bool {
        self.key_start == Self::KEY_START
            && (self.key_end == Self::REQUEST_KEY_END || self.key_end == Self::REPLY_KEY_END)
            && usize::from(self.private_length) <= MPA_PRIVATE_DATA_LIMIT
    }

    #[inline(always)]
    pub fn is_reply(&self) -> bool {
        self.key_end == Self::REPLY_KEY_END
    }
}

impl Fpdu {
    /// Where the data of a tagged segment starts, counted from the length field.
    pub const TAGGED_DATA: u32 = Self::SIZE + Tagged::SIZE;
    pub const UNTAGGED_DATA: u32 = Self::SIZE + Untagged::SIZE;

    /// Where the DDP segment ends, counted from the length field.
    #[inline(always)]
    pub fn end(self) -> u32 {
        2 + u32::from(self.length)
    }

    /// The size of the FPDU with its pad and CRC, without markers.
    #[inline(always)]
    pub fn size(self) -> u32 {
        ((self.end() + 3) & !3) + CRC_SIZE
    }

    /// How many bytes follow the DDP header.
    #[inline(always)]
    pub fn data_length(self) -> u32 {
        self.end().saturating_sub(if self.tagged { Self::TAGGED_DATA } else { Self::UNTAGGED_DATA })
    }

    /// The size of what follows the DDP header, for messages that have only one.
    #[inline(always)]
    pub fn fixed_data_length(self) -> Option<u32> {
        match self.opcode {
            opcode::READ_REQUEST => Some(ReadRequest::SIZE),
            opcode::IMMEDIATE | opcode::IMMEDIATE_SOLICITED => Some(ImmediateData::SIZE),
            opcode::ATOMIC_REQUEST => Some(AtomicRequest::SIZE),
            opcode::ATOMIC_RESPONSE => Some(AtomicResponse::SIZE),
            _ => None,
        }
    }

    /// How many bytes from the length field on are headers, and so of interest.
    #[inline(always)]
    pub fn headers_size(self) -> u32 {
        match self.opcode {
            opcode::WRITE | opcode::READ_RESPONSE => Self::TAGGED_DATA,
            opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE => Self::UNTAGGED_DATA,
            _ => self.end().min(HEADERS_LIMIT as u32),
        }
    }

    /// Whether versions, opcode, buffer model and length agree with each other.
    #[inline(always)]
    pub fn is_well_formed(self) -> bool {
        if self.ddp_version != 1 || self.rdmap_version != 1 || self.opcode > opcode::ATOMIC_RESPONSE {
            return false;
        }
        if matches!(self.opcode, opcode::WRITE | opcode::READ_RESPONSE) {
            return self.tagged && self.end() >= Self::TAGGED_DATA;
        }
        !self.tagged
            && match self.fixed_data_length() {
                Some(length) => self.end() == Self::UNTAGGED_DATA + length,
                None => self.end() >= Self::UNTAGGED_DATA,
            }
    }

    /// The DDP queue that an untagged message of this kind must name.
    #[inline(always)]
    pub fn queue(self) -> u32 {
        match self.opcode {
            opcode::READ_REQUEST | opcode::ATOMIC_REQUEST => 1,
            opcode::TERMINATE => 2,
            opcode::ATOMIC_RESPONSE => 3,
            _ => 0,
        }
    }

    pub const fn name(self) -> &'static str {
        match self.opcode {
            opcode::WRITE => "Write",
            opcode::READ_REQUEST => "Read Request",
            opcode::READ_RESPONSE => "Read Response",
            opcode::SEND => "Send",
            opcode::SEND_INVALIDATE => "Send with Invalidate",
            opcode::SEND_SOLICITED => "Send with Solicited Event",
            opcode::SEND_SOLICITED_INVALIDATE => "Send with Solicited Event and Invalidate",
            opcode::TERMINATE => "Terminate",
            opcode::IMMEDIATE => "Immediate Data",
            opcode::IMMEDIATE_SOLICITED => "Immediate Data with Solicited Event",
            opcode::ATOMIC_REQUEST => "Atomic Request",
            opcode::ATOMIC_RESPONSE => "Atomic Response",
            _ => "reserved opcode",
        }
    }
}

impl AtomicRequest {
    pub const FETCH_ADD: u8 = 0;
    pub const CMP_SWAP: u8 = 2;

    #[inline(always)]
    pub fn kind(&self) -> Option<Operation> {
        match self.operation {
            Self::FETCH_ADD => Some(Operation::FetchAdd),
            Self::CMP_SWAP => Some(Operation::CmpSwap),
            _ => None,
        }
    }
}
