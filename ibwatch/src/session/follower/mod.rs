//! Drives `diagnose` with the ticks of many instances as they come. It does no I/O and reads no clock.

mod clock;
mod instance;

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use instance::Followed;

use super::replay::{is_in_window, stride};
use crate::{
    diagnose::Diagnosis,
    model::{
        Duration, Instant, Limits, Moment, Overflow, Scope, Timestamp,
        fabric::Explanation,
        finding::Finding,
        following::{News, POLL_PERIOD, TargetId},
        log::{SourceReport, SourceState},
        median,
        names::Names,
        tick::{RunId, Tick},
        time::LAPSE,
    },
};

/// A second is judged this long after it has ended, by when all instances have been asked about it.
const LAG: Duration = Duration::from_nanos(POLL_PERIOD.nanos() + 2_000_000_000);
/// After the first answer, the others are awaited for at least the first time, and at most the second.
const START_PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(9)];
/// A follower that cannot keep up judges several seconds at once, rather than fall further behind than this.
const BEHIND_LIMIT: Duration = Duration::from_secs(20);

pub struct Follower {
    pub diagnosis: Diagnosis,
    limits: Limits,
    names: Arc<Names>,
    instances: BTreeMap<TargetId, Followed>,
    /// Those that are no longer listed, until their last ticks have been judged.
    leaving: Vec<Followed>,
    /// Who has answered for each run. `instances` bounds it.
    of_run: HashMap<RunId, TargetId>,
    /// None before the first listing; then what was wrong with the latest.
    listing: Option<Result<(), String>>,
    /// What is added to most instances' wall clocks, and the latest offset that was another.
    offsets: [i64; 2],
    first_answer: Option<Instant>,
    /// The latest judgement, and the latest that had ticks.
    judged: Option<[Instant; 2]>,
    /// When it had judged all that the instances first told of their past.
    caught_up: Option<Timestamp>,
}

impl Follower {
    pub fn new(names: Arc<Names>) -> Self {
        let (limits, instances, leaving, of_run, listing, offsets, first_answer, judged, caught_up) =
            Default::default();
        let diagnosis = Diagnosis::new(names.clone(), &limits);
        Self {
            diagnosis,
            limits,
            names,
            instances,
            leaving,
            of_run,
            listing,
            offsets,
            first_answer,
            judged,
            caught_up,
        }
    }

    /// Returns the instance that must be asked to begin anew, if any.
    pub fn take(&mut self, news: News) -> Option<TargetId> {
        match news {
            News::Listed { added, removed, problem } => {
                self.instances.extend(added.into_iter().map(|(id, report)| (id, Followed::new(report))));
                self.leaving.extend(removed.iter().filter_map(|id| self.instances.remove(id)));
                self.leaving.iter_mut().for_each(Followed::end_watch);
                self.of_run.retain(|&run, id| self.instances.get(id).and_then(Followed::run) == Some(run));
                self.listing = Some(problem.map_or(Ok(()), Err));
                None
            }
            News::Failed { id, state, problem } => {
                self.instances.get_mut(&id)?.fail(state, problem);
                None
            }
            News::Answered { id, answer, at } => {
                let run = answer.head.run;
                let other = self
                    .of_run
                    .get(&run)
                    .filter(|&&other| other != id)
                    .and_then(|other| self.instances.get(other));
                let twin = other.filter(|other| other.run() == Some(run));
                let twin = twin.map(|twin| twin.report.source.clone());
                let instance = self.instances.get_mut(&id)?;
                if let Some(twin) = twin {
                    instance.fail(
                        SourceState::Partial,
                        format!("it is the same instance as {twin}; list it once"),
                    );
                    return None;
                }
                self.of_run.insert(run, id);
                self.first_answer.get_or_insert(at.instant());
                let [usual, other] = self.offsets;
                let is_taken =
                    instance.take(answer, at, self.judged.map(|[judged, _]| judged), [usual, 0, other]);
                let offset = instance.report.clock_offset_ns;
                if offset != usual {
                    let heard = self.instances.values().filter(|instance| instance.run().is_some());
                    self.offsets =
                        [median(heard.map(|instance| instance.report.clock_offset_ns)).unwrap_or(0), offset];
                }
                (!is_taken).then_some(id)
            }
        }
    }

    /// Makes the next judgement, if one is due. Returns the findings that have changed: none while it catches up, and then all
    /// that are active.
    pub fn judge(&mut self, now: Moment) -> Option<Vec<Finding>> {
        let (due, second) = (now.instant() - LAG, Duration::from_secs(1));
        let next_tick = self.instances.values().filter_map(Followed::next_due).min().unwrap_or(due).min(due);
        let (at, mut busy) = match self.judged {
            None => self.may_start(now.instant()).then_some((next_tick, next_tick))?,
            Some([judged, busy]) if self.caught_up.is_some() => {
                ((judged + second).max(due - BEHIND_LIMIT), busy)
            }
            Some([judged, busy]) => (
                judged + Duration::from_nanos(stride((judged - busy).nanos(), (next_tick - judged).nanos())),
                busy,
            ),
        };
        let clock = Moment::new(Some(at).filter(|&at| at <= due)?, now.timestamp_of(at));
        for instance in self.instances.values_mut().chain(&mut self.leaving) {
            for tick in instance.take_due(clock, self.offsets[0]) {
                busy = at;
                self.diagnosis.take(tick);
            }
        }
        self.leaving.retain(|instance| instance.next_due().is_some());
        self.judged = Some([at, busy]);

        // A machine is missed only once the others have told of its traffic.
        let is_current = self.caught_up.is_some() || at + second > due;
        let instances = self.instances.values_mut().filter(|_| is_current);
        let unreachable: Vec<_> = instances.flat_map(|instance| instance.take_missed(&self.names)).collect();
        self.diagnosis.take(Tick { time: clock.timestamp(), unreachable, ..Tick::default() });
        let changed = self.diagnosis.judge(clock, false);
        Some(match self.caught_up {
            Some(_) => changed,
            None if is_current => {
                self.caught_up = Some(clock.timestamp());
                self.diagnosis.findings(Scope::Status)
            }
            None => Vec::new(),
        })
    }

    fn may_start(&self, now: Instant) -> bool {
        let patience = START_PATIENCE[usize::from(!self.has_asked_all())];
        self.first_answer.is_some_and(|first| now - first >= patience)
    }

    fn has_asked_all(&self) -> bool {
        self.listing.is_some() && self.instances.values().all(|instance| instance.is_asked)
    }

    /// Until then, a lack of verdicts would be taken for an all-clear.
    pub fn is_ready(&self) -> bool {
        self.caught_up.is_some() || self.first_answer.is_none() && self.has_asked_all()
    }

    /// Without what was over when it began, of which it has seen only excerpts.
    pub fn explanation(&self, scope: Scope, now: Moment) -> Explanation {
        let mut explanation = self.diagnosis.explanation(scope);
        let since = Timestamp(self.caught_up.unwrap_or(now.timestamp()).0.saturating_sub(LAPSE));
        explanation.findings.retain(|finding| finding.active || is_in_window(finding, since));
        explanation.end = now.timestamp_of(self.judged.map_or(now.instant() - LAG, |[judged, _]| judged));
        explanation
    }

    /// A listing that has failed counts as a source that could not be read.
    pub fn sources(&self) -> Vec<SourceReport> {
        let listing = self.listing.clone().and_then(Result::err).map(|problem| SourceReport {
            source: "the list of instances".to_owned(),
            state: SourceState::Unusable,
            problem: Some(problem),
            ..SourceReport::default()
        });
        listing.into_iter().chain(self.instances.values().map(|instance| instance.report.clone())).collect()
    }

    pub fn overflow(&self) -> Overflow {
        self.limits.overflow(&[])
    }
}
