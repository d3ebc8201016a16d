//! What a reliable flow remembers of its PSNs, to tell a new request from a repeated one.
//!
//! It remembers what is *missing*, not what was seen, so traffic in order costs one comparison.
//! Positions are PSNs extended to 32 bits.

mod missing;
mod pool;
mod restart;

use bytemuck::{Pod, Zeroable};
use missing::Lookup;
pub(super) use missing::{MOST_BLOCKS, Missing};
pub use pool::{BITMAPS, Bitmap};
pub(super) use pool::{Pool, PoolAccess};
pub(super) use restart::{Circumstances, RESTART_DISTANCE};
use restart::{ESTABLISHED, READ_RESTART_DISTANCE, digest, pause};

use super::span::{Span, beyond};
use crate::{
    layout::TransportRecord,
    wire::{
        Psn,
        transport::{LARGEST_MTU, SMALLEST_MTU},
    },
};

/// The length assumed for a read whose RETH was cut off: it may consume PSNs up to the restart distance.
const UNKNOWN_LENGTH: u32 = READ_RESTART_DISTANCE * SMALLEST_MTU;

mod flag {
    pub const STARTED: u8 = 1;
    /// A request has been skipped or has come late.
    pub const HAS_GAPS: u8 = 1 << 1;
    pub const RESENT: u8 = 1 << 2;
    pub const FIRST_RESENT: u8 = 1 << 3;
    /// When the flow last went back, its IPv4 identification went on counting.
    pub const IP_ID_FOLLOWED: u8 = 1 << 4;
    /// Two bits that count the reads in a row that ended where the next request began. At three, the
    /// MTU is taken as known.
    pub const ADJACENT_READ: u8 = 1 << 5;
    pub const MTU_IS_KNOWN: u8 = 3 * ADJACENT_READ;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct PsnTracker {
    /// How many records were sent regardless of sampling.
    pub early_records: u8,
    /// Counted up to [`ESTABLISHED`].
    messages: u8,
    /// The round of [`openings`](super::openings) in which the second message was sent.
    pub round: u8,
    flags: u8,
    /// The position after the highest request, and when that came, in units of 1.024 µs.
    next: u32,
    advanced_at: u32,
    /// The position of the latest request, new or not.
    last: u32,
    /// The path MTU is at least this; 0 while nothing is known.
    mtu_floor: u16,
    source_port: u16,
    /// If the highest request is a read: what it asks for. How many PSNs that takes depends on the
    /// path MTU, which only the next request reveals.
    read_length: u32,
    read_end: u32,
    /// When a request last came that was not the highest.
    went_back_at: u32,
    /// The position and the [`digest`] of the connection's lowest request.
    first: u32,
    first_digest: u32,
}

/// The whole state of a reliable flow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Reliable {
    pub psns: PsnTracker,
    pub missing: Missing,
}

/// What a request turned out to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Admission {
    /// [`TransportRecord::REPEAT`], `REWIND` and `RESTART`.
    pub flags: u16,
    pub skipped: u32,
    pub filled: u32,
    /// Whether its PSN had been seen is no longer known.
    pub is_uncertain: bool,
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
        (self.flags, self.early_records) = (0, 0);
    }

    /// A frame that is not the last of its message fills the path MTU.
    #[inline(always)]
    pub fn learn_mtu(&mut self, payload: u16) {
        self.mtu_floor = payload;
    }

    /// A message has ended that was not seen before. Returns whether it is the connection's second.
    #[inline(always)]
    pub fn count_message(&mut self) -> bool {
        let is_counted = self.messages < ESTABLISHED;
        if is_counted {
            self.messages += 1;
        }
        is_counted && self.messages == 2
    }

    #[inline(always)]
    pub fn expects(&self, psn: Psn) -> bool {
        self.flags != 0 && self.read_length == 0 && psn == Psn::new(self.next)
    }

    /// The requests before `next` have come in order, the last of them at `time`.
    #[inline(always)]
    pub fn advance_to(&mut self, next: Psn, source_port: u16, time: u32) {
        let frames = Psn::new(next.get().wrapping_sub(self.next)).get();
        if frames != 0 {
            self.next = self.next.wrapping_add(frames);
            (self.last, self.source_port, self.advanced_at) = (self.next.wrapping_sub(1), source_port, time);
        }
    }

    /// Admits the request if it is the next in order.
    #[inline(always)]
    pub fn admit_in_order(&mut self, request: &TransportRecord, is_read: bool, now: u32) -> bool {
        let in_order = self.expects(request.psn);
        if in_order {
            self.advance(self.next, request, is_read, now);
        }
        in_order
    }

    /// Opens a connection with the request, if it is the flow's first or belongs to a new one.
    /// `was_answered` is asked about the [`round`](Self::round).
    #[inline(always)]
    pub fn admit_as_first(
        &mut self,
        missing: &mut Missing,
        request: &TransportRecord,
        is_read: bool,
        circumstances: Circumstances,
        was_answered: impl FnOnce(u8) -> bool,
    ) -> Option<Admission> {
        let mut admission = Admission::default();
        if self.flags != 0 {
            if self.last.wrapping_add(1) == self.next || self.idle(circumstances.now) >= pause::SHORT {
                self.flags &= !flag::IP_ID_FOLLOWED;
                self.flags |= u8::from(self.ip_id_follows(circumstances.ip_id_step)) * flag::IP_ID_FOLLOWED;
            }
            let is_acknowledged = || self.messages >= 2 && was_answered(self.round);
            if !self.is_new_connection(
                self.position(request),
                request,
                is_read,
                circumstances,
                is_acknowledged,
            ) {
                return None;
            }
            admission.flags = TransportRecord::RESTART;
        }
        (*self, *missing) = (Self::zeroed(), Missing::zeroed());
        (self.flags, self.went_back_at) = (flag::STARTED, circumstances.now);
        (self.first, self.first_digest) = (request.psn.get(), digest(request));
        self.advance(self.first, request, is_read, circumstances.now);
        Some(admission)
    }

    /// Admits any other request. It sets `unmarked` to the positions that are left for [`Missing::mark_block`].
    #[inline(always)]
    pub fn admit(
        &mut self,
        missing: &mut Missing,
        request: &TransportRecord,
        is_read: bool,
        unmarked: &mut Span,
        borrower: &PoolAccess<'_, impl Pool>,
    ) -> Admission {
        let (mut admission, position, now) = (Admission::default(), self.position(request), borrower.now);
        let behind = beyond(position, self.next) < 0;
        if !behind && !self.resumes_read(position, request, is_read) {
            let covered = self.close_read(position);
            admission.skipped = position.wrapping_sub(covered);
            self.flags |= u8::from(admission.skipped != 0) * flag::HAS_GAPS;
            let start = self.surely_covered(covered, position);
            *unmarked = missing.add(Span { start, end: position });
            self.advance(position, request, is_read, now);
            return admission;
        }

        let lookup = if !behind {
            Lookup::Seen
        } else if self.is_before_first(position) {
            *unmarked = missing.add(Span { start: position.wrapping_add(1), end: self.first });
            (self.first, self.first_digest) = (position, digest(request));
            Lookup::Missing
        } else {
            missing.take(position, unmarked, borrower)
        };
        admission.is_uncertain = lookup == Lookup::Unknown;
        let timed_out = admission.is_uncertain && self.idle(now) >= pause::BEYOND_REORDERING;
        if timed_out {
            missing.give_up_forgotten();
        }
        if lookup == Lookup::Seen || timed_out {
            let goes_back = !behind || beyond(position, self.last) <= 0;
            admission.flags = TransportRecord::REPEAT | if goes_back { TransportRecord::REWIND } else { 0 };
            self.flags |= flag::RESENT | (u8::from(position == self.first) * flag::FIRST_RESENT);
        } else {
            admission.filled = if is_read { span(request.dma_length, self.mtu_floor.into()) } else { 1 };
            self.flags |= flag::HAS_GAPS;
        }
        (self.last, self.went_back_at) = (position, now);
        admission
    }

    #[inline(always)]
    fn has(&self, flags: u8) -> bool {
        self.flags & flags == flags
    }

    #[inline(always)]
    fn position(&self, request: &TransportRecord) -> u32 {
        self.next.wrapping_add_signed(request.psn.since(Psn::new(self.next)))
    }

    /// For a position behind the highest.
    #[inline(always)]
    fn is_before_first(&self, position: u32) -> bool {
        self.next.wrapping_sub(position) > self.next.wrapping_sub(self.first)
    }

    /// The time since the latest request.
    #[inline(always)]
    fn idle(&self, now: u32) -> u32 {
        beyond(now, self.advanced_at).unsigned_abs().min(beyond(now, self.went_back_at).unsigned_abs())
    }

    #[inline(always)]
    fn advance(&mut self, position: u32, request: &TransportRecord, is_read: bool, now: u32) {
        (self.last, self.next, self.advanced_at) = (position, position.wrapping_add(1), now);
        self.source_port = request.source_port;
        self.read_length = 0;
        if is_read && request.has(TransportRecord::CUT) {
            self.read_length = UNKNOWN_LENGTH;
        } else if is_read && request.dma_length > SMALLEST_MTU {
            self.read_length = request.dma_length;
            self.read_end = (request.remote_address as u32).wrapping_add(request.dma_length);
        }
    }

    /// Whether this asks again for a part of the latest read, whose response broke off.
    #[inline(always)]
    fn resumes_read(&self, position: u32, request: &TransportRecord, is_read: bool) -> bool {
        let rest = self.read_end.wrapping_sub(request.remote_address as u32);
        let received = self.read_length.saturating_sub(rest);
        let frames = position.wrapping_sub(self.next).wrapping_add(1).max(1);
        let (mtu, floor) = (received / frames, u32::from(self.mtu_floor));
        // Go-back-N asks for all the rest. Selective repeat asks for less, as another read might.
        let may_be_mtu = mtu == floor || (!self.has(flag::MTU_IS_KNOWN) && mtu.is_power_of_two());
        let is_part =
            request.dma_length < rest && may_be_mtu && request.dma_length & mtu.wrapping_sub(1) == 0;
        let fits = request.dma_length == rest || is_part;
        is_read
            && request.dma_length != 0
            && fits
            && mtu * frames == received
            && mtu >= SMALLEST_MTU.max(floor)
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

    /// Where reads overtake each other, their distances make the MTU seem too small, and so hide other
    /// requests among the PSNs that they seem to cover. Until it is known, it may be the largest.
    #[inline(always)]
    fn surely_covered(&mut self, covered: u32, position: u32) -> u32 {
        if self.read_length == 0 || self.read_length == UNKNOWN_LENGTH || self.has(flag::MTU_IS_KNOWN) {
            return covered;
        }
        self.flags = if covered == position {
            self.flags + flag::ADJACENT_READ
        } else {
            self.flags & !flag::MTU_IS_KNOWN
        };
        if !self.has(flag::HAS_GAPS) || self.has(flag::RESENT) {
            return covered;
        }
        let start = self.next.wrapping_sub(1);
        start.wrapping_add(span(self.read_length, LARGEST_MTU).min(covered.wrapping_sub(start)))
    }
}

#[cfg(test)]
mod tests;
