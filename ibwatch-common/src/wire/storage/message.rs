//! What a storage protocol's header says, in the same terms for all of them.

use bytemuck::{Pod, Zeroable};

/// What a [`Message`] is.
pub mod kind {
    pub const NONE: u8 = 0;
    pub const COMMAND: u8 = 1;
    pub const COMPLETION: u8 = 2;
    /// The status of a command, ahead of a completion that lacks it.
    pub const STATUS: u8 = 3;
    /// The frame ends before the identifier.
    pub const CUT: u8 = 4;
}

/// What is remembered of a flow from one message to the next, as the bits of a byte.
pub struct Memory;

impl Memory {
    /// The protocol's number; 0 until the flow has been recognised.
    pub const PROTOCOL: u8 = 0x07;
    /// The flow carries completions.
    pub const FROM_SERVER: u8 = 1 << 3;
    /// The parser wants to see how its RDMA writes and read responses start.
    pub const WANTS_DATA: u8 = 1 << 4;
    /// This bit and those above it are the parser's own.
    pub const OWN: u8 = 1 << 5;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Message {
    /// The first block, or the offset in the file.
    pub block: u64,
    /// With `key`, the client's buffer that the server reads or writes by RDMA.
    pub address: u64,
    pub key: u32,
    /// What joins a completion to its command.
    pub id: u32,
    /// How many bytes the command asks to move.
    pub length: u32,
    /// How many blocks those are, for an NVMe command that names them.
    pub blocks: u32,
    /// Or logical unit.
    pub namespace: u32,
    /// 0 for success. `detail` is what a protocol adds to it.
    pub status: u32,
    pub detail: u32,
    /// The command, by the protocol's own numbers.
    pub code: u16,
    /// How many bytes were read as header. A recording keeps no more.
    pub header_length: u16,
    /// Where the payload names what the connection leads to; 0 if it does not.
    pub name_at: u16,
    /// How many calls an RPC-over-RDMA client asks to have in flight, or its server grants.
    pub credits: u16,
    pub kind: u8,
    pub flags: u8,
    /// The flow's [`Memory`].
    pub memory: u8,
    padding: u8,
}

impl Message {
    /// For a command that cannot be read.
    pub const UNKNOWN_CODE: u16 = u16::MAX;

    /// No other application would send this command, so it alone shows what the flow carries.
    pub const CONVINCING: u8 = 1;
    pub const HAS_NAMESPACE: u8 = 1 << 1;
    pub const HAS_BLOCK: u8 = 1 << 2;
    pub const ENCRYPTED: u8 = 1 << 3;
    /// The command announces an orderly close.
    pub const CLOSES: u8 = 1 << 4;
    /// The frame ends before the operation, its length or the status.
    pub const INCOMPLETE: u8 = 1 << 5;
    /// The command adds its connection to a controller that another has opened.
    pub const JOINS: u8 = 1 << 6;

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub(super) fn set(&mut self, flag: u8, holds: bool) {
        self.flags = self.flags & !flag | (u8::from(holds) * flag);
    }

    #[inline(always)]
    pub(super) fn is_recognised(&self) -> bool {
        self.memory & Memory::PROTOCOL != 0
    }
}
