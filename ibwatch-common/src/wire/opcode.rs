//! What a BTH opcode says about its packet.

use core::fmt;

use crate::named::named_enum;

named_enum! {
    /// The kinds of operation that are counted and timed.
    pub enum Operation {
        Send => "send",
        Write => "write",
        Read => "read",
        FetchAdd => "fetch_add",
        CmpSwap => "cmp_swap",
        Flush => "flush",
        AtomicWrite => "atomic_write",
    }
}

impl Operation {
    /// Whether a plain ACK completes it. All others wait for a response of their own.
    #[inline(always)]
    pub const fn is_acknowledged(self) -> bool {
        matches!(self, Self::Send | Self::Write)
    }

    #[inline(always)]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CmpSwap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// RD, vendor and reserved opcodes, whose headers are not known. (Mellanox's DC transport
    /// borrows RD's opcodes for another layout.)
    Unknown,
    /// A request that is acknowledged and resent: RC and XRC.
    Reliable,
    /// A request that is neither: UC and UD.
    Unreliable,
    Response,
    CongestionNotice,
}

/// A packet's part in its message, and where its extension headers lie.
///
/// Offsets count from the start of the BTH; 0 means that the header is absent.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Shape {
    pub role: Role,
    /// Of a request.
    pub operation: Operation,
    pub first: bool,
    pub last: bool,
    pub xrc_eth: u8,
    pub deth: u8,
    pub feth: u8,
    pub reth: u8,
    pub atomic_eth: u8,
    pub aeth: u8,
    pub atomic_ack_eth: u8,
    pub immediate: u8,
    pub ieth: u8,
    /// The size of all transport headers.
    pub payload: u8,
}

/// A transport (the top three bits) and an operation code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    pub const RC: u8 = 0x00;
    pub const UC: u8 = 0x20;
    pub const UD: u8 = 0x60;
    pub const XRC: u8 = 0xa0;

    pub const SEND_FIRST: u8 = 0x00;
    pub const SEND_MIDDLE: u8 = 0x01;
    pub const SEND_LAST: u8 = 0x02;
    pub const SEND_ONLY: u8 = 0x04;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const WRITE_MIDDLE: u8 = 0x07;
    pub const WRITE_LAST: u8 = 0x08;
    pub const WRITE_ONLY: u8 = 0x0a;
    pub const READ_REQUEST: u8 = 0x0c;
    pub const READ_FIRST: u8 = 0x0d;
    pub const READ_MIDDLE: u8 = 0x0e;
    pub const READ_LAST: u8 = 0x0f;
    pub const READ_ONLY: u8 = 0x10;
    pub const ACKNOWLEDGE: u8 = 0x11;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    pub const CMP_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const FLUSH: u8 = 0x1c;
    pub const ATOMIC_WRITE: u8 = 0x1d;
    /// On RoCEv2. Native InfiniBand uses 0x80.
    pub const CNP: u8 = 0x81;

    /// The operation code without the transport, to compare with the constants above.
    #[inline(always)]
    pub const fn code(self) -> u8 {
        self.0 & 0x1f
    }

    #[inline(always)]
    pub fn shape(self) -> &'static Shape {
        static SHAPES: [Shape; 256] = {
            let mut shapes = [Opcode(0).work_out_shape(); 256];
            let mut opcode = 0;
            while opcode < shapes.len() {
                shapes[opcode] = Opcode(opcode as u8).work_out_shape();
                opcode += 1;
            }
            shapes
        };
        &SHAPES[usize::from(self.0)]
    }

    const fn role(self) -> Role {
        match (self.0 & 0xe0, self.code()) {
            (Self::RC | Self::XRC, 0x0d..=0x12) => Role::Response,
            (Self::RC | Self::XRC, 0x00..=0x14 | 0x16 | 0x17) | (Self::RC, 0x1c | 0x1d) => Role::Reliable,
            (Self::UC, 0x00..=0x0b) | (Self::UD, 0x04 | 0x05) => Role::Unreliable,
            (0x80, 0x00 | 0x01) => Role::CongestionNotice,
            _ => Role::Unknown,
        }
    }

    const fn work_out_shape(self) -> Shape {
        /// Appends a header of `size` bytes if the packet has it.
        const fn place(end: &mut u8, present: bool, size: u8) -> u8 {
            if !present {
                return 0;
            }
            *end += size;
            *end - size
        }

        let (role, transport, code) = (self.role(), self.0 & 0xe0, self.code());
        let request = matches!(role, Role::Reliable | Role::Unreliable);
        let response = matches!(role, Role::Response);
        let mut end = 12;
        Shape {
            role,
            operation: match code {
                0x06..=0x0b => Operation::Write,
                Self::READ_REQUEST => Operation::Read,
                Self::CMP_SWAP => Operation::CmpSwap,
                Self::FETCH_ADD => Operation::FetchAdd,
                Self::FLUSH => Operation::Flush,
                Self::ATOMIC_WRITE => Operation::AtomicWrite,
                _ => Operation::Send,
            },
            first: !matches!(code, 0x01..=0x03 | 0x07..=0x09 | 0x0e | 0x0f | 0x16),
            last: !matches!(code, 0x00 | 0x01 | 0x06 | 0x07 | 0x0d | 0x0e),
            xrc_eth: place(&mut end, request && transport == Self::XRC, 4),
            deth: place(&mut end, request && transport == Self::UD, 8),
            feth: place(&mut end, request && code == Self::FLUSH, 4),
            reth: place(&mut end, request && matches!(code, 0x06 | 0x0a..=0x0c | 0x1c | 0x1d), 16),
            atomic_eth: place(&mut end, request && matches!(code, 0x13 | 0x14), 28),
            aeth: place(&mut end, response && code != Self::READ_MIDDLE, 4),
            atomic_ack_eth: place(&mut end, response && code == Self::ATOMIC_ACKNOWLEDGE, 8),
            immediate: place(&mut end, request && matches!(code, 0x03 | 0x05 | 0x09 | 0x0b), 4),
            ieth: place(&mut end, request && matches!(code, 0x16 | 0x17), 4),
            payload: end,
        }
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match (self.role(), self.0 & 0xe0) {
            (Role::Unknown, _) => return write!(f, "opcode {:#04x}", self.0),
            (Role::CongestionNotice, _) => return f.write_str("CNP"),
            (_, Self::RC) => "RC",
            (_, Self::UC) => "UC",
            (_, Self::UD) => "UD",
            _ => "XRC",
        };
        let operation = match self.code() {
            0x00 => "Send First",
            0x01 => "Send Middle",
            0x02 => "Send Last",
            0x03 => "Send Last with Immediate",
            0x04 => "Send Only",
            0x05 => "Send Only with Immediate",
            0x06 => "Write First",
            0x07 => "Write Middle",
            0x08 => "Write Last",
            0x09 => "Write Last with Immediate",
            0x0a => "Write Only",
            0x0b => "Write Only with Immediate",
            0x0c => "Read Request",
            0x0d => "Read Response First",
            0x0e => "Read Response Middle",
            0x0f => "Read Response Last",
            0x10 => "Read Response Only",
            0x11 => "Acknowledge",
            0x12 => "Atomic Acknowledge",
            0x13 => "CmpSwap",
            0x14 => "FetchAdd",
            0x16 => "Send Last with Invalidate",
            0x17 => "Send Only with Invalidate",
            0x1c => "Flush",
            _ => "Atomic Write",
        };
        write!(f, "{transport} {operation}")
    }
}
