//! Tells a second sighting of one frame from a retransmission.
//!
//! A frame is seen twice when it crosses several watched interfaces, or when a switch mirrors both
//! of its ports. Both look like a resend, save for where and how soon they appear, and that a real
//! resend has a new IPv4 identification. What these leave open goes to [`repeats`](super::repeats).

use super::{
    context::{Stage, Step},
    env::{Env, NoFlows},
    span::beyond,
    tables::{RECENT_FRAMES, RecentFrame},
};
use crate::{
    layout::{Hints, mix},
    wire::Frame,
};

/// How long after a frame an identical one may be a copy, in units of 1.024 µs.
mod window {
    /// Below the 67 ms that requesters commonly wait for an ACK.
    pub const AT_ANOTHER_PLACE: u32 = 50_000;
    /// As long as a switch may queue a frame between the two ports that it mirrors.
    pub const WITH_THE_SAME_IP_ID: u32 = 5_000;
    /// Below the shortest wait after an RNR NAK.
    pub const OTHERWISE: u32 = 8;
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    #[inline(always)]
    pub(super) fn is_copy(&mut self, hints: &Hints, serial: u32, identity: u64) -> bool {
        let (fingerprint, ip_id) = (self.scratch.fingerprint, self.scratch.offsets.ip_id);
        let fine_clock = self.env.settings().fine_clock != 0;
        let (now, last_ip_id) = (self.sighting_time(), E::load(&hints.last_ip_id));
        let sighting = &mut self.scratch.sighting;
        (sighting.now, sighting.ip_id_step) = (now, ip_id.wrapping_sub(last_ip_id));

        let (index, mark) = self.recent_entry(fingerprint, serial, identity, ip_id, now);
        let (entry, sighting) =
            (self.env.tables().recent_frame(E::opaque(index)), &mut self.scratch.sighting);
        if E::load(&entry.mark) & !RecentFrame::COPIES == mark {
            let age = beyond(now, E::load(&entry.time)).unsigned_abs();
            let has_ip_id = ip_id != 0 && E::load(&hints.ip_id_is_constant) == 0;
            let at_the_same_place = if has_ip_id {
                window::WITH_THE_SAME_IP_ID
            } else {
                u32::from(fine_clock) * window::OTHERWISE
            };
            if E::load(&entry.place) != self.scratch.offsets.place {
                if age < window::AT_ANOTHER_PLACE {
                    return true;
                }
            } else if age < at_the_same_place {
                (sighting.entry, sighting.has_ip_id) = (index as u32, has_ip_id.into());
                if E::enter(self, Stage::SecondSighting, &mut NoFlows) {
                    return true;
                }
            }
        } else {
            note_ip_id::<E>(hints, ip_id);
        }
        self.env.tables().recent_frame(E::opaque(index)).set::<E>(mark, self.scratch.offsets.place, now);
        false
    }

    /// In units of 1.024 µs.
    #[inline(always)]
    pub(super) fn sighting_time(&self) -> u32 {
        (if self.env.settings().fine_clock == 0 { self.env.rough_now() } else { self.env.now() } >> 10) as u32
    }

    /// The index of a frame's entry among the recent ones, and its mark. A flow's frames take consecutive entries,
    /// so they never displace each other and rarely miss the cache.
    #[inline(always)]
    pub(super) fn recent_entry(
        &self,
        fingerprint: u64,
        serial: u32,
        identity: u64,
        ip_id: u16,
        now: u32,
    ) -> (usize, u64) {
        let mark = (mix(fingerprint ^ identity) ^ u64::from(serial) << 16 ^ u64::from(ip_id)) << 2;
        let index = serial.wrapping_add(fingerprint as u32) as usize % RECENT_FRAMES;
        (if self.env.settings().fine_clock == 0 { index } else { self.make_room(index, mark, now) }, mark)
    }

    /// Flows may meet in an entry, and so may different responses with one PSN. A frame whose copy may
    /// be just about to come moves to a spare entry. Returns where the frame with `mark` belongs.
    #[inline(always)]
    fn make_room(&self, index: usize, mark: u64, now: u32) -> usize {
        let tables = self.env.tables();
        let entry = tables.recent_frame(index);
        let (other, time) = (E::load(&entry.mark), E::load(&entry.time));
        if other & !RecentFrame::COPIES == mark {
            return index;
        }
        let spare_for = |mark: u64| RECENT_FRAMES + mix(mark >> 2) as usize % RECENT_FRAMES;
        // A frame that repeats stays in its spare entry, however old the one that displaced it grows.
        let own = spare_for(mark);
        if E::load(&tables.recent_frame(E::opaque(own)).mark) & !RecentFrame::COPIES == mark {
            return own;
        }
        if beyond(now, time).unsigned_abs() < window::OTHERWISE {
            tables.recent_frame(E::opaque(spare_for(other))).set::<E>(other, E::load(&entry.place), time);
        }
        index
    }
}

#[inline(always)]
pub(super) fn note_ip_id<E: Env>(hints: &Hints, ip_id: u16) {
    E::store(&hints.ip_id_is_constant, (ip_id == E::load(&hints.last_ip_id)).into());
    E::store(&hints.last_ip_id, ip_id);
}

/// What tells a frame with a BTH from its flow's others with the same PSN. `distinguisher` is a word of its
/// extension headers.
#[inline(always)]
pub(super) fn identity(distinguisher: u64, source_port: u16, payload: u16, syndrome: u8, opcode: u8) -> u64 {
    (distinguisher ^ u64::from(source_port) << 16) << 32
        | u64::from(payload) << 16
        | u64::from(syndrome) << 8
        | u64::from(opcode)
}

impl RecentFrame {
    #[inline(always)]
    pub fn set<E: Env>(&self, mark: u64, place: u32, time: u32) {
        E::store(&self.mark, mark);
        E::store(&self.place, place);
        E::store(&self.time, time);
    }
}
