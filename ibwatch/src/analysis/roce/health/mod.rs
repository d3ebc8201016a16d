//! Whether a requester makes progress: what it has had to resend, why, and what that has cost.

#[cfg(test)]
mod tests;

use ibwatch_common::{
    layout::TransportRecord,
    wire::{
        Operation, Psn,
        transport::{LARGEST_MTU, Nak, SMALLEST_MTU},
    },
};

use super::requests::{Request, Response};
use crate::{
    analysis::flows::{Silence, Stall, StallCause},
    model::{Moment, RefusedRequest, Span},
};

/// A request resent this often with no answer is silence.
const SILENT_RESENDS: u32 = 3;
/// The same where the capture shows no responses although there must have been some.
const BLIND_RESENDS: u32 = 6;
/// A frame with no more payload than this is not lost for its size.
const FITS_ANY_LINK: u32 = 512;

/// The requester has gone back to a PSN, or has been told to, and has not got past it yet.
#[derive(Clone, Copy, Debug)]
struct Recovery {
    psn: Psn,
    /// The first try.
    since: Moment,
    latest: Moment,
    is_rnr: bool,
    /// Since the last answer.
    resends: u32,
    /// The responder keeps saying that this PSN has not arrived.
    is_naked: bool,
    request: Option<RefusedRequest>,
    /// The largest payload that has to get through, either way.
    payload: u32,
}

#[derive(Default)]
pub struct Health {
    opening: Option<Psn>,
    last_answer: Option<Moment>,
    largest_answered: u16,
    recovery: Option<Box<Recovery>>,
    /// The PSN of the latest recovery that succeeded.
    recovered: Option<Psn>,
    /// The end of the latest stall, so that overlapping ones count once.
    stalled_until: u64,
}

impl Health {
    /// Takes a new request. With no responses in sight, it is the only sign of progress.
    pub(super) fn requested(&mut self, psn: Psn, paired: bool) -> Option<Stall> {
        self.opening.get_or_insert(psn);
        let recovery =
            self.recovery.as_deref().filter(|recovery| !paired && Some(recovery.psn) != self.opening)?;
        self.recover(recovery.latest)
    }

    /// Takes a repeated frame, and the pending request that it is part of.
    pub(super) fn resent(
        &mut self,
        record: &TransportRecord,
        request: Option<&Request>,
        at: Moment,
        mtu: Option<u16>,
    ) {
        if !record.has(TransportRecord::REWIND) {
            return;
        }
        let resent = Request::new(record, at);
        let payload = match resent.operation {
            Operation::Read => resent.length.min(mtu.map_or(LARGEST_MTU, u32::from)),
            _ => resent.payload.into(),
        };
        // With neither an answer nor this request new since the last resend, a later PSN only means
        // that the capture missed a frame.
        let is_stuck = |recovery: &&Recovery| {
            let is_older = |at: Moment| at.steady < recovery.latest.steady;
            self.last_answer.is_some_and(is_older) && request.is_none_or(|request| is_older(request.sent))
        };
        let psn = self.recovery.as_deref().filter(is_stuck).map_or(record.psn, |recovery| recovery.psn);
        let recovery = self.go_back(psn, request, at);
        if record.psn.since(recovery.psn) < 0 && !recovery.is_naked && !recovery.is_rnr {
            recovery.psn = record.psn;
        }
        recovery.request = recovery.request.or(Some(resent.refused()));
        (recovery.resends, recovery.latest) = (recovery.resends + 1, at);
        recovery.payload = recovery.payload.max(payload);
    }

    pub(super) fn completed(&mut self, request: &Request, response_payload: u16) {
        self.largest_answered = self.largest_answered.max(request.payload).max(response_payload);
    }

    /// Takes a response, and the pending request that it refuses.
    pub(super) fn answered(
        &mut self,
        response: &Response,
        refused: Option<&Request>,
        mut stalled: impl FnMut(Stall),
    ) {
        self.last_answer = Some(response.at);
        self.largest_answered = self.largest_answered.max(response.payload);
        if self.recovery.as_ref().is_some_and(|recovery| response.reach().since(recovery.psn) >= 0) {
            self.recover(response.at).into_iter().for_each(&mut stalled);
        }
        match response.nak {
            Some(Nak::Sequence) => self.go_back(response.psn, refused, response.at).is_naked = true,
            Some(Nak::Rnr) => {
                let recovery = self.go_back(response.psn, refused, response.at);
                (recovery.is_rnr, recovery.resends) = (true, 0);
                let since = recovery.since;
                stalled(self.stall(StallCause::Rnr, since, response.at));
            }
            // The QP has failed, and the NAK says why.
            Some(_) => self.recovery = None,
            // One that was held for pairing may be older than the resends.
            None => {
                if let Some(recovery) =
                    self.recovery.as_mut().filter(|recovery| recovery.latest.steady <= response.at.steady)
                {
                    recovery.resends = 0;
                }
            }
        }
    }

    pub fn silence(&self) -> Option<Silence> {
        let recovery = self.recovery.as_ref()?;
        let has_answered =
            self.last_answer.is_some() || self.opening.is_some_and(|psn| recovery.psn.since(psn) > 0);
        let is_blind = has_answered && self.last_answer.is_none();
        let largest = u32::from(self.largest_answered);
        let too_large = (self.last_answer.is_some() && recovery.payload > largest.max(FITS_ANY_LINK))
            .then_some((recovery.payload, largest));
        let is_answering =
            recovery.is_naked && self.last_answer.is_some_and(|at| at.steady >= recovery.latest.steady);
        (recovery.resends >= if is_blind { BLIND_RESENDS } else { SILENT_RESENDS }
            && (too_large.is_some() || !is_answering))
            .then_some(Silence {
                psn: recovery.psn,
                since: recovery.since,
                latest: recovery.latest,
                resends: recovery.resends,
                request: recovery.request,
                has_answered,
                last_answer: self.last_answer,
                too_large,
            })
    }

    /// Whether the requester has recovered at `psn`, or the peer has at least spoken again.
    pub fn has_got_past(&self, psn: Psn) -> bool {
        self.recovered.is_some_and(|recovered| recovered.since(psn) >= 0)
            || self.recovery.as_ref().is_some_and(|recovery| recovery.resends < SILENT_RESENDS)
    }

    /// Whether the requester has resent anything that it is still waiting for.
    pub fn is_recovering(&self) -> bool {
        self.recovery.is_some()
    }

    /// The payload of a refused request's frames, if the responder's MTU may be too small for it.
    pub(super) fn unproven_mtu(&self, request: &Request, responder_mtu: Option<u16>) -> Option<u16> {
        let payload = request.payload;
        let is_full_size = !request.is_one_frame() || payload.is_power_of_two();
        let is_suspect = match responder_mtu {
            Some(mtu) => payload > mtu || (!request.is_one_frame() && payload != mtu),
            // One frame can be too large as well. A send, though, may only be too long for its buffer.
            None if !is_full_size => request.operation == Operation::Write && payload > 1024,
            None => true,
        };
        (is_suspect
            && u32::from(payload) >= SMALLEST_MTU
            && (payload > self.largest_answered || responder_mtu.is_some()))
        .then_some(payload)
    }

    /// The recovery at `psn`, which replaces any other but keeps its start.
    fn go_back(&mut self, psn: Psn, request: Option<&Request>, at: Moment) -> &mut Recovery {
        let earlier = self.recovery.take();
        let recovery = match earlier {
            // After a NAK a requester may resend from the start of the message.
            Some(recovery) if psn.since(recovery.psn) <= 0 => recovery,
            _ => Box::new(Recovery {
                psn,
                since: earlier
                    .map(|earlier| earlier.since)
                    .or(request.map(|request| request.sent))
                    .unwrap_or(at),
                latest: at,
                is_rnr: false,
                resends: 0,
                is_naked: false,
                request: request.map(Request::refused),
                payload: 0,
            }),
        };
        self.recovery.insert(recovery)
    }

    fn recover(&mut self, at: Moment) -> Option<Stall> {
        let recovery = self.recovery.take()?;
        self.recovered = Some(recovery.psn);
        Some(self.stall(if recovery.is_rnr { StallCause::Rnr } else { StallCause::Loss }, recovery.since, at))
    }

    fn stall(&mut self, cause: StallCause, first: Moment, last: Moment) -> Stall {
        let uncovered = last.steady.saturating_sub(self.stalled_until);
        self.stalled_until = self.stalled_until.max(last.steady);
        Stall { cause, span: Span { first, last }, cost: last.since(first).unwrap_or(0).min(uncovered) }
    }
}
