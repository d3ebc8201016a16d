//! The verdicts: raises them, lets one account for another, and resolves them.

use std::collections::BTreeSet;

use ibwatch_common::wire::{Address, sflow::DropCause};

use super::thresholds::{FLAPPING_TIME, STRAGGLER_STEPS};
use crate::model::{
    End, Limit, Queue, Table, Timestamp,
    finding::{Evidence, Finding, Kind, Severity, evidence::SeenBy::Switch},
    time::LAPSE,
};

const ACTIVE_LIMIT: usize = 256;
const RESOLVED_LIMIT: usize = 256;

/// The kinds of verdict, each before those that its cause can also bring about.
pub const KINDS: [Kind; 12] = [
    Kind::PauseStorm,
    Kind::LinkFlapping,
    Kind::SwitchDrops,
    Kind::Partitioned,
    Kind::HostDown,
    Kind::ReceiverStuck,
    Kind::Incast,
    Kind::Reordering,
    Kind::LinkErrors,
    Kind::SlowPath,
    Kind::HostStalled,
    Kind::Straggler,
];

/// Requests that are never answered.
pub const SILENCES: [Kind; 3] = [Kind::WentSilent, Kind::NeverAnswered, Kind::RetryExceeded];

/// Whether a verdict of one kind accounts for a finding of another about the same host.
pub fn accounts_for(cause: Kind, effect: Kind) -> bool {
    use Kind as K;
    let is_loss = matches!(effect, K::PacketLoss | K::Incast | K::Reordering | K::LinkErrors);
    let is_delay = matches!(effect, K::SlowPath | K::Straggler);
    let is_failure = SILENCES.contains(&effect)
        || matches!(
            effect,
            K::ConnectTimeout
                | K::ResponsesLost
                | K::HostStalled
                | K::QpError
                | K::QpStuck
                | K::AckTimeouts
                | K::CommandsStuck
        );
    cause != effect
        && match cause {
            K::PauseStorm => is_delay || matches!(effect, K::Congestion | K::PacketLoss | K::SwitchDrops),
            K::LinkFlapping => {
                is_loss
                    || is_delay
                    || is_failure
                    || matches!(effect, K::HostDown | K::ConnectionFlapping | K::SwitchDrops)
            }
            K::SwitchDrops => {
                is_loss
                    || is_delay
                    || is_failure
                    || matches!(
                        effect,
                        K::Congestion | K::LargePacketsLost | K::NakLoop | K::HostDown | K::Partitioned
                    )
            }
            K::Partitioned => is_failure || matches!(effect, K::HostDown | K::PacketLoss),
            K::HostDown => is_failure || matches!(effect, K::PacketLoss | K::OwnerKilled | K::LinkDown),
            K::ReceiverStuck => matches!(effect, K::RnrStall | K::HostStalled),
            K::Incast => is_loss || is_delay || matches!(effect, K::Congestion | K::WentSilent),
            K::LinkErrors => is_loss || is_delay || effect == K::WentSilent,
            K::Reordering => is_loss || is_delay,
            K::SlowPath => is_delay,
            K::HostStalled => matches!(effect, K::RnrStall | K::OwnerStopped),
            _ => false,
        }
}

/// What a rule sees in one tick.
#[derive(Clone)]
pub struct Report {
    pub evidence: Evidence,
    /// One host; two for a path; none for the whole fabric.
    pub subject: Vec<Address>,
    pub culprits: Vec<Address>,
    /// The hosts whose findings it accounts for.
    pub scope: BTreeSet<Address>,
    pub seen: [Timestamp; 2],
    /// How many peers or events it stands for.
    pub count: usize,
}

impl Report {
    pub fn blaming(host: Address, evidence: Evidence, seen: [Timestamp; 2], count: usize) -> Self {
        Self { evidence, subject: vec![host], culprits: vec![host], scope: [host].into(), seen, count }
    }
}

pub struct Verdict {
    pub finding: Finding,
    pub scope: BTreeSet<Address>,
    /// When its cause was first seen, and when it was last reported.
    pub since: Timestamp,
    pub reported: Timestamp,
}

impl Verdict {
    /// A rule about a state reports it in every tick. One about events does so only when they happen.
    fn has_ended(&self, now: Timestamp) -> bool {
        let unreported = now.0.abs_diff(self.reported.0);
        match self.finding.kind() {
            Kind::HostDown | Kind::Partitioned | Kind::ReceiverStuck | Kind::HostStalled => unreported != 0,
            Kind::LinkFlapping => unreported >= FLAPPING_TIME / 2,
            _ => unreported >= LAPSE.max(self.step().saturating_mul(2 * STRAGGLER_STEPS)),
        }
    }

    /// A straggler is judged only when a step ends.
    fn step(&self) -> u64 {
        if let Evidence::Straggler(straggler) = &self.finding.evidence { straggler.step_ns } else { 0 }
    }

    /// Whether it accounts for a finding of this kind about these hosts.
    fn covers(&self, kind: Kind, hosts: &[Address]) -> bool {
        let is_in_scope = |host| self.scope.contains(host);
        // A place in the fabric is on the path between some hosts, and says nothing of their other paths.
        let is_on_their_path = || !hosts.is_empty() && hosts.iter().all(is_in_scope);
        accounts_for(self.finding.kind(), kind)
            && rank(self.finding.kind()) < rank(kind)
            && match &self.finding.evidence {
                // A full queue does not silence a host for good.
                Evidence::SwitchDrops(drops) if !is_fatal(&self.finding.evidence) => {
                    let is_loss =
                        accounts_for(Kind::Incast, kind) || matches!(kind, Kind::Incast | Kind::AckTimeouts);
                    is_on_their_path()
                        && (is_loss && kind != Kind::WentSilent
                            || drops.reason().cause() == DropCause::Other && hosts.len() == 2)
                }
                Evidence::SwitchDrops(drops)
                    if drops.reason().cause() == DropCause::Neighbour
                        && !self.finding.culprits.is_empty() =>
                {
                    self.finding.culprits.iter().any(|culprit| hosts.contains(culprit))
                }
                Evidence::SwitchDrops(_) => is_on_their_path(),
                Evidence::LinkErrors(Switch(port)) if port.identity.host.is_none() => is_on_their_path(),
                _ => {
                    hosts.iter().any(is_in_scope)
                        // A port's counters name no peer.
                        || hosts.is_empty() && (self.finding.kind() == Kind::PauseStorm || matches!(kind, Kind::AckTimeouts | Kind::RetryExceeded))
                }
            }
    }

    /// Whether its cause was there while something else was seen.
    pub fn overlaps(&self, [first, last]: [Timestamp; 2]) -> bool {
        last >= self.since && (self.finding.active || first <= self.reported)
    }
}

pub struct Verdicts {
    /// By kind, subject and [`detail`].
    active: Table<(Kind, Vec<Address>, Option<u32>), Verdict>,
    resolved: Queue<Verdict>,
    changed: BTreeSet<u64>,
}

impl Verdicts {
    pub fn new() -> Self {
        Self {
            active: Table::new(Limit::Findings, ACTIVE_LIMIT),
            resolved: Queue::new(Limit::Findings, RESOLVED_LIMIT),
            changed: BTreeSet::new(),
        }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 2] {
        [self.active.turned_away(), self.resolved.turned_away()]
    }

    pub fn all(&self) -> impl Iterator<Item = &Verdict> {
        self.resolved.iter().chain(self.active.values())
    }

    pub fn active(&self) -> impl Iterator<Item = &Verdict> {
        self.active.values()
    }

    /// Whether the host's paths are known to lose single frames, which can also silence one for a while.
    pub fn blame_for_loss(&self, host: Address) -> bool {
        [Kind::Incast, Kind::LinkErrors]
            .iter()
            .any(|&kind| self.active.get(&(kind, vec![host], None)).is_some())
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn update(&mut self, now: Timestamp, mut reports: Vec<Report>, new_id: &mut dyn FnMut() -> u64) {
        reports.sort_by_key(|report| rank((&report.evidence).into()));
        for report in reports {
            self.report(now, report, new_id);
        }
        let is_over = |verdict: &Verdict, _| verdict.has_ended(now);
        let mut ended = self.active.expire_if(now.0, is_over);
        ended.sort_by_key(|(_, verdict)| verdict.finding.id);
        for (_, mut verdict) in ended {
            verdict.finding.active = false;
            self.changed.insert(verdict.finding.id);
            self.resolved.push(verdict);
        }
        if self.has_changed() {
            self.explain_each_other();
        }
    }

    fn report(&mut self, now: Timestamp, report: Report, new_id: &mut dyn FnMut() -> u64) {
        let Report { evidence, subject, culprits, scope, seen: [since, last_seen], count } = report;
        let key = (Kind::from(&evidence), subject, detail(&evidence));
        let earlier = self.active.remove(&key);
        if earlier.is_none() {
            // What a switch says is news even where its cause is known.
            let hosts: Vec<_> = scope.iter().copied().filter(|_| !is_of_a_switch(&evidence)).collect();
            if !hosts.is_empty() && self.active.values().any(|cause| cause.covers(key.0, &hosts)) {
                return;
            } else if self.active.is_full() {
                return self.active.refuse();
            }
        }
        let severity = if is_fatal(&evidence) { Severity::Error } else { Severity::Warning };
        let since = earlier.as_ref().map_or(since, |earlier| earlier.since.min(since));
        let finding = Finding {
            id: earlier.as_ref().map_or_else(new_id, |earlier| earlier.finding.id),
            active: true,
            evidence,
            severity,
            ends: key.1.iter().copied().map(End::host).collect(),
            count: count as u64,
            first_seen: Some(since),
            last_seen: Some(last_seen.max(since)),
            culprits,
            attribution: crate::model::inventory::Attribution::default(),
            is_network: None,
            explained_by: earlier.as_ref().and_then(|earlier| earlier.finding.explained_by),
        };
        if earlier.is_none_or(|earlier| earlier.finding.culprits != finding.culprits) {
            self.changed.insert(finding.id);
        }
        self.active.insert(key, Verdict { finding, scope, since, reported: now }, now.0);
    }

    /// The best active or resolved verdict that accounts for a finding about these hosts.
    pub fn cause_of(&self, kind: Kind, hosts: &[Address], seen: [Timestamp; 2]) -> Option<&Verdict> {
        let fits = |cause: &&Verdict| cause.overlaps(seen) && cause.covers(kind, hosts);
        self.all()
            .filter(fits)
            .min_by_key(|cause| (!cause.finding.active, rank(cause.finding.kind()), cause.finding.id))
    }

    fn explain_each_other(&mut self) {
        let cause = |Verdict { finding, scope, since, reported }: &Verdict| {
            // Nothing but its own cause damages frames on a link.
            let is_own_cause = matches!(finding.evidence, Evidence::LinkErrors(Switch(_)));
            let hosts: Vec<_> = scope.iter().copied().filter(|_| !is_own_cause).collect();
            let cause =
                self.cause_of(finding.kind(), &hosts, [*since, *reported]).filter(|_| !hosts.is_empty());
            // One that outlasts its cause stands for itself again.
            let cause = cause.filter(|cause| cause.finding.active || !finding.active);
            // The first signs of a lossy link may have been taken for something else.
            let supersedes = |later: &&Verdict| {
                later.finding.id > finding.id
                    && later.finding.ends == finding.ends
                    && later.since <= *reported
                    && matches!(later.finding.kind(), Kind::Incast | Kind::LinkErrors)
                    && later.finding.explained_by != Some(finding.id)
            };
            cause
                .or_else(|| self.all().find(supersedes).filter(|_| !finding.active))
                .map(|cause| cause.finding.id)
        };
        let causes: Vec<_> = self.all().map(|verdict| (verdict.finding.id, cause(verdict))).collect();
        for verdict in self.resolved.iter_mut().chain(self.active.values_mut()) {
            let finding = &mut verdict.finding;
            let cause = causes.iter().find(|(id, _)| *id == finding.id).and_then(|&(_, cause)| cause);
            if std::mem::replace(&mut finding.explained_by, cause) != cause && finding.active {
                self.changed.insert(finding.id);
            }
        }
    }

    pub fn take_changes(&mut self) -> Vec<Finding> {
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return Vec::new();
        }
        let findings = self.all().map(|verdict| &verdict.finding);
        let mut news: Vec<_> = findings.filter(|finding| changed.contains(&finding.id)).cloned().collect();
        news.sort_by_key(|finding| (finding.explained_by.is_some(), finding.id));
        news
    }
}

pub fn is_of_a_switch(evidence: &Evidence) -> bool {
    matches!(
        evidence,
        Evidence::SwitchDrops(_)
            | Evidence::LinkErrors(Switch(_))
            | Evidence::PauseStorm(Switch(_))
            | Evidence::Congestion(Switch(_))
    )
}

/// Whether connections end by it. A switch that drops by a rule drops the resends too.
fn is_fatal(evidence: &Evidence) -> bool {
    match evidence {
        Evidence::SwitchDrops(drops) => {
            !matches!(drops.reason().cause(), DropCause::Congestion | DropCause::Other)
        }
        other => matches!(
            other.into(),
            Kind::HostDown | Kind::Partitioned | Kind::ReceiverStuck | Kind::HostStalled
        ),
    }
}

/// What tells a switch's verdicts of one kind apart: the reason for its drops, or the port.
fn detail(evidence: &Evidence) -> Option<u32> {
    match evidence {
        Evidence::SwitchDrops(drops) => Some(drops.reason_code),
        Evidence::LinkErrors(Switch(port)) if port.identity.host.is_none() => Some(port.identity.port.index),
        _ => None,
    }
}

/// The kinds of other rules come last.
fn rank(kind: Kind) -> usize {
    KINDS.iter().position(|&other| other == kind).unwrap_or(KINDS.len())
}
