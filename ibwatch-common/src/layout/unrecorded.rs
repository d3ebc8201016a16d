//! Under sampling, a flow still records the first message of every few milliseconds, and counts the others. So waits
//! keep their exact counts, and their times to within that quantum.

use bytemuck::{Pod, Zeroable};

use crate::wire::{Operation, Shape};

/// What a message would be to a library of collectives such as NCCL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    ClearToSend,
    Other,
    /// A write with immediate data, which completes a receive.
    Delivery,
}

impl Purpose {
    pub const ALL: [Self; 3] = [Self::ClearToSend, Self::Other, Self::Delivery];
    /// NCCL clears up to eight receives with one write, which has this many bytes for each.
    const CLEARING_BYTES: u16 = 64;
    pub const LARGEST_CLEARING: u16 = 8 * Self::CLEARING_BYTES;

    /// Of a message's last frame. None for the empty writes with which UCX and others keep idle connections alive.
    #[inline(always)]
    pub fn of(shape: &Shape, payload: u16) -> Option<Self> {
        match payload {
            _ if shape.operation != Operation::Write => Some(Self::Other),
            _ if shape.immediate != 0 => Some(Self::Delivery),
            _ if !shape.first => Some(Self::Other),
            0 => None,
            ..=Self::LARGEST_CLEARING if payload.is_multiple_of(Self::CLEARING_BYTES) => {
                Some(Self::ClearToSend)
            }
            _ => Some(Self::Other),
        }
    }
}

/// From the top: the quantum in which a flow last recorded a message, and how many of each [`Purpose`] it has had since.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Unrecorded(pub u32);

const COUNT_BITS: u32 = 6;
const MOST: u32 = (1 << COUNT_BITS) - 1;
const QUANTUM_AT: u32 = COUNT_BITS * Purpose::ALL.len() as u32;

impl Unrecorded {
    /// The shortest quantum, in nanoseconds: about a jiffy.
    pub(crate) const QUANTUM: u64 = 1 << 22;

    /// With no message counted.
    #[inline(always)]
    pub(crate) fn in_quantum(number: u64) -> Self {
        Self((number as u32) << QUANTUM_AT)
    }

    #[inline(always)]
    pub fn has_quantum_of(self, other: Self) -> bool {
        (self.0 ^ other.0) >> QUANTUM_AT == 0
    }

    #[inline(always)]
    pub fn count(self, purpose: Purpose) -> u32 {
        self.0 >> (purpose as u32 * COUNT_BITS) & MOST
    }

    /// None if the count is full.
    #[inline(always)]
    pub(crate) fn with_one_more(self, purpose: Purpose) -> Option<Self> {
        (self.count(purpose) != MOST).then(|| Self(self.0 + (1 << (purpose as u32 * COUNT_BITS))))
    }

    #[inline(always)]
    pub(crate) fn with_counts_of(self, other: Self) -> Self {
        Self(self.0 | other.0 & ((1 << QUANTUM_AT) - 1))
    }
}
