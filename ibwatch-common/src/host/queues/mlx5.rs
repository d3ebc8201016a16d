//! ConnectX's queues, as `mlx5dv.h` has them. All is big-endian.

use super::{Completion, Layout, Memory, Queues, Ring};
use crate::wire::Operation;

// The high nibble of a completion's last byte, and the two bits below that mark it as compressed.
const REQUESTER_ERROR: u8 = 13 << 4;
const RESPONDER_ERROR: u8 = 14 << 4;
const KIND_AND_FORMAT: u8 = 0xfc;

/// `MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT`. A receive that it aborts is posted to its shared queue again by
/// the library, and the application never hears of it.
const PAGE_FAULT: u8 = 0x93;

/// A request is made of segments, four to a block of the send queue.
const SEGMENT_SIZE: u32 = 16;
/// Marks a length that the data follows.
const INLINE: u32 = 1 << 31;

pub struct Mlx5;

/// The last 16 bytes of `struct mlx5_err_cqe`. In an entry of 128 bytes, that is the second half.
struct ErrorEntry([u8; 16]);

impl ErrorEntry {
    #[inline(always)]
    fn read(memory: impl Memory, cq: Ring, index: u32) -> Self {
        Self(memory.read(cq.entry(u64::from(cq.entry_size).wrapping_sub(16), index)))
    }

    #[inline(always)]
    fn kind(&self) -> u8 {
        self.0[15] & KIND_AND_FORMAT
    }

    #[inline(always)]
    fn qp(&self) -> u32 {
        u32::from_be_bytes([0, self.0[9], self.0[10], self.0[11]])
    }

    /// The syndrome as `enum ibv_wc_status`. Zero for a flush, a page fault, and one that the header does not name.
    #[inline(always)]
    fn status(&self) -> u32 {
        match u32::from(self.0[7]) {
            local @ (0x01 | 0x02 | 0x04 | 0x06) => local,
            remote @ 0x10..=0x16 => remote - 9,
            0x22 if self.0[6] != PAGE_FAULT || self.kind() != RESPONDER_ERROR => 16,
            _ => 0,
        }
    }
}

impl Layout for Mlx5 {
    #[inline(always)]
    fn consumer(memory: impl Memory, cq: Ring) -> u32 {
        u32::from_be_bytes(memory.read(cq.link))
    }

    #[inline(always)]
    fn is_failure(memory: impl Memory, cq: Ring, index: u32, qp: u32) -> bool {
        let entry = ErrorEntry::read(memory, cq, index);
        matches!(entry.kind(), REQUESTER_ERROR | RESPONDER_ERROR) && entry.qp() == qp && entry.status() != 0
    }

    #[inline(always)]
    fn decode(memory: impl Memory, queues: &Queues, cq: Ring, index: u32, completion: &mut Completion) {
        let entry = ErrorEntry::read(memory, cq, index);
        (completion.status, completion.vendor_error) = (entry.status(), entry.0[6].into());
        if entry.kind() == REQUESTER_ERROR {
            read_request(memory, queues, [entry.0[12], entry.0[13]], completion);
        } else {
            completion.is_receive = 1;
        }
    }
}

#[inline(always)]
fn read_request(memory: impl Memory, queues: &Queues, block: [u8; 2], completion: &mut Completion) {
    // A request may run past the end of the ring, and go on at its start.
    let segments = Ring { mask: queues.send.mask << 2 | 3, entry_size: SEGMENT_SIZE, ..queues.send };
    let first = u32::from(u16::from_be_bytes(block)) * 4;
    let [_, high, low, opcode, qp @ .., size]: [u8; 8] = memory.read(segments.entry(0, first));
    // Otherwise a later request has taken its place.
    if [high, low] != block || u32::from_be_bytes([0, qp[0], qp[1], qp[2]]) != queues.qp {
        return;
    }
    // The operation, and how many segments come before its data.
    let (operation, headers) = match opcode {
        0x01 | 0x0a | 0x0b => (Operation::Send, 1),
        0x08 | 0x09 => (Operation::Write, 2),
        0x10 => (Operation::Read, 2),
        0x11 => (Operation::CmpSwap, 3),
        0x12 => (Operation::FetchAdd, 3),
        _ => return,
    };
    completion.set_operation(operation);
    if headers > 1 {
        completion.remote_address = u64::from_be_bytes(memory.read(segments.entry(0, first + 1)));
        completion.rkey = u32::from_be_bytes(memory.read(segments.entry(8, first + 1)));
    }
    let mut length = 0_u32;
    memory.repeat(u32::from(size & 0x3f).saturating_sub(headers), |piece| {
        let own = u32::from_be_bytes(memory.read(segments.entry(0, (first + headers).wrapping_add(piece))));
        length = length.wrapping_add(own & !INLINE);
        own & INLINE != 0
    });
    completion.length = length;
}
