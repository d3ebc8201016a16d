//! Calls that have failed to set a QP up, until it is known whether the program has given up.
//!
//! NCCL tries `ibv_modify_qp` again when the peer's address does not resolve at once, and mostly succeeds.
//! The probe reports the start of each call and the end of one that fails, so a call with no failure after
//! it has succeeded.

use crate::model::{
    Limit, Limits, Moment, Span, Table,
    host::{QpError, QpErrorCause, QpState, QueuePair},
    time::SECOND,
};

const PENDING_LIMIT: usize = 4096;
/// How long a next attempt is waited for, on top of twice the pause before. A call that times out takes a
/// second, and NCCL's pauses grow in steps of 100 ms, or of what its user has set.
const RETRY_WAIT: u64 = 5 * SECOND;
/// NCCL's 35 attempts take 95 s. A program that goes on for longer has failed all the same.
const RETRY_LIMIT: u64 = 120 * SECOND;

pub struct FailedSetup {
    pub error: QpError,
    /// From its first failure to its last.
    pub seen: Span,
    /// False where the watch has ended while the program might still try again.
    pub is_final: bool,
}

struct Pending {
    /// The state that was asked for.
    state: QpState,
    error: QpError,
    seen: Span,
    /// Between the last two failures.
    pause: u64,
    /// When that state was asked for again, if that call has not failed.
    retried: Option<Moment>,
}

pub struct Setups {
    /// By device and number.
    pending: Table<(String, u32), Pending>,
    /// Since the last tick.
    pub failed: Vec<FailedSetup>,
}

impl Setups {
    pub fn new(limits: &Limits) -> Self {
        Self { pending: Table::new(limits.of(Limit::HostEvents), PENDING_LIMIT), failed: Vec::new() }
    }

    pub fn note_call(&mut self, qp: &QueuePair, at: Moment) {
        let key = (qp.device.clone(), qp.qp);
        let Some((pending, state)) = self.pending.get_mut(&key).zip(qp.state) else { return };
        if state == pending.state {
            pending.retried = Some(at);
        } else if pending.retried.is_some() {
            self.pending.remove(&key);
        }
    }

    /// Only the way to RTS counts: programs try out what a driver supports, and take QPs down that have failed already.
    pub fn note_failure(&mut self, error: &QpError, at: Moment) {
        let QpErrorCause::ModifyFailed {
            state: Some(state @ (QpState::Init | QpState::Rtr | QpState::Rts)),
            ..
        } = error.cause
        else {
            return;
        };
        let first = || Pending { state, error: error.clone(), seen: Span::at(at), pause: 0, retried: None };
        // A program that ignores a failure fails at the next state too, which says less.
        if let Some(pending) = self.pending.entry(&(error.qp.device.clone(), error.qp.qp), at.steady, first)
            && pending.state == state
        {
            pending.error.clone_from(error);
            (pending.pause, pending.seen.last, pending.retried) = (at.age_of(pending.seen.last), at, None);
        }
    }

    pub fn note_destroyed(&mut self, qp: &QueuePair) {
        let pending = self.pending.remove(&(qp.device.clone(), qp.qp));
        self.failed
            .extend(pending.filter(|pending| pending.retried.is_none()).map(|pending| pending.failure(true)));
    }

    /// Decides those that have waited long enough by `now`, or all at the end.
    pub fn settle(&mut self, now: Option<Moment>) {
        let is_due =
            |pending: &Pending, _| now.is_none_or(|now| pending.is_overlong() || pending.is_quiet(now));
        for (_, pending) in self.pending.expire_if(now.map_or(u64::MAX, |now| now.steady), is_due) {
            if pending.is_overlong() {
                self.failed.push(pending.failure(true));
            } else if pending.retried.is_none() {
                self.failed.push(pending.failure(now.is_some()));
            }
        }
    }
}

impl Pending {
    fn is_overlong(&self) -> bool {
        self.seen.last.age_of(self.seen.first) >= RETRY_LIMIT
    }

    fn is_quiet(&self, now: Moment) -> bool {
        now.age_of(self.retried.unwrap_or(self.seen.last)) >= RETRY_WAIT + 2 * self.pause
    }

    fn failure(self, is_final: bool) -> FailedSetup {
        FailedSetup { error: self.error, seen: self.seen, is_final }
    }
}
