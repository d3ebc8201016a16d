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
        let now = (if fine_clock { self.env.now() } else { self.env.rough_now() } >> 10) as u32;
        let last_ip_id = E::load(&hints.last_ip_id);
        let sighting = &mut self.scratch.sighting;
        (sighting.now, sighting.ip_id_step) = (now, ip_id.wrapping_sub(last_ip_id));

        // A flow's frames take consecutive entries, so they never displace each other and rarely miss the cache.
        let mark = (mix(fingerprint ^ identity) ^ u64::from(serial) << 16 ^ u64::from(ip_id)) << 2;
        let mut index = serial.wrapping_add(fingerprint as u32) as usize % RECENT_FRAMES;
        if fine_clock {
            index = self.make_room(index, mark, now);
        }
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
            E::store(&hints.ip_id_is_constant, (ip_id == last_ip_id).into());
            E::store(&hints.last_ip_id, ip_id);
        }
        let entry = self.env.tables().recent_frame(E::opaque(index));
        E::store(&entry.mark, mark);
        E::store(&entry.place, self.scratch.offsets.place);
        E::store(&entry.time, now);
        false
    }

    /// Flows may meet in an entry, and so may different responses with one PSN. A frame whose copy may
    /// be just about to come moves to a spare entry. Returns where the frame with `mark` belongs.
    #[inline(always)]
    fn make_room(&self, index: usize, mark: u64, now: u32) -> usize {
        let tables = self.env.tables();
        let entry = tables.recent_frame(index);
        let (other, time) = (E::load(&entry.mark), E::load(&entry.time));
        let is_fresh = |time| beyond(now, time).unsigned_abs() < window::OTHERWISE;
        if other & !RecentFrame::COPIES == mark || !is_fresh(time) {
            return index;
        }
        let spare_for = |mark: u64| RECENT_FRAMES + mix(mark >> 2) as usize % RECENT_FRAMES;
        let own = spare_for(mark);
        if E::load(&tables.recent_frame(E::opaque(own)).mark) & !RecentFrame::COPIES == mark {
            return own;
        }
        let spare = tables.recent_frame(E::opaque(spare_for(other)));
        E::store(&spare.mark, other);
        E::store(&spare.place, E::load(&entry.place));
        E::store(&spare.time, time);
        index
    }
}
