//! Tells a second sighting of one frame from a retransmission.
//!
//! A frame is seen twice when it crosses several watched interfaces, or when a switch mirrors both
//! of its ports. Both look like a resend, save for where and how soon they appear, and that a real
//! resend has a new IPv4 identification. What these leave open goes to [`repeats`](super::repeats).

use super::{
    context::{Parser, Stage},
    env::{Env, NoFlows},
    recent::window,
};
use crate::{layout::Hints, wire::Frame};

impl<F: Frame, E: Env> Parser<'_, F, E> {
    #[inline(always)]
    pub(super) fn is_copy(&mut self, hints: &Hints, serial: u32, identity: u64) -> bool {
        let is_in_its_entry = self.locate_recent(self.scratch.fingerprint, serial, identity);
        let (sighting, ip_id) = (&mut self.scratch.sighting, self.scratch.offsets.ip_id);
        sighting.earlier = sighting.entry;
        sighting.ip_id_step = ip_id.wrapping_sub(E::load(&hints.last_ip_id));
        sighting.has_ip_id = (ip_id != 0 && E::load(&hints.ip_ids) != Hints::CONSTANT_IP_ID).into();
        sighting.ip_ids = E::load(&hints.ip_ids);
        sighting.may_be_copy = self.env.settings().has_unknown_copies;

        if is_in_its_entry || self.is_entry_awaited() && E::enter(self, Stage::FindDisplaced, &mut NoFlows) {
            if E::enter(self, Stage::SecondSighting, &mut NoFlows) {
                return true;
            }
        } else {
            note_ip_id::<E>(hints, self.scratch.offsets.ip_id);
        }
        self.remember();
        false
    }

    /// Whether the frame is a copy of the identical one that was seen before it.
    #[inline(always)]
    pub(super) fn judge_second_sighting(&mut self) -> bool {
        let earlier = self.recent(self.scratch.sighting.earlier);
        let (age, is_elsewhere) = (self.age(earlier), E::load(&earlier.place) != self.scratch.offsets.place);
        let window = match (is_elsewhere, self.scratch.sighting.has_ip_id) {
            (true, _) => window::AT_ANOTHER_PLACE,
            (false, 1..) => window::IN_A_QUEUE,
            (false, 0) if self.lacks_copy(earlier) => window::IN_A_QUEUE,
            (false, 0) => u32::from(self.env.settings().fine_clock) * window::OTHERWISE,
        };
        let is_copy = age < window && (is_elsewhere || self.is_mirrored_twice());
        if is_copy {
            self.note_copy_delay(age, window);
        } else if age < window::AT_ANOTHER_PLACE && self.scratch.sighting.ip_ids == Hints::CHANGING_IP_ID {
            // It is later than a queue explains, yet this sender would have given a resend a new identification.
            self.note_copy_delay(age, window::AT_ANOTHER_PLACE);
            self.scratch.sighting.may_be_copy = 1;
        }
        is_copy
    }

    /// For a request or segment that has been seen before. One that may be a copy shows no loss, and is only counted.
    #[inline(always)]
    pub(super) fn is_certain_resend(&mut self) -> bool {
        self.scratch.totals.possible_copies += u64::from(self.scratch.sighting.may_be_copy);
        self.scratch.sighting.may_be_copy == 0
    }
}

#[inline(always)]
pub(super) fn note_ip_id<E: Env>(hints: &Hints, ip_id: u16) {
    let last = E::load(&hints.last_ip_id);
    E::store(
        &hints.ip_ids,
        if ip_id == last { Hints::CONSTANT_IP_ID } else { u8::from(last != 0) * Hints::CHANGING_IP_ID },
    );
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
