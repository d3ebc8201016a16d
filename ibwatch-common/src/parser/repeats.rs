//! Tells a mirror's copy from a frame that really was sent twice within microseconds.
//!
//! A real repeat has a cause that was seen before it: a request is resent after a NAK or a response
//! beyond it, and a response is repeated for a resent request. A second sighting without a cause is a
//! copy, and shows that the frames of its two hosts are mirrored twice. One with a cause, and any CNP,
//! is a copy only between such hosts, and only as many times as their other frames are.

use super::{
    context::{Parser, Stage},
    env::{Env, NoFlows},
    sampling::host_pair,
    tables::{HOST_PAIRS, HostPair, RECENT_RESPONSES, RecentFrame},
};
use crate::{
    layout::{Shared, Transport, TransportRecord, mix},
    wire::{Frame, Opcode, Role, transport::Nak},
};

/// How long a sign holds, in units of 1.024 µs.
mod lasts {
    /// For the requests that were on their way when the requester was told to go back.
    pub const GOING_BACK: u32 = 64;
    /// For a round trip.
    pub const RESEND: u32 = 100_000;
    /// Beyond the longest retry timeout in use.
    pub const DOUBLING: u32 = 200_000_000;
}

/// How many responses in a row may be lost before the one that makes the requester go back.
const LOST_RESPONSES: i32 = 3;

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Whether the frame is a copy of the identical one that has just been seen at the same place.
    #[inline(always)]
    pub(super) fn is_mirrored_twice(&self) -> bool {
        let (sighting, record) = (self.scratch.sighting, &self.scratch.record);
        let role = Opcode(record.opcode).shape().role;
        if self.scratch.offsets.transport() != Some(Transport::Bth) || role == Role::Unknown {
            return true;
        }
        let entry = self.recent(sighting.earlier);
        let (pair, mark) = (self.host_pair(), E::load(&entry.mark));
        let is_within = |time, limit| self.since(E::load(time)) < limit;
        let has_cause = match role {
            Role::CongestionNotice => true,
            _ if sighting.has_ip_id != 0 => false,
            Role::Response => {
                Nak::from_syndrome(record.syndrome).is_some() || is_within(&pair.resent_at, lasts::RESEND)
            }
            Role::Reliable => {
                let age = self.age(entry);
                is_within(&pair.went_back_at, lasts::GOING_BACK)
                    || (0..=LOST_RESPONSES).any(|later| is_within(self.answered_at(later), age + 1))
            }
            Role::Unreliable | Role::Unknown => false,
        };

        let (usual, so_far) = (self.usual_copies(), (mark & RecentFrame::COPIES) as u32);
        if has_cause && so_far >= usual {
            return false;
        }
        let copies = (so_far + 1).min(RecentFrame::COPIES as u32);
        E::store(&entry.mark, mark & !RecentFrame::COPIES | u64::from(copies));
        if !has_cause {
            E::store(&pair.copies, copies.max(usual));
            E::store(&pair.doubled_at, sighting.now);
        }
        true
    }

    /// Whether the frame has had fewer copies than others between its hosts, so that one must be queued in the switch.
    #[inline(always)]
    pub(super) fn lacks_copy(&self, frame: &RecentFrame) -> bool {
        ((E::load(&frame.mark) & RecentFrame::COPIES) as u32) < self.usual_copies()
    }

    #[inline(always)]
    fn usual_copies(&self) -> u32 {
        let pair = self.host_pair();
        let is_doubled = self.since(E::load(&pair.doubled_at)) < lasts::DOUBLING;
        if is_doubled { E::load(&pair.copies) } else { 0 }
    }

    /// For a response or a resent request. With a coarse clock, only an identification shows a copy.
    #[inline(always)]
    pub(super) fn may_cause_repeats(&mut self) {
        match (self.env.settings().fine_clock, E::HAS_VERIFIER) {
            (0, _) => {}
            (_, true) => _ = E::enter(self, Stage::Cause, &mut NoFlows),
            (_, false) => self.note_cause(),
        }
    }

    #[inline(always)]
    pub(super) fn note_cause(&self) {
        let (now, record) = (self.scratch.sighting.now, &self.scratch.record);
        if Opcode(record.opcode).shape().role == Role::Response {
            E::store(self.answered_at(0), now);
        } else {
            E::store(&self.host_pair().resent_at, now);
        }
        if record.has(TransportRecord::REWIND) || Nak::from_syndrome(record.syndrome).is_some() {
            E::store(&self.host_pair().went_back_at, now);
        }
    }

    #[inline(always)]
    fn host_pair(&self) -> &HostPair {
        let hosts = host_pair(&self.scratch.record.head.key);
        &self.env.tables().host_pairs[E::opaque(hosts as usize) % HOST_PAIRS]
    }

    /// When a response between the frame's hosts last had the PSN `later` after the frame's.
    #[inline(always)]
    fn answered_at(&self, later: i32) -> &Shared<u32> {
        let record = &self.scratch.record;
        let index = (mix(host_pair(&record.head.key)) as u32).wrapping_add(record.psn.plus(later).get());
        &self.env.tables().recent_responses[E::opaque(index as usize) % RECENT_RESPONSES]
    }
}
