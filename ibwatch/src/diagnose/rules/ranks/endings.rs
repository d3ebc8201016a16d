//! `rank_failed`, for the rank that ended first; and `owner_killed`, for each that a signal has ended.

use std::collections::{BTreeMap, BTreeSet};

use super::first_to_fail::{self, Ending, Outcome};
use crate::{
    diagnose::{
        inventory::{Job, JobId},
        rules::{Context, Rule},
        thresholds::{FACT_WAIT, GOES_ON, KILLED_TOGETHER, TROUBLE_LIMIT},
    },
    model::{
        End, Instant,
        finding::{Detection, Evidence, Severity, State, verdicts::RankFailed},
        host::{Manner, OwnerChangeKind},
        tick::RunId,
    },
};

/// The inventory bounds it.
#[derive(Default)]
pub struct Endings(BTreeMap<JobId, Decision>);

#[derive(Default)]
struct Decision {
    /// The job has gone on without the ranks that had ended by then.
    unneeded: Option<Instant>,
    /// Of the first ending after those, once it is decided.
    outcome: Option<(Instant, Outcome)>,
    failure: Option<Detection>,
    /// The signals that have had their finding.
    told: BTreeSet<(RunId, Option<u32>, Instant)>,
}

impl Rule for Endings {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        self.0.retain(|&id, _| context.inventory.jobs.contains(id));
        let changed = context.inventory.jobs.iter().filter(|(_, job)| job.has_changes);
        changed.flat_map(|(id, job)| self.0.entry(id).or_default().judge(job, context)).collect()
    }
}

impl Decision {
    fn judge(&mut self, job: &Job, context: &Context<'_>) -> Vec<Detection> {
        let mut endings: Vec<Ending<'_>> =
            job.ranks().filter_map(|rank| Some((rank, rank.ending.as_ref()?))).collect();
        endings.retain(|(_, ending)| ending.manner() != Some(Manner::Finished));
        endings.sort_by_key(|(_, ending)| ending.at);
        // A job that was taken for cancelled or failed may have recovered, or be a service whose clients come and go.
        let mut found = Vec::new();
        if let Some((at, _)) = self.outcome
            && job.last_active > Some(at + GOES_ON)
        {
            (self.unneeded, self.outcome) = (Some(at + KILLED_TOGETHER), None);
            if let Some(mut failure) = self.failure.take() {
                failure.report.state = State::Ended;
                found.push(failure);
            }
        }
        let needed = &endings[endings.partition_point(|(_, ending)| Some(ending.at) <= self.unneeded)..];
        if let (None, Some((&first, later))) = (self.outcome, needed.split_first()) {
            match first_to_fail::judge(job, first, later, context) {
                Outcome::Undecided => {}
                Outcome::GoesOn => self.unneeded = Some(first.1.at),
                outcome => self.outcome = Some((first.1.at, outcome)),
            }
        }
        found.extend(self.failure(job, needed, context));
        found.extend(self.signals(&endings, context));
        found
    }

    /// It stands while any rank of the job lingers.
    fn failure(&mut self, job: &Job, endings: &[Ending<'_>], context: &Context<'_>) -> Option<Detection> {
        let (at, Outcome::Failed { together }) = self.outcome? else { return None };
        let is_new = self.failure.is_none();
        if let Some(((rank, first), later)) = endings.split_first().filter(|((_, first), _)| first.at == at) {
            let evidence = Evidence::RankFailed(Box::new(RankFailed {
                time: context.clock.timestamp_of(at),
                change: first.how.clone()?,
                together,
                ended_since: later.len().saturating_sub(together),
                lead_ns: later.get(together).map(|(_, next)| (next.at - at).nanos()),
            }));
            let mut attribution = rank.attribution();
            attribution.rank.take_if(|_| together != 0);
            let failure = context.detection(
                evidence,
                Severity::Error,
                [at, job.end().unwrap_or(context.now)],
                1 + together,
            );
            let failure = failure
                .at(rank.addresses.first().copied().map(End::host))
                .blaming(rank.addresses.iter().copied());
            self.failure = Some(failure.covering(job.ports.iter().copied()).of(attribution));
        }
        let last = job.end().unwrap_or(context.now);
        let has_news = is_new || context.now - last <= FACT_WAIT;
        let failure = self.failure.clone().filter(|_| has_news && context.now - at < TROUBLE_LIMIT)?;
        Some(Detection { seen: context.clock.span([at, last]), ..failure })
    }

    /// Whether SIGKILL is a warning waits for what becomes of the job.
    fn signals(&mut self, endings: &[Ending<'_>], context: &Context<'_>) -> Vec<Detection> {
        let mut told = BTreeSet::new();
        let signal = |&(rank, ending): &Ending<'_>| {
            let change = ending
                .how
                .as_ref()
                .filter(|how| how.change == OwnerChangeKind::Killed && how.open_queue_pairs != 0)?;
            let is_unneeded = Some(ending.at) <= self.unneeded;
            let severity = match (change.manner(), self.outcome) {
                (Manner::Cancelled, _) => Severity::Note,
                (_, Some((_, Outcome::Cancelled))) if !is_unneeded => Severity::Note,
                (Manner::Killed, None) if !is_unneeded && !context.is_last => return None,
                _ => Severity::Warning,
            };
            let key = (rank.run, rank.owner.pid, ending.at);
            told.insert(key);
            let killed =
                context.detection(Evidence::OwnerKilled(change.clone()), severity, [ending.at; 2], 1);
            (!self.told.contains(&key))
                .then(|| killed.blaming(change.addresses.iter().copied()).of(rank.attribution()))
        };
        let found = endings.iter().filter_map(signal).collect();
        self.told = told;
        found
    }
}
