//! The memory of recent frames, by which [`copies`](super::copies) are known.
//!
//! Each frame has one entry in a table in which a flow's frames are neighbours, so that it rarely misses the cache.
//! Flows meet there. A frame whose copy may still come is then *displaced* into a set of a second table, which
//! gives up its oldest.

use super::{
    context::{Parser, Stage},
    env::{Env, NoFlows},
    span::beyond,
    tables::{DISPLACED_SETS, DISPLACED_WAYS, RECENT_FRAMES, RecentFrame},
};
use crate::{layout::mix, wire::Frame};

/// How long after a frame an identical one may be a copy, in units of 1.024 µs.
pub(super) mod window {
    /// Below the 67 ms that requesters commonly wait for an ACK.
    pub const AT_ANOTHER_PLACE: u32 = 50_000;
    /// As long as a switch may queue a frame between the two ports that it mirrors.
    pub const IN_A_QUEUE: u32 = 5_000;
    /// Below the shortest wait after an RNR NAK.
    pub const OTHERWISE: u32 = 8;
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Notes the frame's time, mark and entry in the scratch. Returns whether the entry has the same frame.
    #[inline(always)]
    pub(super) fn locate_recent(&mut self, fingerprint: u64, serial: u32, identity: u64) -> bool {
        let (sighting, ip_id) = (&mut self.scratch.sighting, self.scratch.offsets.ip_id);
        sighting.mark = (mix(fingerprint ^ identity) ^ u64::from(serial) << 16 ^ u64::from(ip_id)) << 2;
        sighting.entry = serial.wrapping_add(fingerprint as u32) % RECENT_FRAMES as u32;
        // The clock is read last, so that the arguments take no stack across its call.
        let fine_clock = self.env.settings().fine_clock != 0;
        sighting.now = (if fine_clock { self.env.now() } else { self.env.rough_now() } >> 10) as u32;
        self.recent(self.scratch.sighting.entry).has::<E>(self.scratch.sighting.mark)
    }

    #[inline(always)]
    pub(super) fn recent(&self, index: u32) -> &RecentFrame {
        self.env.tables().recent_frame(E::opaque(index as usize))
    }

    #[inline(always)]
    pub(super) fn age(&self, entry: &RecentFrame) -> u32 {
        beyond(self.scratch.sighting.now, E::load(&entry.time)).unsigned_abs()
    }

    /// Whether a copy of the frame in the entry may still come. If not, the same holds for all that it displaced.
    #[inline(always)]
    pub(super) fn is_entry_awaited(&self) -> bool {
        let entry = self.recent(self.scratch.sighting.entry);
        // Without a mirror few frames come twice, so only the delays that have been seen are paid for. Place 0 is
        // that of a capture with one interface. A tunnel may bring frames from several places to one interface.
        let settings = self.env.settings();
        let expected = match (settings.fine_clock, E::load(&entry.place)) {
            (0, _) => 0,
            (_, 0) => window::IN_A_QUEUE,
            _ if settings.has_one_interface != 0 && self.scratch.offsets.mirrored == 0 => window::IN_A_QUEUE,
            _ => window::AT_ANOTHER_PLACE,
        };
        self.age(entry) < expected.max(E::load(&self.env.tables().copy_delay))
    }

    /// Puts the frame in hand into its entry.
    #[inline(always)]
    pub(super) fn remember(&mut self) {
        if self.is_entry_awaited() {
            E::enter(self, Stage::Displace, &mut NoFlows);
        }
        let sighting = &self.scratch.sighting;
        self.recent(sighting.entry).set::<E>(sighting.mark, self.scratch.offsets.place, sighting.now);
    }

    #[inline(always)]
    pub(super) fn displace(&self) {
        let entry = self.recent(self.scratch.sighting.entry);
        let (mark, own) = (E::load(&entry.mark), self.scratch.sighting.mark);
        if mark == 0 || entry.has::<E>(own) {
            return;
        }
        // Frames are not displaced in the order of their ages, and a set must keep its youngest.
        let oldest = self.recent(self.displaced(mark & !RecentFrame::COPIES));
        if self.age(oldest) >= self.age(entry) {
            oldest.set::<E>(mark, E::load(&entry.place), E::load(&entry.time));
        }
    }

    /// Looks for the frame in hand among the displaced, and notes its entry. If it is not there although the oldest of
    /// its set may still get a copy, it may have been forgotten.
    #[inline(always)]
    pub(super) fn find_displaced(&mut self) -> bool {
        let index = self.displaced(self.scratch.sighting.mark);
        let (entry, seen_delay) = (self.recent(index), E::load(&self.env.tables().copy_delay));
        let is_found = entry.has::<E>(self.scratch.sighting.mark);
        let usual_delay = u32::from(self.scratch.sighting.has_ip_id) * window::IN_A_QUEUE;
        let is_full = E::load(&entry.mark) != 0 && self.age(entry) < usual_delay.max(seen_delay);
        let sighting = &mut self.scratch.sighting;
        sighting.earlier = index;
        sighting.may_be_copy |= u8::from(is_full && !is_found);
        is_found
    }

    /// The entry of the frame with this mark among the displaced, or else the oldest of its set.
    #[inline(always)]
    fn displaced(&self, mark: u64) -> u32 {
        let set = (RECENT_FRAMES + (mix(mark >> 2) as usize % DISPLACED_SETS) * DISPLACED_WAYS) as u32;
        let mut oldest = 0;
        for way in 0..DISPLACED_WAYS as u32 {
            let entry = self.recent(set + way);
            if entry.has::<E>(mark) {
                return set + way;
            }
            // The greater of the two without a branch, since each would double the verifier's paths.
            let older_by =
                (u64::from(self.age(entry)) * DISPLACED_WAYS as u64 + u64::from(way)) as i64 - oldest;
            oldest += older_by & E::opaque(!(older_by >> 63) as usize) as i64;
        }
        set + oldest as u32 % DISPLACED_WAYS as u32
    }

    /// A copy has come after this long, and later ones may take twice that, within their window.
    #[inline(always)]
    pub(super) fn note_copy_delay(&self, age: u32, window: u32) {
        let (settings, longest) = (self.env.settings(), &self.env.tables().copy_delay);
        let delay = (2 * age + settings.clock_step() + 1).min(window);
        if delay > E::load(longest) {
            E::store(longest, delay);
        }
    }
}

impl RecentFrame {
    #[inline(always)]
    fn has<E: Env>(&self, mark: u64) -> bool {
        E::load(&self.mark) & !Self::COPIES == mark
    }

    #[inline(always)]
    fn set<E: Env>(&self, mark: u64, place: u32, time: u32) {
        E::store(&self.mark, mark);
        E::store(&self.place, place);
        E::store(&self.time, time);
    }
}
