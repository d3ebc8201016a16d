//! Tells a new connection on an old QP number from a requester that goes back.
//!
//! A job that runs again may repeat its first request bit for bit, and a retry timer may run for over
//! a minute. What sets the two apart is that a requester never resends what it knows to be acknowledged.

use super::{
    PsnTracker,
    flag::{FIRST_RESENT, HAS_GAPS, IP_ID_FOLLOWED, RESENT},
};
use crate::{
    layout::{TransportRecord, mix},
    parser::span::beyond,
    wire::{Opcode, transport::SMALLEST_MTU},
};

/// A jump of more PSNs than a requester plausibly has outstanding means that the QP number has been
/// reused. One read can have far more outstanding than sends and writes do.
pub const RESTART_DISTANCE: u32 = 1 << 18;
pub(super) const READ_RESTART_DISTANCE: u32 = 1 << 21;
/// The same after a pause, for a request from before the flow's first.
const DISTANCE_BEFORE_FIRST: u32 = 4096;
/// How far into a new connection the first frame that is seen of it may lie.
const MISSED_AT_START: u32 = 256;
/// How far loss and reordering may move the IPv4 identification of a QP that counts its packets in
/// it, and how far they are taken not to.
const IP_ID_SLACK: u16 = 64;
const IP_ID_JUMP: u16 = 256;
/// A connection has got going once it has sent this many messages.
pub(super) const ESTABLISHED: u8 = 8;

/// Time without requests, in units of 1.024 µs.
pub(super) mod pause {
    /// Less than it takes to set up a QP again, and more than a requester takes to react to a response.
    pub const SHORT: u32 = 500;
    /// More than a fabric delays a frame.
    pub const BEYOND_REORDERING: u32 = 50_000;
    /// More than the usual retry timeouts, which end at 4.3 s.
    pub const LONG: u32 = 5_000_000;
}

/// What the parser knows of a request besides its record.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// In units of 1.024 µs.
    pub now: u32,
    /// By how much the clock may overstate a pause.
    pub clock_step: u32,
    /// How far the IPv4 identification is from that of the flow's previous frame; 0 without one.
    pub ip_id_step: u16,
}

impl PsnTracker {
    #[inline(always)]
    pub(super) fn ip_id_follows(&self, step: u16) -> bool {
        let has_had_trouble = self.flags & (HAS_GAPS | RESENT) != 0;
        step == 1 || (has_had_trouble && (1..=IP_ID_SLACK).contains(&(step as i16).unsigned_abs()))
    }

    /// `is_acknowledged` says whether the connection's first two messages were.
    #[inline(always)]
    pub(super) fn is_new_connection(
        &self,
        position: u32,
        request: &TransportRecord,
        is_read: bool,
        circumstances: Circumstances,
        is_acknowledged: impl FnOnce() -> bool,
    ) -> bool {
        let behind = self.next.wrapping_sub(position);
        if behind as i32 <= 0 {
            return behind.wrapping_neg() > RESTART_DISTANCE + self.read_length / SMALLEST_MTU;
        }
        if behind > if is_read { READ_RESTART_DISTANCE } else { RESTART_DISTANCE }
            || (position == self.first && digest(request) != self.first_digest)
        {
            return true;
        }
        let pause = beyond(circumstances.now, self.advanced_at).unsigned_abs();
        let short = pause::SHORT + circumstances.clock_step;
        if pause < short {
            return false;
        }

        // Responses may be seen and then lost. One is enough to make a read or an atomic go back.
        let shape = Opcode(request.opcode).shape();
        let ip_id_jumped = (circumstances.ip_id_step as i16).unsigned_abs() > IP_ID_JUMP;
        let may_be_resend = self.has(IP_ID_FOLLOWED)
            || (self.has(FIRST_RESENT) && !shape.operation.is_acknowledged() && !ip_id_jumped);
        let has_ended = pause >= pause::LONG && self.messages >= ESTABLISHED;
        let is_at_start = if self.is_before_first(position) {
            let needed = if self.has(HAS_GAPS) { pause::BEYOND_REORDERING } else { short };
            if self.idle(circumstances.now) < needed {
                return false;
            }
            if behind > DISTANCE_BEFORE_FIRST && !may_be_resend {
                return true;
            }
            true
        } else if position == self.first {
            true
        } else {
            // A timeout mostly goes back to the start of a message, and skips few identifications.
            let lacks_first_frames = position.wrapping_sub(self.first) < MISSED_AT_START.min(behind / 4)
                && !shape.first
                && ip_id_jumped;
            // Many stacks start every connection at 0, which the old one may have wrapped past.
            let starts_at_zero = request.psn.get() == 0 && request.source_port != self.source_port;
            has_ended && !may_be_resend && (lacks_first_frames || starts_at_zero)
        };
        is_at_start && (has_ended || !may_be_resend) && is_acknowledged()
    }
}

/// A hash of the fields that a retransmission repeats, and that another connection is unlikely to.
/// The source port is not one of them: a NIC may change it to find another path.
#[inline(always)]
pub(super) fn digest(request: &TransportRecord) -> u32 {
    let frame = u64::from(request.opcode) << 32 | u64::from(request.payload) << 16;
    mix(mix(frame ^ request.remote_address) ^ u64::from(request.rkey)) as u32
}
