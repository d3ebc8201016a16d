//! Whether a requester makes progress: what it has had to resend, why, and what that has cost.
//!
//! A response that passes the point of capture may still be lost behind it. So a recovery is over only
//! once the requester has stopped going back.

mod recovery;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use ibwatch_common::{
    layout::TransportRecord,
    wire::{
        Opcode, Operation, Psn,
        transport::{LARGEST_MTU, Nak, rnr_wait_us},
    },
};
use recovery::{Recovery, Rewind};
pub use sizes::Sizes;

use super::requests::{Request, Requests, Response};
use crate::{
    measure::flows::{
        ALL_RESENDS, Emission, Emissions, FlowId, Heard, Hop, Retries, Stall, StallCause, TIMEOUTS_TO_GIVE_UP,
    },
    model::{
        Moment, Span,
        time::{MILLISECOND, SECOND},
    },
};

/// How many rewinds may wait for the responses that are held for pairing.
const REWIND_LIMIT: usize = 256;
/// After this many answers in vain, silence may as well mean that the requester has given up.
const DOUBTFUL_ANSWERS: u32 = 3;

/// A success is reported after this long at the latest, while the rules still have the stall in mind.
const LONGEST_DOUBT: u64 = 30 * SECOND;
/// A requester that has made all its resends in vain, and then none for this long, had given up.
const GIVEN_UP: u64 = 20 * SECOND;

/// The path MTU on an Ethernet link of 1,500 bytes.
const USUAL_SMALLEST_MTU: u32 = 1024;

/// The flow, how it is paired, and where its update goes.
pub struct Context<'a> {
    pub flow: FlowId,
    pub is_paired: bool,
    pub is_guessed: bool,
    pub out: &'a mut Emissions,
}

#[derive(Default)]
pub struct Health {
    pub sizes: Sizes,
    /// The first request, and the time of the latest new one.
    opening: Option<(Psn, Moment)>,
    last_request: Moment,
    last_answer: Option<Moment>,
    /// The highest PSN that a response has covered.
    reach: Option<Psn>,
    trouble: Option<Box<Trouble>>,
    past: Option<Box<Past>>,
}

/// What a flow remembers of its troubles, if it has had any.
#[derive(Default)]
struct Past {
    /// The latest request that came after a later one.
    late: Option<Psn>,
    /// What the latest RNR NAK told it to wait, in microseconds.
    rnr_wait: Option<u32>,
    /// The end of the latest stall, so that overlapping ones count once.
    stalled_until: u64,
}

/// What only a flow that resends needs.
#[derive(Default)]
struct Trouble {
    /// They are applied in turn with the responses, which may be held for pairing.
    rewinds: VecDeque<Rewind>,
    recovery: Option<Recovery>,
    /// As in [`Retries`].
    hops: [Option<Hop>; 2],
}

impl Health {
    pub fn requested(&mut self, psn: Psn, at: Moment, is_late: bool) {
        self.opening.get_or_insert((psn, at));
        self.last_request = at;
        if is_late {
            self.past().late = Some(psn);
        }
    }

    /// Takes the first frame of a run of resends, and the pending request that it is part of.
    pub fn rewound(
        &mut self,
        record: &TransportRecord,
        pending: Option<&Request>,
        at: Moment,
        mtu: Option<u16>,
        context: &mut Context<'_>,
    ) {
        let resent = Request::new(record, at);
        let rewind = Rewind {
            psn: record.psn,
            at,
            first_try: pending.map_or(self.opening.map_or(at, |_| self.last_request), |request| request.sent),
            request: pending.filter(|request| request.has_first).unwrap_or(&resent).refused(),
            payload: match resent.operation {
                Operation::Read => resent.length.min(mtu.map_or(LARGEST_MTU, u32::from)),
                _ => resent.payload.into(),
            },
            assumes_mtu: resent.operation == Operation::Read && mtu.is_none(),
            is_tail: !resent.has_first,
            partition_key: record.partition_key,
            was_late: self.past().late.take() == Some(record.psn),
        };
        let Trouble { rewinds, hops, .. } = &mut **self.trouble.get_or_insert_default();
        hops[0] = Hop::of(record);
        rewinds.push_back(rewind);
        if let Some(oldest) = rewinds.front().filter(|_| rewinds.len() > REWIND_LIMIT).map(|oldest| oldest.at)
        {
            self.catch_up(oldest.steady, context);
        }
    }

    #[inline]
    pub fn note_response(&mut self, record: &TransportRecord) {
        if let Some(trouble) = &mut self.trouble {
            trouble.hops[1] = Hop::of(record);
        }
    }

    /// Applies the rewinds up to a time before which no response is still to come.
    #[inline]
    pub fn catch_up(&mut self, until: u64, context: &mut Context<'_>) {
        while let Some(trouble) = &mut self.trouble
            && let Some(rewind) = trouble.rewinds.pop_front_if(|rewind| rewind.at.steady <= until)
        {
            self.apply(&rewind, context);
        }
    }

    /// Takes a response, after it has completed its requests.
    #[inline]
    pub fn answered(&mut self, response: &Response, requests: &Requests, context: &mut Context<'_>) {
        let reach = response.reach();
        self.last_answer = Some(response.at);
        self.reach = Some(self.reach.filter(|highest| highest.since(reach) > 0).unwrap_or(reach));
        self.sizes.responded(response);
        if self.is_recovering() || response.nak.is_some() {
            self.answered_in_trouble(response, requests, context);
        }
    }

    #[cold]
    fn answered_in_trouble(&mut self, response: &Response, requests: &Requests, context: &mut Context<'_>) {
        let (at, reach) = (response.at, response.reach());
        if let Some(recovery) = self.recovery() {
            let is_its_data = response.psn == recovery.psn && response.code != Opcode::ACKNOWLEDGE;
            recovery.responses += u32::from(is_its_data && response.key().is_some());
            recovery.was_passed_by |= requests.was_passed_by(recovery.psn);
            if response.nak.is_none() {
                recovery.resends = 0;
            }
            if recovery.answered.is_none() && reach.since(recovery.psn) >= 0 {
                (recovery.answered, recovery.resends) = (Some(at), 0);
                self.stall(at, context);
            }
        }
        match response.nak {
            Some(nak @ (Nak::Sequence | Nak::Rnr)) => self.naked(nak, response, requests, context),
            // The QP has failed, and the NAK says why.
            Some(_) => self.finish(context),
            None => {}
        }
    }

    /// Ends a recovery that has succeeded by `now`, or by the end if there is none. Returns whether the
    /// passing of time alone may yet do so.
    pub fn tick(&mut self, now: Option<Moment>, context: &mut Context<'_>) -> bool {
        let (last_request, opening) = (self.last_request, self.opening);
        let Some(trouble) = &self.trouble else { return false };
        let has_rewinds = !trouble.rewinds.is_empty();
        let Some(recovery) = trouble.recovery.as_ref().filter(|_| !has_rewinds) else {
            self.trouble.take_if(|_| !has_rewinds);
            return has_rewinds;
        };
        let has_succeeded = if recovery.answered.is_some() {
            recovery.answered_in_vain < DOUBTFUL_ANSWERS || recovery.is_quiet(last_request)
        } else {
            // With no responses in sight, a new request is the only sign of progress.
            !context.is_paired
                && last_request.steady > recovery.span.last.steady
                && opening.is_some_and(|(psn, _)| psn != recovery.psn)
        };
        let is_over = has_succeeded && now.is_none_or(|now| recovery.is_quiet(now));
        if is_over {
            self.finish(context);
            self.trouble = None;
        } else if has_succeeded && now.is_some_and(|now| now.age_of(recovery.span.last) > LONGEST_DOUBT) {
            self.report_success(context);
        }
        has_succeeded && !is_over
    }

    /// `has_crossed` if small frames are known to have passed both ways.
    pub fn retries(&self, has_crossed: bool) -> Option<Retries> {
        let trouble = self.trouble.as_ref()?;
        let recovery = trouble.recovery.as_ref()?;
        let (opening_psn, opened) = self.opening.unzip();
        let heard = match self.last_answer {
            Some(at) => Heard::Answer(at),
            None if opening_psn.is_some_and(|psn| recovery.psn.since(psn) > 0) => Heard::Inferred,
            None if has_crossed => Heard::SmallFrames,
            None => Heard::Never,
        };
        // Behind a link that drops large frames, only the NAKs and the short frames after them are seen.
        let is_missing = recovery.naks != 0 && !recovery.has_seen_frame;
        let is_dropped_earlier =
            is_missing && (recovery.has_seen_tail || has_crossed || self.sizes.largest() != 0);
        let can_be_size =
            !matches!(heard, Heard::Never | Heard::Inferred) && is_missing == is_dropped_earlier;
        let largest_answered = self.sizes.largest_before(recovery.psn).filter(|_| can_be_size);
        // Single frames of a path MTU's size most likely fill it.
        let filled = largest_answered
            .filter(|size| recovery.assumes_mtu && size.is_power_of_two() && *size >= USUAL_SMALLEST_MTU);
        Some(Retries {
            psn: Some(recovery.psn),
            request: recovery.request,
            partition_key: recovery.partition_key,
            span: recovery.span,
            timeout: recovery.timeout,
            backs_off: recovery.backs_off(),
            resends: recovery.resends,
            answered_in_vain: recovery.answered_in_vain,
            naks: if recovery.answered.is_some() { 0 } else { recovery.naks },
            resends_since_nak: recovery.resends_since_nak,
            heard,
            opened: opened.unwrap_or(recovery.span.first),
            opening_psn,
            payload: (!is_dropped_earlier)
                .then_some(filled.map_or(recovery.payload, |mtu| mtu.min(recovery.payload))),
            largest_answered,
            hops: trouble.hops,
        })
    }

    /// Whether the requester has resent anything that it may still be waiting for.
    pub fn is_recovering(&self) -> bool {
        self.trouble.is_some()
    }

    /// Whether a whole series of resends had ended in vain, long before `now`.
    pub fn had_given_up(&self, now: Moment) -> bool {
        let trouble = self.trouble.as_ref().filter(|trouble| trouble.rewinds.is_empty());
        trouble.and_then(|trouble| trouble.recovery.as_ref()).is_some_and(|recovery| {
            recovery.resends >= ALL_RESENDS
                && now.age_of(recovery.span.last) > GIVEN_UP.max(TIMEOUTS_TO_GIVE_UP * recovery.timeout)
        })
    }

    pub fn has_had_rnr_nak(&self) -> bool {
        self.past.as_ref().is_some_and(|past| past.rnr_wait.is_some())
    }

    pub fn has_been_answered(&self) -> bool {
        self.last_answer.is_some()
    }

    pub fn last_answer(&self) -> Option<Moment> {
        self.last_answer
    }

    pub fn last_request(&self) -> Moment {
        self.last_request
    }

    pub fn opened(&self) -> Option<Moment> {
        self.opening.map(|(_, at)| at)
    }

    #[cold]
    fn past(&mut self) -> &mut Past {
        self.past.get_or_insert_default()
    }

    fn recovery(&mut self) -> Option<&mut Recovery> {
        self.trouble.as_mut()?.recovery.as_mut()
    }

    #[cold]
    fn apply(&mut self, rewind: &Rewind, context: &mut Context<'_>) {
        let (last_answer, is_guessed) = (self.last_answer, context.is_guessed);
        // With neither an answer nor this request new since the last resend, a later PSN only means that
        // the first frames did not reach the capture.
        let is_stuck = |recovery: &Recovery| {
            let is_older = |at: Moment| at.steady <= recovery.span.last.steady;
            recovery.answered.is_none()
                && (recovery.naks != 0 || !is_guessed && last_answer.is_some_and(is_older))
                && is_older(rewind.first_try)
        };
        if self.recovery().is_some_and(|recovery| rewind.psn.since(recovery.psn) > 0 && !is_stuck(recovery)) {
            self.finish(context);
        }
        // A resend at the pace of the RNR timer follows an RNR NAK that the capture has missed.
        let rnr_pace =
            self.past().rnr_wait.map(|wait| 1000 * u64::from(wait)).map(|wait| wait..2 * wait + MILLISECOND);
        let is_rnr = rnr_pace.is_some_and(|pace| pace.contains(&rewind.at.age_of(rewind.first_try)));
        let was_answered = self.reach.is_some_and(|reach| reach.since(rewind.psn) >= 0);
        let recovery = self.trouble.get_or_insert_default().recovery.get_or_insert_with(|| {
            let mut recovery = Recovery::new(rewind.psn, Span::at(rewind.first_try), None);
            (recovery.answered, recovery.is_rnr) = (last_answer.filter(|_| was_answered), is_rnr);
            recovery
        });
        recovery.rewind(rewind);
        self.stall(rewind.at, context);
    }

    fn naked(&mut self, nak: Nak, response: &Response, requests: &Requests, context: &mut Context<'_>) {
        if self.recovery().is_some_and(|recovery| recovery.answered.is_some()) {
            self.finish(context);
        }
        self.past().rnr_wait = (nak == Nak::Rnr).then(|| rnr_wait_us(response.syndrome));
        let (psn, at, request) = (response.psn, response.at, requests.containing(response.psn));
        let span = Span { first: request.map_or(at, |request| request.sent), last: at };
        let new = || Recovery::new(psn, span, request.map(Request::refused));
        let recovery = self.trouble.get_or_insert_default().recovery.get_or_insert_with(new);
        (recovery.psn, recovery.span.last, recovery.resends_since_nak) = (psn, at, 0);
        if nak == Nak::Rnr {
            (recovery.is_rnr, recovery.resends) = (true, 0);
            self.stall(at, context);
        } else {
            recovery.naks += 1;
        }
    }

    fn finish(&mut self, context: &mut Context<'_>) {
        self.report_success(context);
        if let Some(trouble) = &mut self.trouble {
            trouble.recovery = None;
        }
    }

    /// A recovery counts, once, as one from loss if the requester is known to have got through.
    fn report_success(&mut self, context: &mut Context<'_>) {
        if let Some(recovery) = self.recovery().filter(|recovery| !recovery.is_rnr && !recovery.is_reported)
            && (recovery.answered.is_some() || !context.is_paired)
        {
            recovery.is_reported = true;
            let span = Span { last: recovery.answered.unwrap_or(recovery.span.last), ..recovery.span };
            let cause = recovery.answered.and_then(|_| recovery.cause());
            let unanswered_resends =
                recovery.answered.and(Some(recovery.rewinds)).filter(|_| cause.is_none());
            context.out.push(Emission::Recovered { flow: context.flow, cause, span, unanswered_resends });
        }
    }

    /// The recovery in hand has lasted until `last`.
    fn stall(&mut self, last: Moment, context: &mut Context<'_>) {
        let Some(&mut Recovery { span: Span { first, .. }, is_rnr, .. }) = self.recovery() else { return };
        let Past { stalled_until, .. } = self.past();
        let cost = last.since(first).unwrap_or(0).min(last.steady.saturating_sub(*stalled_until));
        *stalled_until = last.steady.max(*stalled_until);
        let cause = if is_rnr { StallCause::Rnr } else { StallCause::Loss };
        context.out.push(Emission::Stalled(context.flow, Stall { cause, span: Span { first, last }, cost }));
    }
}
