//! The memory of recent frames, by which [`copies`](super::copies) are known.
//!
//! Each frame has one entry in a table in which a flow's frames are neighbours, so that it rarely misses the cache.
//! Flows meet there. A frame whose copy may still come is then *displaced* into a set of a second table, which
//! gives up the one that came first, and notes how young that was.

use super::{
    context::{Parser, Stage},
    env::{Env, NoFlows},
    span::beyond,
    tables::{DISPLACED_SETS, DISPLACED_WAYS, RECENT_FRAMES, RecentFrame, TAGS_PER_WORD, Tables},
};
use crate::{
    layout::{Shared, mix},
    wire::Frame,
};

/// How long after a frame an identical one may be a copy, in units of 1.024 µs.
pub(super) mod window {
    /// Below the 67 ms that requesters commonly wait for an ACK.
    pub const AT_ANOTHER_PLACE: u32 = 50_000;
    /// As long as a switch may queue a frame between the two ports that it mirrors.
    pub const IN_A_QUEUE: u32 = 5_000;
    /// Below the shortest wait after an RNR NAK.
    pub const OTHERWISE: u32 = 8;
}

const TAG_BITS: usize = u64::BITS as usize / TAGS_PER_WORD;
const TAG_MASK: u64 = (1 << TAG_BITS) - 1;

#[inline(always)]
pub(super) fn entry_of(fingerprint: u64, serial: u32) -> u32 {
    serial.wrapping_add(fingerprint as u32) % RECENT_FRAMES as u32
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Notes the frame's time, mark and entry in the scratch. Returns whether the entry has the same frame.
    #[inline(always)]
    pub(super) fn locate_recent(&mut self, fingerprint: u64, serial: u32, identity: u64) -> bool {
        let (sighting, ip_id) = (&mut self.scratch.sighting, self.scratch.offsets.ip_id);
        sighting.mark = (mix(fingerprint ^ identity) ^ u64::from(serial) << 16 ^ u64::from(ip_id)) << 2;
        sighting.entry = entry_of(fingerprint, serial);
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
        self.since(E::load(&entry.time))
    }

    #[inline(always)]
    pub(super) fn since(&self, time: u32) -> u32 {
        beyond(self.scratch.sighting.now, time).unsigned_abs()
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
        let (place, time) = (E::load(&entry.place), E::load(&entry.time));
        // A frame that has come again takes over the entry of its earlier self.
        if let Some(earlier) = self.displaced(mark & !RecentFrame::COPIES) {
            return self.recent(earlier).set::<E>(mark, place, time);
        }
        let ((index, tag), tables) = (set_and_tag::<E>(mark), self.env.tables());
        let set = &tables.displaced_sets[index];
        let way = E::opaque(E::load(&set.next_way) as usize) % DISPLACED_WAYS;
        E::store(&set.next_way, way as u32 + 1);
        let (tags, shift) =
            (&tables.displaced_tags[index][way / TAGS_PER_WORD], TAG_BITS * (way % TAGS_PER_WORD));
        E::store(tags, E::load(tags) & !(TAG_MASK << shift) | tag << shift);

        let former = self.recent(displaced_entry(index, way));
        if self.age(former) < self.since(E::load(&set.forgotten)) {
            E::store(&set.forgotten, E::load(&former.time));
        }
        former.set::<E>(mark, place, time);
    }

    /// Looks for the frame in hand among the displaced, and notes its entry. If it is not there although its set has given up
    /// a frame that may still get a copy, it may have been that one.
    #[inline(always)]
    pub(super) fn find_displaced(&mut self) -> bool {
        if let Some(earlier) = self.displaced(self.scratch.sighting.mark) {
            self.scratch.sighting.earlier = earlier;
            return true;
        }
        let (tables, sighting) = (self.env.tables(), &self.scratch.sighting);
        let delay = (u32::from(sighting.has_ip_id) * window::IN_A_QUEUE).max(E::load(&tables.copy_delay));
        let forgotten = E::load(&tables.displaced_sets[set_and_tag::<E>(sighting.mark).0].forgotten);
        self.scratch.sighting.may_be_copy |= u8::from(self.since(forgotten) < delay);
        false
    }

    /// The entry of the frame with this mark among the displaced.
    #[inline(always)]
    fn displaced(&self, mark: u64) -> Option<u32> {
        let (set, tag) = set_and_tag::<E>(mark);
        for word in 0..DISPLACED_WAYS / TAGS_PER_WORD {
            if has_tag(E::load(&self.env.tables().displaced_tags[set][word]), tag) {
                for way in word * TAGS_PER_WORD..(word + 1) * TAGS_PER_WORD {
                    if self.recent(displaced_entry(set, way)).has::<E>(mark) {
                        return Some(displaced_entry(set, way));
                    }
                }
            }
        }
        None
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

impl Tables {
    /// The tags and the way that the frame in an entry would be displaced to, if its copy may still come. For one thread.
    #[inline(always)]
    pub(super) fn displacement(&self, entry: usize, now: u32) -> Option<[&Shared<u64>; 2]> {
        let RecentFrame { mark, time, .. } = self.recent_frame(entry);
        (beyond(now, time.0.get()).unsigned_abs() < window::IN_A_QUEUE).then(|| {
            let set = hash_of(mark.0.get()) as usize % DISPLACED_SETS;
            let way = self.displaced_sets[set].next_way.0.get() as usize % DISPLACED_WAYS;
            [&self.displaced_tags[set][0], &self.recent_frame(displaced_entry(set, way) as usize).mark]
        })
    }
}

#[inline(always)]
fn hash_of(mark: u64) -> u64 {
    mix(mark >> 2)
}

#[inline(always)]
fn set_and_tag<E: Env>(mark: u64) -> (usize, u64) {
    let hash = hash_of(mark);
    (E::opaque(hash as usize) % DISPLACED_SETS, hash >> (u64::BITS as usize - TAG_BITS))
}

#[inline(always)]
fn displaced_entry(set: usize, way: usize) -> u32 {
    (RECENT_FRAMES + set * DISPLACED_WAYS + way) as u32
}

/// Compares all tags of a word at once: only one that has become zero borrows from its top bit.
#[inline(always)]
fn has_tag(tags: u64, tag: u64) -> bool {
    const LOWEST_BITS: u64 = u64::MAX / TAG_MASK;
    let differences = tags ^ (tag * LOWEST_BITS);
    differences.wrapping_sub(LOWEST_BITS) & !differences & LOWEST_BITS << (TAG_BITS - 1) != 0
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
