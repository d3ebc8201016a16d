//! Flows: one direction of a connection, as a frame's own headers name it.

use core::ops::{AddAssign, Index, IndexMut};

use bytemuck::{Pod, Zeroable};

use crate::{
    step::{Copies, Reliable, Stream},
    wire::{Address, Operation, transport::Nak},
};

/// How many flows can be tracked at once. Frames of further flows are counted under no peer.
pub const FLOW_SLOTS: usize = 1 << 17;

/// The states of a slot in the probe's flow table. Any other tag is the fingerprint of the slot's flow.
pub mod tag {
    pub const FREE: u64 = 0;
    /// Expired by user space, which frees it once a frame that had just found it has been counted.
    pub const RETIRED: u64 = 1;
    /// Free again; but a flow that found it taken may lie further on.
    pub const VACATED: u64 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    RoceV2 = 1,
    RoceV1,
    InfiniBand,
    Iwarp,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::RoceV2, Self::RoceV1, Self::InfiniBand, Self::Iwarp];

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&protocol| protocol as u32 == number)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::RoceV2 => "rocev2",
            Self::RoceV1 => "rocev1",
            Self::InfiniBand => "infiniband",
            Self::Iwarp => "iwarp",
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
    pub fn protocol(&self) -> Option<Protocol> {
        Protocol::from_number(self.protocol)
    }

    #[inline(always)]
    pub fn is_iwarp(&self) -> bool {
        self.protocol == Protocol::Iwarp as u32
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

/// What is counted for each flow. Those that a bulk transfer touches come first, to share a cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(pub(crate) usize);

impl Counter {
    pub const PACKETS: Self = Self(0);
    pub const BYTES: Self = Self(1);
    const OPERATION_BYTES: usize = 2;
    const OPERATIONS: usize = 5;
    const NAKS: usize = 12;
    pub const RETRANSMITTED: Self = Self(17);
    /// Frames seen a second time because of how they were captured. They count as nothing else.
    pub const COPIES: Self = Self(18);
    pub const MARKED_REQUESTS: Self = Self(19);
    pub const MARKED_RESPONSES: Self = Self(20);
    pub const CNPS: Self = Self(21);
    /// PSNs that a request jumped over; on iWARP, gaps in the TCP stream.
    pub const SKIPPED: Self = Self(22);
    /// How many of those turned up later.
    pub const FILLED: Self = Self(23);
    const COUNT: usize = 24;

    #[inline(always)]
    pub const fn operations(operation: Operation) -> Self {
        Self(Self::OPERATIONS + operation as usize)
    }

    /// None for operations of a fixed size.
    #[inline(always)]
    pub const fn operation_bytes(operation: Operation) -> Option<Self> {
        match operation {
            Operation::Send | Operation::Write | Operation::Read => {
                Some(Self(Self::OPERATION_BYTES + operation as usize))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub const fn naks(nak: Nak) -> Self {
        Self(Self::NAKS + nak as usize)
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Counters(pub [u64; Counter::COUNT]);

impl Counters {
    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&count| count == 0)
    }

    pub fn operation_bytes(&self, operation: Operation) -> u64 {
        match (Counter::operation_bytes(operation), operation) {
            (Some(bytes), _) => self[bytes],
            (None, Operation::Flush) => 0,
            (None, _) => 8 * self[Counter::operations(operation)],
        }
    }

    pub fn all_operations(&self) -> u64 {
        Operation::ALL.iter().map(|&operation| self[Counter::operations(operation)]).sum()
    }

    pub fn all_naks(&self) -> u64 {
        Nak::ALL.iter().map(|&nak| self[Counter::naks(nak)]).sum()
    }

    pub fn ecn_marked(&self) -> u64 {
        self[Counter::MARKED_REQUESTS] + self[Counter::MARKED_RESPONSES]
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter.0]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter.0]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.wrapping_add(count);
        }
    }
}

const STATE_WORDS: usize = 25;

/// A slot of the flow table.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Flow {
    /// Since user space last collected them.
    pub counters: Counters,
    /// Written after the key, and 0 unless the slot is live. From here on, one cache line has all
    /// else that traffic in order needs.
    pub fingerprint: u64,
    pub(crate) lock: u32,
    pub(crate) copies: Copies,
    /// A [`Reliable`] or a [`Stream`], by protocol.
    pub(crate) state: [u64; STATE_WORDS],
    pub key: FlowKey,
}

// Whole cache lines, so that two CPUs never write to one for different flows.
const _: () = assert!(size_of::<Flow>().is_multiple_of(64));

impl Flow {
    /// In place of a fingerprint, in the slot that all flows share once the table is full.
    pub const UNTRACKED: u64 = 1;

    pub fn new(fingerprint: u64, key: FlowKey) -> Self {
        Self { fingerprint, key, ..Self::zeroed() }
    }

    #[inline(always)]
    pub(crate) fn is_tracked(&self) -> bool {
        self.fingerprint != Self::UNTRACKED
    }

    #[inline(always)]
    pub(crate) fn reliable(&mut self) -> &mut Reliable {
        bytemuck::must_cast_mut(&mut self.state)
    }

    #[inline(always)]
    pub(crate) fn stream(&mut self) -> &mut Stream {
        bytemuck::must_cast_mut(&mut self.state)
    }
}
