//! Whether a requester is getting on: what it has had to resend, why, and what that has cost.

use ibwatch_common::{
    layout::TransportRecord,
    wire::{
        Operation, Psn,
        transport::{LARGEST_MTU, Nak, SMALLEST_MTU},
    },
};

use super::requests::{Request, Response};
use crate::analysis::{Moment, Refused, Tally};

/// A request resent this often with no answer is silence.
const SILENT_RESENDS: u32 = 3;
/// The same where the capture shows no responses although there must have been some.
const BLIND_RESENDS: u32 = 6;
/// A frame with no more payload than this is not lost for its size.
const FITS_ANY_LINK: u32 = 512;

/// The requester has gone back to a PSN, or has been told to, and has not got past it yet.
#[derive(Clone, Copy, Debug)]
struct Setback {
    psn: Psn,
    /// The first try.
    since: Moment,
    latest: Moment,
    is_rnr: bool,
    /// Since the last answer.
    resends: u32,
    /// The responder keeps saying that this PSN has not arrived.
    is_naked: bool,
    request: Option<Refused>,
    /// The largest payload that has to get through, either way.
    payload: u32,
}

/// A request that has been resent in vain.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    pub psn: Psn,
    pub since: Moment,
    pub latest: Moment,
    pub resends: u32,
    pub request: Option<Refused>,
    /// Whether the peer has ever answered, and when it was last seen to.
    pub has_answered: bool,
    pub last_answer: Option<Moment>,
    /// The payload that does not get through, and the largest that did, if that is smaller.
    pub too_large: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct Health {
    opening: Option<Psn>,
    last_answer: Option<Moment>,
    largest_answered: u16,
    setback: Option<Box<Setback>>,
    /// Where the latest setback was that has been overcome.
    recovered: Option<Psn>,
    /// The time up to which stalls have been booked, so that overlapping ones count once.
    booked_until: u64,
}

impl Health {
    /// Takes a new request. With no responses in sight, it is the only sign of progress.
    pub(super) fn requested(&mut self, psn: Psn, paired: bool, tally: &mut Tally) {
        self.opening.get_or_insert(psn);
        if !paired
            && let Some(setback) = self.setback.as_deref().filter(|setback| Some(setback.psn) != self.opening)
        {
            self.recover(setback.latest, tally);
        }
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
        let is_stuck = |setback: &&Setback| {
            let is_older = |at: Moment| at.steady < setback.latest.steady;
            self.last_answer.is_some_and(is_older) && request.is_none_or(|request| is_older(request.sent))
        };
        let psn = self.setback.as_deref().filter(is_stuck).map_or(record.psn, |setback| setback.psn);
        let setback = self.go_back(psn, request, at);
        if record.psn.since(setback.psn) < 0 && !setback.is_naked && !setback.is_rnr {
            setback.psn = record.psn;
        }
        setback.request = setback.request.or(Some(resent.refused()));
        (setback.resends, setback.latest) = (setback.resends + 1, at);
        setback.payload = setback.payload.max(payload);
    }

    pub(super) fn completed(&mut self, request: &Request, response_payload: u16) {
        self.largest_answered = self.largest_answered.max(request.payload).max(response_payload);
    }

    /// Takes a response, and the pending request that it refuses.
    pub(super) fn answered(&mut self, response: &Response, refused: Option<&Request>, tally: &mut Tally) {
        self.last_answer = Some(response.at);
        self.largest_answered = self.largest_answered.max(response.payload);
        if self.setback.as_ref().is_some_and(|setback| response.reach().since(setback.psn) >= 0) {
            self.recover(response.at, tally);
        }
        match response.nak {
            Some(Nak::Sequence) => self.go_back(response.psn, refused, response.at).is_naked = true,
            Some(Nak::Rnr) => {
                let setback = self.go_back(response.psn, refused, response.at);
                (setback.is_rnr, setback.resends) = (true, 0);
                // RNR retries may go on for ever, so their cost cannot wait for the end.
                let since = setback.since;
                tally.rnr_ns += self.book(since, response.at);
            }
            // The QP has failed, and the NAK says why.
            Some(_) => self.setback = None,
            // One that was held for pairing may be older than the resends.
            None => {
                if let Some(setback) =
                    self.setback.as_mut().filter(|setback| setback.latest.steady <= response.at.steady)
                {
                    setback.resends = 0;
                }
            }
        }
    }

    pub fn silence(&self) -> Option<Silence> {
        let setback = self.setback.as_ref()?;
        let has_answered =
            self.last_answer.is_some() || self.opening.is_some_and(|psn| setback.psn.since(psn) > 0);
        let is_blind = has_answered && self.last_answer.is_none();
        let largest = u32::from(self.largest_answered);
        let too_large = (self.last_answer.is_some() && setback.payload > largest.max(FITS_ANY_LINK))
            .then_some((setback.payload, largest));
        let is_answering =
            setback.is_naked && self.last_answer.is_some_and(|at| at.steady >= setback.latest.steady);
        (setback.resends >= if is_blind { BLIND_RESENDS } else { SILENT_RESENDS }
            && (too_large.is_some() || !is_answering))
            .then_some(Silence {
                psn: setback.psn,
                since: setback.since,
                latest: setback.latest,
                resends: setback.resends,
                request: setback.request,
                has_answered,
                last_answer: self.last_answer,
                too_large,
            })
    }

    /// Whether the requester has overcome its setback at `psn`, or the peer has at least spoken again.
    pub fn has_got_past(&self, psn: Psn) -> bool {
        self.recovered.is_some_and(|recovered| recovered.since(psn) >= 0)
            || self.setback.as_ref().is_some_and(|setback| setback.resends < SILENT_RESENDS)
    }

    /// Whether the requester has resent anything that it is still waiting for.
    pub fn is_set_back(&self) -> bool {
        self.setback.is_some()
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

    /// The setback at `psn`, which replaces any other but keeps its start.
    fn go_back(&mut self, psn: Psn, request: Option<&Request>, at: Moment) -> &mut Setback {
        let earlier = self.setback.take();
        let setback = match earlier {
            // After a NAK a requester may resend from the start of the message.
            Some(setback) if psn.since(setback.psn) <= 0 => setback,
            _ => Box::new(Setback {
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
        self.setback.insert(setback)
    }

    fn recover(&mut self, at: Moment, tally: &mut Tally) {
        let Some(setback) = self.setback.take() else { return };
        self.recovered = Some(setback.psn);
        let cost = self.book(setback.since, at);
        if setback.is_rnr {
            tally.rnr_ns += cost;
        } else {
            tally.losses += 1;
            tally.loss_ns += cost;
        }
    }

    /// The part of a stall that has not been booked yet.
    fn book(&mut self, since: Moment, until: Moment) -> u64 {
        let unbooked = until.steady.saturating_sub(self.booked_until);
        self.booked_until = self.booked_until.max(until.steady);
        until.since(since).unwrap_or(0).min(unbooked)
    }
}
