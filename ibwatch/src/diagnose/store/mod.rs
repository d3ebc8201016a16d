//! The one store of findings. It makes one finding of what several reporters, or several ports of a machine, report,
//! gives it its ID and its [cause](causes), and keeps it once it has resolved.

mod causes;
mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use causes::follows;
pub use entry::Entry;
use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{
    inventory::{Inventory, Origin},
    thresholds::FLAPPING_TIME,
};
use crate::model::{
    Instant, Limit, Limits, Moment, Queue, TurnedAway,
    finding::{Detection, Finding, Kind, Report, Severity, State, Subject},
    tick::RunId,
};

/// How many reports may be open. Notes may take half.
const OPEN_LIMIT: usize = 131_072;
/// How many resolved findings are kept: of the last ten minutes, which may still be causes or effects; and of the
/// earlier ones, as many verdicts and as many others.
const RESOLVED_LIMIT: usize = 1024;
const RECENT_LIMIT: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reporter {
    Rules,
    Run(RunId),
}

impl Reporter {
    fn run(self) -> Option<RunId> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }
}

/// What makes the reports of different reporters one finding.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Site {
    Machine(String),
    /// A port, or the watch itself, of one machine.
    Local(Origin, Subject),
    Shared(Subject, Vec<Address>),
}

pub struct Store {
    active: BTreeMap<u64, (Site, Entry)>,
    of_report: HashMap<(Reporter, Kind, Subject), u64>,
    of_site: HashMap<(Kind, Site), u64>,
    /// The oldest first.
    recent: VecDeque<Entry>,
    /// The verdicts, and the others.
    earlier: [Queue<Finding>; 2],
    /// Since the last call of `settle`: the findings to give out, and whether causes may have changed.
    changed: BTreeSet<u64>,
    withdrawn: Vec<Finding>,
    is_unsettled: bool,
    last_id: u64,
    refused: TurnedAway,
}

impl Store {
    pub fn new(limits: &Limits) -> Self {
        let (active, of_report, of_site, recent, changed, withdrawn, is_unsettled, last_id) =
            Default::default();
        let (earlier, refused) = (
            [(); 2].map(|()| Queue::new(limits.of(Limit::Findings), RESOLVED_LIMIT)),
            limits.of(Limit::Findings),
        );
        Self {
            active,
            of_report,
            of_site,
            recent,
            earlier,
            changed,
            withdrawn,
            is_unsettled,
            last_id,
            refused,
        }
    }

    pub fn active(&self) -> impl Iterator<Item = &Entry> {
        self.active.values().map(|(_, entry)| entry)
    }

    /// The entries of its tables, but for the findings that are only kept for the summary.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.active.len() + self.of_report.len() + self.of_site.len() + self.recent.len()
    }

    /// The finding that accounts for this one, if that is active.
    pub fn cause_of(&self, effect: &Finding) -> Option<&Finding> {
        Some(&self.active.get(&effect.explained_by?)?.1.finding)
    }

    /// The active findings of the rules.
    pub fn judged(&self) -> impl Iterator<Item = &Entry> {
        self.active().filter(|entry| entry.is_of_a_rule)
    }

    /// About the latest first.
    pub fn resolved(&self) -> impl Iterator<Item = &Finding> {
        let recent = self.recent.iter().rev().map(|entry| &entry.finding);
        recent.chain(self.earlier.iter().flat_map(|findings| findings.iter().rev()))
    }

    /// The rules' findings that were last seen no earlier than that, in the last ten minutes.
    pub fn judged_since(&self, at: Instant) -> impl Iterator<Item = &Entry> {
        self.active().chain(&self.recent).filter(move |entry| entry.is_of_a_rule && entry.last_seen >= at)
    }

    /// Whether the ticks of this judgement have raised or ended anything.
    pub fn has_changed(&self) -> bool {
        self.is_unsettled
    }

    /// Whether a rule has already found the cause of what another detects. What a switch says, and what has become of a
    /// process, is worth knowing all the same.
    pub fn makes_needless(&self, detection: &Detection, inventory: &Inventory) -> bool {
        let (evidence, [first_seen, last_seen]) =
            (&detection.report.evidence, detection.seen.timestamps().map(Some));
        if evidence.is_from_a_switch() || evidence.port().is_some() {
            return false;
        }
        let report = Report { first_seen, last_seen, ..detection.report.clone() };
        let effect = Entry::new(Reporter::Rules, &report, inventory, detection.seen.last);
        self.judged().any(|cause| causes::explains(cause, &effect))
    }

    pub fn take(&mut self, reporter: Reporter, report: Report, inventory: &Inventory, clock: Moment) {
        let ((kind, subject), state, severity) = (report.key(), report.state, report.severity);
        let key = (reporter, kind, subject.clone());
        let known = self.of_report.get(&key).copied();
        if known.is_none()
            && self.of_report.len() >= OPEN_LIMIT / if severity == Severity::Note { 2 } else { 1 }
        {
            return self.refused.add(1);
        }
        let id = known.unwrap_or_else(|| self.open(reporter, &report, inventory, clock));
        self.of_report.insert(key, id);
        let Some((_, entry)) = self.active.get_mut(&id) else { return };
        let before = (entry.finding.severity, entry.finding.culprits.clone(), entry.scope.len());
        entry.update((reporter, subject.clone()), report, clock);

        let Finding { severity: present, culprits, explained_by, .. } = &entry.finding;
        let is_graver = *present < entry.gravest;
        entry.gravest = entry.gravest.min(*present);
        self.changed.extend((is_graver || entry.is_of_a_rule && *culprits != before.1).then_some(id));
        self.is_unsettled |= known.is_none() || (*present, entry.scope.len()) != (before.0, before.2);
        // An effect may have outlasted its cause.
        self.is_unsettled |= explained_by.is_some_and(|cause| !self.active.contains_key(&cause));
        if state != State::Open {
            self.close(id, (reporter, subject), (state == State::Ended).then_some(severity), clock.instant());
        }
    }

    /// Its reports stay open, since nothing more is known of them, until another run's take their place.
    pub fn note_end(&mut self, run: RunId) {
        for (_, entry) in self.active.values_mut() {
            entry
                .parts
                .iter_mut()
                .for_each(|((reporter, _), part)| part.is_orphan |= reporter.run() == Some(run));
        }
    }

    pub fn forget(&mut self, run: RunId, clock: Moment) {
        let mut own: Vec<_> = self
            .of_report
            .iter()
            .filter(|((reporter, ..), _)| reporter.run() == Some(run))
            .map(|(key, &id)| (id, key.clone()))
            .collect();
        own.sort_unstable();
        for (id, (reporter, _, subject)) in own {
            let gravest = self.active.get(&id).map(|(_, entry)| entry.gravest);
            self.close(id, (reporter, subject), gravest, clock.instant());
        }
    }

    /// Finds the causes. Returns the findings that were raised, became graver, were explained or resolved.
    pub fn settle(&mut self, now: Instant) -> Vec<Finding> {
        if std::mem::take(&mut self.is_unsettled) {
            let entries: Vec<_> = self.recent.iter().chain(self.active()).collect();
            let roots = causes::roots(&entries);
            let mut examples = causes::examples(&entries, &roots);
            let causes: BTreeSet<_> = roots.values().collect();
            let active = self.active.values_mut().map(|(_, entry)| entry);
            for Entry { finding, .. } in self.recent.iter_mut().chain(active) {
                // A resolved finding keeps a cause that is no longer remembered.
                let is_forgotten = |cause: &u64| {
                    !finding.active && !roots.contains_key(cause) && !causes.contains(&finding.id)
                };
                let cause = roots.get(&finding.id).copied().or(finding.explained_by.filter(is_forgotten));
                if finding.active {
                    finding.example = examples.remove(&finding.id).map(Box::new);
                }
                let has_changed = std::mem::replace(&mut finding.explained_by, cause) != cause;
                self.changed.extend((has_changed && finding.active).then_some(finding.id));
            }
        }
        let (changed, mut findings) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.withdrawn));
        let resolved = self.recent.iter().rev().take_while(|entry| entry.resolved == Some(now));
        let active = changed.iter().filter_map(|id| Some(&self.active.get(id)?.1));
        findings.extend(
            resolved
                .filter(|entry| changed.contains(&entry.finding.id))
                .chain(active)
                .map(|entry| entry.finding.clone()),
        );
        findings.sort_by_key(|finding| (finding.explained_by.is_some(), finding.id));

        let excess = self.recent.len().saturating_sub(RECENT_LIMIT);
        let old =
            self.recent.partition_point(|entry| entry.resolved <= Some(now - FLAPPING_TIME)).max(excess);
        for Entry { finding, .. } in self.recent.drain(..old) {
            self.earlier[usize::from(!finding.is_verdict())].push(finding);
        }
        findings
    }

    /// Returns the ID of the finding that a new report is part of.
    fn open(&mut self, reporter: Reporter, report: &Report, inventory: &Inventory, clock: Moment) -> u64 {
        let (mut new, (kind, subject)) = (Entry::new(reporter, report, inventory, clock), report.key());
        let site = match (subject, reporter, &new.finding.attribution.machine) {
            (Subject::Host(_), _, Some(machine)) => Site::Machine(machine.clone()),
            (subject @ (Subject::Source | Subject::Port(..)), Reporter::Run(run), _) => {
                Site::Local(inventory.machines.origin(run), subject)
            }
            (subject, ..) => Site::Shared(subject, report.ends.iter().map(|end| end.address).collect()),
        };
        if let Some((_, entry)) =
            self.of_site.get(&(kind, site.clone())).and_then(|id| self.active.get_mut(id))
        {
            for ((reporter, subject), _) in entry.parts.extract_if(.., |_, part| part.is_orphan) {
                self.of_report.remove(&(reporter, kind, subject));
            }
            entry.join(&new);
            return entry.finding.id;
        }
        self.last_id += 1;
        new.finding.id = self.last_id;
        self.changed.insert(self.last_id);
        self.of_site.insert((kind, site.clone()), self.last_id);
        self.active.insert(self.last_id, (site, new));
        self.last_id
    }

    /// Without the `severity` that a report had at its gravest, it is withdrawn.
    fn close(&mut self, id: u64, part: (Reporter, Subject), severity: Option<Severity>, now: Instant) {
        let Some((site, mut entry)) = self.active.remove(&id) else { return };
        entry.parts.remove(&part);
        self.of_report.remove(&(part.0, entry.finding.kind(), part.1));
        entry.ended_as = entry.ended_as.into_iter().chain(severity).min();
        if !entry.parts.is_empty() {
            self.active.insert(id, (site, entry));
            return;
        }
        self.of_site.remove(&(entry.finding.kind(), site));
        (entry.finding.active, entry.resolved, self.is_unsettled) = (false, Some(now), true);
        let is_new = !self.changed.insert(id) && entry.raised == now;
        if let Some(severity) = entry.ended_as {
            entry.finding.severity = severity;
            self.recent.push_back(entry);
        } else {
            self.recent
                .iter_mut()
                .for_each(|other| _ = other.finding.explained_by.take_if(|cause| *cause == id));
            self.withdrawn.extend((!is_new).then_some(entry.finding));
        }
    }
}
