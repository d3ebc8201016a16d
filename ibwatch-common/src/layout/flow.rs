//! Flows: one direction of a connection, as a frame's own headers name it.

use bytemuck::{Pod, Zeroable};

use crate::{named::named_enum, wire::Address};

/// How many flows can be tracked at once, unless the user says otherwise. Frames of further flows are counted under no peer.
pub const FLOW_SLOTS: usize = 1 << 17;

/// The states of a slot in the probe's flow table. Any other tag is the fingerprint of the slot's flow.
pub mod tag {
    pub const FREE: u64 = 0;
    /// Expired by user space, which frees it once a frame that had just found it has been counted.
    pub const RETIRED: u64 = 1;
    /// Free again; but a flow that found it taken may lie further on.
    pub const VACATED: u64 = 2;
    /// The one slot that all flows share once the table is full.
    pub const UNTRACKED: u64 = 3;
}

named_enum! {
    pub enum Protocol {
        RoceV2 = 1 => "rocev2",
        RoceV1 => "rocev1",
        InfiniBand => "infiniband",
        Iwarp => "iwarp",
    }
}

/// What numbers and acknowledges a protocol's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// InfiniBand's transport, which RoCE shares.
    Bth,
    /// TCP, under iWARP.
    Tcp,
}

impl Protocol {
    #[inline(always)]
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&protocol| protocol as u32 == number)
    }

    #[inline(always)]
    pub const fn transport(self) -> Transport {
        match self {
            Self::RoceV2 | Self::RoceV1 | Self::InfiniBand => Transport::Bth,
            Self::Iwarp => Transport::Tcp,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct FlowKey {
    pub source: Address,
    pub destination: Address,
    /// The destination QP; on iWARP, the source port above the destination port.
    pub id: u32,
    /// A [`Protocol`]; 0 in the slot that counts the flows which found no room.
    pub protocol: u32,
}

impl FlowKey {
    #[inline(always)]
    pub fn protocol(&self) -> Option<Protocol> {
        Protocol::from_number(self.protocol)
    }

    #[inline(always)]
    pub fn transport(&self) -> Option<Transport> {
        self.protocol().map(Protocol::transport)
    }

    /// The flow between the same hosts that goes the other way, to `id`.
    #[inline(always)]
    pub fn opposite(&self, id: u32) -> Self {
        Self { source: self.destination, destination: self.source, id, protocol: self.protocol }
    }

    /// The other direction of a TCP connection.
    #[inline(always)]
    pub fn reversed(&self) -> Self {
        self.opposite(self.id.rotate_left(16))
    }

    /// Stands for the key in the flow table, and is never one of the reserved [`tag`]s. The seed is
    /// random, so two of a table's flows collide with a chance of 2^-30 even when it is full.
    #[inline(always)]
    pub fn fingerprint(&self, seed: u64) -> u64 {
        let fold = |address: Address| address.high.wrapping_mul(GOLDEN_RATIO ^ seed << 1) ^ address.low;
        let id = u64::from(self.protocol) << 32 | u64::from(self.id);
        mix(mix(mix(seed ^ fold(self.source)) ^ fold(self.destination)) ^ id) | 1 << 63
    }
}

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// One-to-one, and spreads every input bit over the result.
#[inline(always)]
pub(crate) fn mix(value: u64) -> u64 {
    let product = value.wrapping_mul(GOLDEN_RATIO);
    product ^ product >> 32
}
