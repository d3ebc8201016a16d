//! Tells a second sighting of one frame from a retransmission.
//!
//! A frame is seen twice when it crosses several watched interfaces, or when a switch mirrors both
//! of its ports. Both look like a resend, save for where and how soon they appear, and that a real
//! resend has a new IPv4 identification.

use super::{context::Step, env::Env, tables::RECENT_FRAMES};
use crate::{
    layout::{Hints, mix},
    wire::Frame,
};

/// How long after a frame an identical one counts as a copy, in units of 1.024 µs.
mod window {
    /// Below the 67 ms that requesters commonly wait for an ACK.
    pub const AT_ANOTHER_PLACE: u32 = 50_000;
    /// As long as a switch may queue a frame between the two ports that it mirrors.
    pub const WITH_THE_SAME_IP_ID: u32 = 5_000;
    /// Below the time in which a NAK can bring about a resend.
    pub const OTHERWISE: u32 = 8;
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    #[inline(always)]
    pub(super) fn is_copy(&self, hints: &Hints, serial: u32, identity: u64) -> bool {
        let (offsets, fingerprint) = (&self.scratch.offsets, self.scratch.fingerprint);
        let fine_clock = self.env.settings().fine_clock != 0;
        let now = (if fine_clock { self.env.now() } else { self.env.rough_now() } >> 10) as u32;
        let ip_id = offsets.ip_id;

        // A flow's frames take consecutive entries, so they never displace each other and rarely miss the cache.
        let mark = mix(fingerprint ^ identity) ^ u64::from(serial) << 16 ^ u64::from(ip_id);
        let entry = &self.env.tables().recent_frames
            [serial.wrapping_add(fingerprint as u32) as usize % RECENT_FRAMES];
        if E::load(&entry.mark) == mark {
            let window = if E::load(&entry.place) != u32::from(offsets.place) {
                window::AT_ANOTHER_PLACE
            } else if ip_id != 0 && E::load(&hints.ip_id_is_constant) == 0 {
                window::WITH_THE_SAME_IP_ID
            } else if fine_clock {
                window::OTHERWISE
            } else {
                0
            };
            if (now.wrapping_sub(E::load(&entry.time)) as i32).unsigned_abs() < window {
                return true;
            }
        } else {
            E::store(&hints.ip_id_is_constant, (ip_id == E::load(&hints.last_ip_id)).into());
            E::store(&hints.last_ip_id, ip_id);
        }
        E::store(&entry.mark, mark);
        E::store(&entry.place, offsets.place.into());
        E::store(&entry.time, now);
        false
    }
}
