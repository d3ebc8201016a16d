//! The stages for what is rare in a reliable flow: its first messages, and requests out of order.

use super::{
    context::{LockedStage, Parser},
    env::Env,
    lock::Lock,
    openings::{self, Openings},
    reliable::{Admission, Circumstances, MOST_BLOCKS, PoolAccess, Reliable},
    span::Span,
};
use crate::{
    layout::{Counter, FlowState, TransportRecord},
    wire::{Address, Frame, Opcode},
};

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Returns whether the request opens a connection.
    #[inline(always)]
    pub(super) fn admit_as_first(&mut self, Reliable { psns, missing }: &mut Reliable) -> bool {
        let (settings, sighting, record) = (self.env.settings(), self.scratch.sighting, &self.scratch.record);
        let clock_step = settings.clock_step();
        let circumstances = Circumstances { now: sighting.now, clock_step, ip_id_step: sighting.ip_id_step };
        let was_answered = |round| {
            let key = &record.head.key;
            let (index, tag) = openings::locate(settings.seed, key.source, key.destination);
            self.env.openings(index).lock().is_some_and(|bucket| bucket.was_answered(tag, round))
        };
        let admission = psns.admit_as_first(missing, record, self.is_read(), circumstances, was_answered);
        self.scratch.record.flags |= admission.map_or(0, |admission| admission.flags);
        admission.is_some()
    }

    #[inline(always)]
    pub(super) fn admit_out_of_order(&mut self, counters: &E::Counters, state: &mut FlowState) {
        let (is_read, scratch) = (self.is_read(), &mut *self.scratch);
        let borrower =
            PoolAccess { pool: &self.env, fingerprint: scratch.fingerprint, now: scratch.sighting.now };
        scratch.unmarked = Span { start: 0, end: 0 };
        let Reliable { psns, missing } = bytemuck::must_cast_mut(state);
        let Admission { flags, skipped, filled, is_uncertain } =
            psns.admit(missing, &scratch.record, is_read, &mut scratch.unmarked, &borrower);
        scratch.record.flags |= flags | (u16::from(skipped != 0) * TransportRecord::AFTER_GAP);
        scratch.totals.uncertain += u64::from(is_uncertain);
        if skipped | filled != 0 {
            E::count(counters, Counter::SKIPPED, skipped.into());
            E::count(counters, Counter::FILLED, filled.into());
        }
        // A late read may also be the rest of one whose first try came late.
        if is_read && filled != 0 {
            self.may_cause_repeats();
        }
        if self.scratch.unmarked.length() != 0 {
            E::repeat(MOST_BLOCKS + 2, || E::enter_locked(self, LockedStage::MissingBlock, counters, state));
        }
    }

    /// Returns whether there are more to mark.
    #[inline(always)]
    pub(super) fn mark_missing_block(&mut self, Reliable { missing, .. }: &mut Reliable) -> bool {
        let scratch = &mut *self.scratch;
        let borrower =
            PoolAccess { pool: &self.env, fingerprint: scratch.fingerprint, now: scratch.sighting.now };
        missing.mark_block(&mut scratch.unmarked, &borrower)
    }

    #[inline(always)]
    pub(super) fn second_message(&mut self, Reliable { psns, .. }: &mut Reliable) {
        let key = &self.scratch.record.head.key;
        self.change_openings(key.source, key.destination, |bucket, way, now| {
            psns.round = bucket.await_answers(way, now);
        });
    }

    #[inline(always)]
    pub(super) fn second_answer(&mut self) {
        let (key, went_back) = (&self.scratch.record.head.key, self.scratch.sighting.went_back != 0);
        self.change_openings(key.destination, key.source, |bucket, way, now| {
            bucket.note_answers(way, now, went_back);
        });
    }

    #[inline(always)]
    fn change_openings(
        &mut self,
        requester: Address,
        responder: Address,
        change: impl FnOnce(&mut Openings, usize, u16),
    ) {
        let (index, tag) = openings::locate(self.env.settings().seed, requester, responder);
        let now = (self.env.rough_now() >> 30) as u16;
        if let Some(mut bucket) = self.env.openings(index).lock() {
            let way = E::opaque(bucket.way_for(tag));
            self.scratch.totals.forgotten_openings += u64::from(bucket.claim(way, tag, now));
            change(&mut bucket, way, now);
        }
    }

    #[inline(always)]
    fn is_read(&self) -> bool {
        Opcode(self.scratch.record.opcode).code() == Opcode::READ_REQUEST
    }
}
