//! Pending atomics, and what RFC 7306 says that they do to memory.

use std::collections::VecDeque;

use ibwatch_common::wire::{
    Operation,
    iwarp::{AtomicRequest, AtomicResponse},
};

use super::PENDING_LIMIT;
use crate::model::{Atomic, End, Hex, Moment};

#[derive(Default)]
pub struct Atomics {
    pending: VecDeque<(AtomicRequest, Moment)>,
}

impl Atomics {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Returns whether an older request had to give way.
    pub fn add(&mut self, request: AtomicRequest, sent: Moment) -> bool {
        self.pending.push_back((request, sent));
        self.pending.len() > PENDING_LIMIT && self.pending.pop_front().is_some()
    }

    /// The operation that `response` completes, without its latency, and when it was asked for.
    pub fn answer(
        &mut self,
        response: &AtomicResponse,
        requester: End,
        responder: End,
    ) -> Option<(Atomic, Moment)> {
        let index = self.pending.iter().position(|(request, _)| request.request_id == response.request_id)?;
        let (request, sent) = self.pending.remove(index)?;
        let (op, original) = (request.kind()?, response.original);
        let swapped =
            (op == Operation::CmpSwap).then_some((original ^ request.compare) & request.compare_mask == 0);
        let result = match swapped {
            None => add_fields(original, request.operand, request.operand_mask),
            Some(true) => original & !request.operand_mask | request.operand & request.operand_mask,
            Some(false) => original,
        };
        let atomic = Atomic {
            requester,
            responder,
            op,
            rkey: request.stag,
            remote_address: Hex(request.offset),
            operand: Hex(request.operand),
            operand_mask: Some(Hex(request.operand_mask)),
            compare: swapped.map(|_| Hex(request.compare)),
            compare_mask: swapped.map(|_| Hex(request.compare_mask)),
            original: Hex(original),
            result: Hex(result),
            swapped,
            latency_ns: None,
        };
        Some((atomic, sent))
    }
}

/// Each bit of `tops` is the top bit of a field, and the carry out of it is dropped. Adding without
/// those bits keeps every carry within its field; the bits themselves then add without one.
fn add_fields(value: u64, addend: u64, tops: u64) -> u64 {
    (value & !tops).wrapping_add(addend & !tops) ^ (value ^ addend) & tops
}

#[cfg(test)]
mod tests {
    use super::add_fields;

    #[test]
    fn the_add_mask_splits_fields() {
        assert_eq!(add_fields(0xffff_ffff, 0x1_0000_0001, 0x8000_0000_8000_0000), 0x1_0000_0000);
        assert_eq!(add_fields(0xffff_ffff, 0x1_0000_0001, 0), 0x2_0000_0000);
        assert_eq!(add_fields(0b0110, 0b0011, u64::MAX), 0b0101);
    }
}
