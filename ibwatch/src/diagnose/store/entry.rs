//! One finding, and the reports that make it up.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::Reporter;
use crate::{
    diagnose::inventory::Inventory,
    model::{
        Duration, Instant, Moment,
        finding::{Evidence, Finding, Kind, Report, Severity, Subject},
        inventory::Attribution,
    },
};

/// The reports that are still open. Of two, the lesser speaks for the finding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part {
    /// No rule has named its rank.
    is_inferred: bool,
    severity: Severity,
    arrival: usize,
    /// Its run has ended.
    pub is_orphan: bool,
}

pub struct Entry {
    pub finding: Finding,
    /// The ports that it concerns.
    pub scope: BTreeSet<Address>,
    pub since: Instant,
    pub last_seen: Instant,
    /// How long a request had gone unanswered when it was raised.
    pub silent: Duration,
    pub is_of_a_rule: bool,
    /// For a rank that holds up its job: the other ports of its machine, since the cause may be at any.
    pub(super) siblings: BTreeSet<Address>,
    pub(super) resolved: Option<Instant>,
    pub(super) parts: BTreeMap<(Reporter, Subject), Part>,
    pub(super) raised: Instant,
    /// The gravest that it has been given out as, and the gravest that any of its reports has ended as.
    pub(super) gravest: Severity,
    pub(super) ended_as: Option<Severity>,
}

impl Entry {
    pub(super) fn new(reporter: Reporter, report: &Report, inventory: &Inventory, clock: Moment) -> Self {
        let silent = match &report.evidence {
            Evidence::WentSilent { unanswered, .. } => Duration::from_nanos(unanswered.silent_ns),
            Evidence::NeverAnswered(evidence) => Duration::from_nanos(evidence.unanswered.silent_ns),
            _ => Duration::ZERO,
        };
        let since = report.first_seen.map_or(clock.instant() - silent, |first| clock.instant_of(first));
        let holds_up_its_job = matches!(report.evidence.kind(), Kind::HostStalled | Kind::Straggler);
        let siblings = report
            .culprits
            .first()
            .filter(|_| holds_up_its_job)
            .map(|&port| inventory.machines.siblings(port));
        let finding = Finding {
            id: 0,
            active: true,
            evidence: report.evidence.clone(),
            severity: report.severity,
            ends: report.ends.clone(),
            count: report.count,
            first_seen: report.first_seen,
            last_seen: report.last_seen,
            culprits: report.culprits.clone(),
            explained_by: None,
            attribution: if is_inferred(report) {
                inventory.attribute(report, reporter.run(), since)
            } else {
                report.attribution.clone()
            },
            is_network: report.evidence.traits().is_network,
            raised: clock.timestamp(),
            example: None,
        };
        Self {
            finding,
            scope: scope(report),
            since,
            last_seen: report.last_seen.map_or(clock.instant(), |last| clock.instant_of(last)),
            silent,
            is_of_a_rule: reporter == Reporter::Rules,
            siblings: siblings.unwrap_or_default(),
            resolved: None,
            parts: BTreeMap::new(),
            raised: clock.instant(),
            gravest: report.severity,
            ended_as: None,
        }
    }

    /// Takes over from a report that has just joined it: where its ports have different ranks, none is the culprit.
    pub(super) fn join(&mut self, other: &Self) {
        let (own, other) = (&mut self.finding.attribution, &other.finding.attribution);
        if self.parts.values().all(|part| part.is_inferred) {
            own.job.take_if(|job| other.job.as_ref() != Some(job));
            own.rank.take_if(|rank| other.rank != Some(*rank) || own.job != other.job);
        }
    }

    pub(super) fn update(&mut self, key: (Reporter, Subject), report: Report, clock: Moment) {
        let arrival = self.parts.get(&key).map_or(self.parts.len(), |part| part.arrival);
        let part =
            Part { is_inferred: is_inferred(&report), severity: report.severity, arrival, is_orphan: false };
        let is_of_a_machine = matches!(key.1, Subject::Host(_));
        self.parts.insert(key, part);
        let (finding, lead) = (&mut self.finding, self.parts.values().min().copied().unwrap_or(part));

        if let Some((known, first)) = finding.first_seen.zip(report.first_seen) {
            self.since = self.since - Duration::from_nanos(known.age_of(first));
        }
        self.last_seen =
            self.last_seen.max(report.last_seen.map_or(clock.instant(), |last| clock.instant_of(last)));
        finding.first_seen = finding.first_seen.into_iter().chain(report.first_seen).min();
        finding.last_seen = finding.last_seen.max(report.last_seen);
        finding.severity = self.parts.values().map(|part| part.severity).min().unwrap_or(part.severity);
        if is_of_a_machine && lead.is_inferred {
            self.scope.extend(scope(&report));
            let culprits: BTreeSet<_> = finding.culprits.iter().chain(&report.culprits).copied().collect();
            finding.culprits = culprits.into_iter().collect();
        } else if lead == part {
            (self.scope, finding.culprits) = (scope(&report), report.culprits);
        }
        if lead == part {
            (finding.is_network, finding.ends, finding.count) =
                (report.evidence.traits().is_network, report.ends, report.count);
            finding.evidence = report.evidence;
            if !part.is_inferred {
                finding.attribution = report.attribution;
            }
        }
    }

    /// Whether it is about one of a job's ports, and not known to be another job's.
    pub fn concerns(&self, job: Option<&String>, ports: &BTreeSet<Address>) -> bool {
        !self.is_of_another_job(job) && !self.scope.is_disjoint(ports)
    }

    /// A fault of the network is every job's.
    pub(super) fn is_of_another_job(&self, job: Option<&String>) -> bool {
        self.finding.is_network == Some(false)
            && job.zip(self.finding.attribution.job.as_ref()).is_some_and(|(one, other)| one != other)
            || matches!(self.finding.kind(), Kind::JobStalled | Kind::JobSlowed)
                && job != self.finding.attribution.job.as_ref()
    }

    /// The requester first.
    pub fn pair(&self) -> Option<[Address; 2]> {
        self.finding.ends.first_chunk::<2>().map(|ends| ends.map(|end| end.address))
    }
}

fn is_inferred(report: &Report) -> bool {
    report.attribution == Attribution::default()
}

fn scope(report: &Report) -> BTreeSet<Address> {
    match (&report.scope[..], &report.ends[..]) {
        ([], []) => report.culprits.iter().copied().collect(),
        ([], ends) => ends.iter().map(|end| end.address).collect(),
        (scope, _) => scope.iter().copied().collect(),
    }
}
