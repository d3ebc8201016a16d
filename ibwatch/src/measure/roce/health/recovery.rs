//! One recovery: the requester has gone back to a PSN, or has been told to, and may not be past it yet.

use ibwatch_common::wire::Psn;

use crate::model::{LossCause, Moment, RefusedRequest, Span, time::MILLISECOND};

/// A requester that goes back sooner than this was prompted by a frame, and not by its timer.
const SHORTEST_TIMEOUT: u64 = 4 * MILLISECOND;

/// The first frame of a run of resends.
#[derive(Clone, Copy, Debug)]
pub struct Rewind {
    pub psn: Psn,
    pub at: Moment,
    /// When the request was first sent. If it is no longer pending, when the flow last sent anything new.
    pub first_try: Moment,
    pub request: RefusedRequest,
    /// The largest payload that has to get through, either way.
    pub payload: u32,
    /// That is a read's, at the largest path MTU, since the true one is not known.
    pub assumes_mtu: bool,
    /// The frame is the end or the middle of its message.
    pub is_tail: bool,
    pub partition_key: u16,
    /// The frame had been seen after a later one.
    pub was_late: bool,
}

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one recovery")]
pub struct Recovery {
    pub psn: Psn,
    /// From the first try to the latest resend or NAK.
    pub span: Span,
    pub request: Option<RefusedRequest>,
    pub partition_key: Option<u16>,
    pub payload: u32,
    pub assumes_mtu: bool,
    pub is_rnr: bool,
    pub is_reported: bool,
    /// Since the last acknowledgement, since the last NAK, and in all.
    pub resends: u32,
    pub resends_since_nak: u32,
    pub rewinds: u32,
    last_rewind: Option<Moment>,
    /// The time between the first two rewinds, and between the last two.
    first_timeout: u64,
    pub timeout: u64,
    /// A response has covered the PSN since the last rewind. That may be lost in its turn.
    pub answered: Option<Moment>,
    pub answered_in_vain: u32,
    pub naks: u32,
    /// The frame that the NAKs ask for has passed the point of capture.
    pub has_seen_frame: bool,
    pub has_seen_tail: bool,
    /// How often the read's data or the atomic's result has come since the first rewind.
    pub responses: u32,
    pub was_passed_by: bool,
    was_late: bool,
}

impl Recovery {
    pub fn new(psn: Psn, span: Span, request: Option<RefusedRequest>) -> Self {
        Self { psn, span, request, ..Self::default() }
    }

    pub fn rewind(&mut self, rewind: &Rewind) {
        if rewind.psn.since(self.psn) < 0 && self.naks == 0 && !self.is_rnr {
            self.psn = rewind.psn;
        }
        self.timeout = rewind.at.age_of(self.last_rewind.unwrap_or(self.span.first));
        (self.last_rewind, self.span.last) = (Some(rewind.at), rewind.at);
        self.rewinds += 1;
        if self.rewinds <= 2 {
            self.first_timeout = self.timeout;
        }
        (self.resends, self.resends_since_nak) = (self.resends + 1, self.resends_since_nak + 1);
        self.answered_in_vain += u32::from(self.answered.take().is_some());
        self.request = self.request.or(Some(rewind.request));
        (self.partition_key, self.payload) = (Some(rewind.partition_key), self.payload.max(rewind.payload));
        self.has_seen_frame |= rewind.psn.since(self.psn) <= 0;
        self.assumes_mtu |= rewind.assumes_mtu;
        self.has_seen_tail |= rewind.is_tail;
        self.was_late |= rewind.was_late;
    }

    pub fn backs_off(&self) -> bool {
        self.timeout > self.first_timeout + self.first_timeout / 2
    }

    /// The requester's timer would have run out again by `now`, even if it doubles.
    pub fn is_quiet(&self, now: Moment) -> bool {
        now.age_of(self.span.last) > 2 * self.timeout + self.timeout / 2
    }

    pub fn cause(&self) -> Option<LossCause> {
        if self.was_late {
            Some(LossCause::RequestLate)
        } else if self.naks == 0 && self.responses > self.rewinds && self.first_timeout < SHORTEST_TIMEOUT {
            // Each resend accounts for one response. The first try's has come as well, after the requester
            // had seen a later frame and asked again.
            Some(LossCause::ResponseLate)
        } else if self.naks != 0 {
            Some(LossCause::RequestLost)
        } else {
            (self.answered_in_vain != 0 || self.was_passed_by).then_some(LossCause::ResponseLost)
        }
    }
}
