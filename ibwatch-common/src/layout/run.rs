//! A run: the middle frames of one message, coming in order. They are all alike, so one word says which
//! comes next and how many have passed, and one compare-and-swap does all that a frame needs.

use super::counters::Counter;
use crate::wire::{
    Opcode, Operation, Psn,
    transport::{LARGEST_MTU, SMALLEST_MTU},
};

/// From the top: the next PSN, the payload in units of the smallest MTU, whether it is a write, the bytes beyond the
/// payload, and the frames that are yet to be added to the flow's counters. Zero is no run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run(pub u64);

const PSN: u32 = 40;
const PAYLOAD: u32 = 35;
const IS_WRITE: u32 = 34;
const OVERHEAD: u32 = 26;

impl Run {
    /// Enough for the longest message, eight times over.
    pub const FRAMES: u64 = (1 << OVERHEAD) - 1;

    /// The run, with no frames yet, that this frame would continue. None if no run can have it.
    #[inline(always)]
    pub(crate) fn before(opcode: u8, psn: Psn, payload: u32, wire_length: u32) -> Option<Self> {
        let overhead = wire_length.wrapping_sub(payload);
        let is_full = payload.is_multiple_of(SMALLEST_MTU) && (SMALLEST_MTU..=LARGEST_MTU).contains(&payload);
        (Self::takes(opcode) && is_full && overhead < 1 << (IS_WRITE - OVERHEAD)).then(|| {
            Self(
                u64::from(psn.get()) << PSN
                    | u64::from(payload / SMALLEST_MTU) << PAYLOAD
                    | u64::from(opcode == Opcode::WRITE_MIDDLE) << IS_WRITE
                    | u64::from(overhead) << OVERHEAD,
            )
        })
    }

    #[inline(always)]
    pub(crate) fn takes(opcode: u8) -> bool {
        opcode == Opcode::WRITE_MIDDLE || opcode == Opcode::SEND_MIDDLE
    }

    /// With one more frame.
    #[inline(always)]
    pub(crate) fn extended(self) -> Self {
        Self(self.0.wrapping_add((1 << PSN) + 1))
    }

    /// With its frames taken out.
    #[inline(always)]
    pub fn emptied(self) -> Self {
        Self(self.0 & !Self::FRAMES)
    }

    #[inline(always)]
    pub(crate) fn next(self) -> Psn {
        Psn::new((self.0 >> PSN) as u32)
    }

    /// Hands `add` its frames, their bytes, and the payload of their operation, unless it has no frames.
    #[inline(always)]
    pub fn counts(self, mut add: impl FnMut(Counter, u64)) {
        let field = |at: u32, end: u32| self.0 >> at & ((1 << (end - at)) - 1);
        let (frames, payload) = (self.0 & Self::FRAMES, field(PAYLOAD, PSN) * u64::from(SMALLEST_MTU));
        let operation = if field(IS_WRITE, PAYLOAD) == 0 { Operation::Send } else { Operation::Write };
        if let Some(counter) = Counter::operation_bytes(operation).filter(|_| frames != 0) {
            add(Counter::PACKETS, frames);
            add(Counter::BYTES, frames * (payload + field(OVERHEAD, IS_WRITE)));
            add(counter, frames * payload);
        }
    }
}
