//! Verbs that have failed, until it is known whether their program has given up.

use crate::model::{
    Limit, Limits, Moment, Span, Table,
    finding::host::VerbsFailed,
    host::{ProcessUpdate, Verb, VerbResult},
    time::SECOND,
};

const PENDING_LIMIT: usize = 4096;
/// How long a next attempt is waited for, and for how long a program may go on failing.
const RETRY_WAIT: u64 = 5 * SECOND;
const RETRY_LIMIT: u64 = 30 * SECOND;

pub struct FailedVerb {
    pub failure: VerbsFailed,
    /// From its first failure to its last.
    pub seen: Span,
    /// Its process has then exited with a failure, or crashed.
    pub was_fatal: bool,
}

pub struct Verbs {
    pending: Table<(Option<u32>, Verb), FailedVerb>,
    /// Since the last tick.
    pub failed: Vec<FailedVerb>,
}

impl Verbs {
    pub fn new(limits: &Limits) -> Self {
        Self { pending: Table::new(limits.of(Limit::HostEvents), PENDING_LIMIT), failed: Vec::new() }
    }

    pub fn note(&mut self, VerbResult { owner, verb, errno, error, locked_memory }: VerbResult, at: Moment) {
        let key = (owner.pid, verb);
        let earlier = self.pending.remove(&key);
        if errno != 0 {
            let seen = Span { first: earlier.map_or(at, |earlier| earlier.seen.first), last: at };
            let failure = VerbsFailed { owner, verb, errno, error, locked_memory };
            self.pending.insert(key, FailedVerb { failure, seen, was_fatal: false }, at.steady);
        }
    }

    pub fn note_process(&mut self, pid: u32, update: &ProcessUpdate) {
        let has_failed = matches!(*update, ProcessUpdate::Exited(1..))
            || matches!(*update, ProcessUpdate::Killed(signal) if [libc::SIGABRT, libc::SIGSEGV].contains(&signal.into()));
        for failed in self.pending.values_mut().filter(|failed| failed.failure.owner.pid == Some(pid)) {
            failed.was_fatal |= has_failed;
        }
    }

    /// Decides those that have waited long enough by `now`, or all at the end.
    pub fn settle(&mut self, now: Option<Moment>) -> impl Iterator<Item = FailedVerb> + use<> {
        let is_due = |failed: &FailedVerb, idle| {
            failed.was_fatal
                || idle >= RETRY_WAIT
                || failed.seen.last.age_of(failed.seen.first) >= RETRY_LIMIT
        };
        self.pending
            .expire_if(now.map_or(u64::MAX, |now| now.steady), is_due)
            .into_iter()
            .map(|(_, failed)| failed)
    }
}
