//! What a reliable flow remembers of its PSNs, to tell a new request from a repeated one.
//!
//! It remembers what is *missing*, not what was seen, so traffic in order costs one comparison.
//! Positions are PSNs extended to 32 bits.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{TransportRecord, mix},
    wire::{
        Psn,
        transport::{LARGEST_MTU, SMALLEST_MTU},
    },
};

const MISSING_WORDS: usize = 16;
/// The longest gap that the words can describe, however it is aligned.
const NARROW_GAP: u32 = 32 * (MISSING_WORDS as u32 - 1);
/// How far before a flow's first frame a request may lie and still belong to the same connection.
const BEFORE_FIRST: u32 = 4096;
/// A jump of more PSNs than a requester plausibly has outstanding means that the QP number has been
/// reused. One read can have far more outstanding than sends and writes do.
const RESTART_DISTANCE: u32 = 1 << 18;
const READ_RESTART_DISTANCE: u32 = 1 << 21;
/// The length assumed for a read whose RETH was cut off: it may consume PSNs up to the restart distance.
const UNKNOWN_LENGTH: u32 = READ_RESTART_DISTANCE * SMALLEST_MTU;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct PsnTracker {
    /// How many records were sent regardless of sampling.
    pub early_records: u16,
    started: u16,
    /// The position after the highest request.
    next: u32,
    /// The position of the latest request, new or not.
    last: u32,
    /// The path MTU is at least this; 0 while nothing is known.
    mtu_floor: u16,
    source_port: u16,
    /// If the highest request is a read: what it asks for. How many PSNs that takes depends on the
    /// path MTU, which only the next request reveals.
    read_length: u32,
    read_end: u32,
    /// The position and the [`digest`] of the connection's first request.
    first: u32,
    first_digest: u32,
    /// The latest gap too wide for `missing`.
    gap_start: u32,
    gap_end: u32,
    missing: [Missing; MISSING_WORDS],
    unused: [u32; 6],
}

/// A block of 32 positions, with a bit for each that is missing.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Missing {
    block: u32,
    bits: u32,
}

/// What a request turned out to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Admission {
    /// [`TransportRecord::REPEAT`], `REWIND` and `RESTART`.
    pub flags: u16,
    pub skipped: u32,
    pub filled: u32,
}

/// How many PSNs a read consumes.
#[inline(always)]
fn span(length: u32, mtu: u32) -> u32 {
    length.saturating_sub(1) / mtu.max(SMALLEST_MTU) + 1
}

impl PsnTracker {
    /// The QP number has been given to a new connection.
    #[inline(always)]
    pub fn forget(&mut self) {
        (self.started, self.early_records) = (0, 0);
    }

    /// A frame that is not the last of its message fills the path MTU.
    #[inline(always)]
    pub fn learn_mtu(&mut self, payload: u16) {
        self.mtu_floor = payload;
    }

    /// The fast path: admits the request if it is the next in order.
    #[inline(always)]
    pub fn admit_in_order(&mut self, request: &TransportRecord, is_read: bool) -> bool {
        let in_order = self.started != 0 && self.read_length == 0 && request.psn == Psn::new(self.next);
        if in_order {
            self.advance(self.next, request, is_read);
        }
        in_order
    }

    #[inline(always)]
    pub fn admit(&mut self, request: &TransportRecord, is_read: bool) -> Admission {
        let mut admission = Admission::default();
        let position = self.next.wrapping_add_signed(request.psn.since(Psn::new(self.next)));
        if self.started == 0 || self.is_new_connection(position, request, is_read) {
            if self.started != 0 {
                admission.flags = TransportRecord::RESTART;
                self.forget();
            }
            self.open(request, is_read);
            return admission;
        }

        let behind = (position.wrapping_sub(self.next) as i32) < 0;
        if !behind && !self.resumes_read(position, request, is_read) {
            let covered = self.close_read(position);
            admission.skipped = position.wrapping_sub(covered);
            if admission.skipped > NARROW_GAP {
                (self.gap_start, self.gap_end) = (covered, position);
            } else if admission.skipped != 0 {
                self.mark_missing(covered, position);
            }
            self.advance(position, request, is_read);
            return admission;
        }

        if behind && self.fill(position) {
            admission.filled = if is_read { span(request.dma_length, self.mtu_floor.into()) } else { 1 };
        } else {
            let goes_back = !behind || position.wrapping_sub(self.last) as i32 <= 0;
            admission.flags = TransportRecord::REPEAT | if goes_back { TransportRecord::REWIND } else { 0 };
        }
        self.last = position;
        admission
    }

    #[inline(always)]
    fn open(&mut self, request: &TransportRecord, is_read: bool) {
        // Far beyond an earlier connection's positions, so that its entries in `missing` never match.
        let position = (self.next >> 24).wrapping_add(3) << 24 | request.psn.get();
        (self.started, self.mtu_floor) = (1, 0);
        (self.first, self.first_digest) = (position, digest(request));
        (self.gap_start, self.gap_end) = (position.wrapping_sub(BEFORE_FIRST), position);
        self.advance(position, request, is_read);
    }

    #[inline(always)]
    fn advance(&mut self, position: u32, request: &TransportRecord, is_read: bool) {
        (self.last, self.next) = (position, position.wrapping_add(1));
        self.source_port = request.source_port;
        self.read_length = 0;
        if is_read && request.has(TransportRecord::CUT) {
            self.read_length = UNKNOWN_LENGTH;
        } else if is_read && request.dma_length > SMALLEST_MTU {
            self.read_length = request.dma_length;
            self.read_end = (request.remote_address as u32).wrapping_add(request.dma_length);
        }
    }

    #[inline(always)]
    fn is_new_connection(&self, position: u32, request: &TransportRecord, is_read: bool) -> bool {
        let behind = self.next.wrapping_sub(position);
        if behind as i32 <= 0 {
            return behind.wrapping_neg() > RESTART_DISTANCE + self.read_length / SMALLEST_MTU;
        }
        let before_first = (position.wrapping_sub(self.first) as i32) < 0;
        behind > if is_read { READ_RESTART_DISTANCE } else { RESTART_DISTANCE }
            || (before_first && behind > BEFORE_FIRST)
            // Many stacks start every connection at the same PSN, most often 0.
            || (position == self.first && digest(request) != self.first_digest)
            || (request.psn.get() == 0 && request.source_port != self.source_port && !before_first)
    }

    /// Whether this asks again for the rest of the latest read, whose response broke off.
    #[inline(always)]
    fn resumes_read(&self, position: u32, request: &TransportRecord, is_read: bool) -> bool {
        let same_end = (request.remote_address as u32).wrapping_add(request.dma_length) == self.read_end;
        let received = self.read_length.saturating_sub(request.dma_length);
        let frames = position.wrapping_sub(self.next).wrapping_add(1).max(1);
        let mtu = received / frames;
        is_read
            && request.dma_length != 0
            && same_end
            && mtu * frames == received
            && mtu >= SMALLEST_MTU.max(self.mtu_floor.into())
    }

    /// The position after those that the highest request consumed, given that the next has `position`.
    #[inline(always)]
    fn close_read(&mut self, position: u32) -> u32 {
        if self.read_length == 0 {
            return self.next;
        }
        let start = self.next.wrapping_sub(1);
        let distance = position.wrapping_sub(start);
        // A frame lost in between only makes the MTU seem smaller, so the floor is never too high.
        let least = (self.read_length - 1) / distance.max(1) + 1;
        let mut mtu = u32::from(self.mtu_floor).max(SMALLEST_MTU);
        for _ in 0..(LARGEST_MTU / SMALLEST_MTU).ilog2() {
            mtu <<= u32::from(mtu < least.min(LARGEST_MTU));
        }
        self.mtu_floor = mtu as u16;
        start.wrapping_add(span(self.read_length, mtu).min(distance))
    }

    /// Marks the positions from `start` up to `end`, or the last of them if they are too many.
    #[inline(never)]
    fn mark_missing(&mut self, start: u32, end: u32) {
        let length = end.wrapping_sub(start).min(NARROW_GAP) as i32;
        // Word by word, not block by block: the verifier follows every value of a computed index.
        for (index, word) in (0..).zip(&mut self.missing) {
            let block =
                (end / 32).wrapping_sub((end / 32).wrapping_sub(index) % MISSING_WORDS as u32) % (1 << 27);
            let to_end = end.wrapping_sub(32 * block) as i32;
            let bits = ((1_u64 << to_end.min(32)) - (1 << (to_end - length).clamp(0, 32))) as u32;
            let newer_by = word.block.wrapping_sub(block);
            if newer_by == 0 {
                word.bits |= bits;
            } else if bits != 0 && (word.bits == 0 || newer_by > BEFORE_FIRST) {
                // A word that still has missing PSNs is overwritten only for a later block.
                *word = Missing { block, bits };
            }
        }
    }

    /// Whether `position` was missing. From now on it is not.
    #[inline(always)]
    fn fill(&mut self, position: u32) -> bool {
        if position.wrapping_sub(self.gap_start) < self.gap_end.wrapping_sub(self.gap_start) {
            if position != self.gap_start {
                self.mark_missing(self.gap_start, position);
            }
            self.gap_start = position.wrapping_add(1);
            return true;
        }
        let (block, bit) = (position / 32, 1 << (position % 32));
        let word = &mut self.missing[block as usize % MISSING_WORDS];
        let was_missing = word.block == block && word.bits & bit != 0;
        if was_missing {
            word.bits &= !bit;
        }
        was_missing
    }
}

/// A hash of the fields that a retransmission repeats, and that another connection is unlikely to.
#[inline(always)]
fn digest(request: &TransportRecord) -> u32 {
    let frame =
        u64::from(request.opcode) << 32 | u64::from(request.payload) << 16 | u64::from(request.source_port);
    mix(mix(frame ^ request.remote_address) ^ u64::from(request.rkey)) as u32
}

#[cfg(test)]
mod tests;
