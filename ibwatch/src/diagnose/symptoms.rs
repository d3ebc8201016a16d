//! The findings of the other rules, and what accounts for each.

use std::collections::BTreeMap;

use ibwatch_common::wire::Address;

use super::{
    storage,
    thresholds::{AFTERMATH, CASCADE},
    verdicts::{KINDS, SILENCES, Verdicts, accounts_for, is_of_a_switch},
};
use crate::model::{
    Limit, Table, Timestamp,
    finding::{Evidence, Finding, Kind, Severity},
    host::FailedCompletion,
    time::LAPSE,
};

const SYMPTOM_LIMIT: usize = 8192;

pub struct Symptom {
    pub id: u64,
    pub kind: Kind,
    pub severity: Severity,
    /// The requester first; or without ends, the addresses of its port or process.
    pub hosts: Vec<Address>,
    /// For one that names no host: the addresses of the host that has raised it.
    witness: Vec<Address>,
    pub since: Timestamp,
    /// How long a request had gone unanswered when it was raised.
    pub silent_ns: u64,
    /// It is no evidence that its responder is down.
    pub has_cause: bool,
    /// It tells of the resets of a storage controller.
    is_of_storage: bool,
    resolved: Option<Timestamp>,
    explained_by: Option<u64>,
}

impl Symptom {
    pub fn pair(&self) -> Option<[Address; 2]> {
        self.hosts[..].try_into().ok()
    }
}

pub struct Symptoms {
    by_id: Table<u64, Symptom>,
    has_changed: bool,
    /// A verdict that has resolved goes on accounting for its symptoms until they have had time to lapse.
    review: Option<Timestamp>,
}

impl Symptoms {
    pub fn new() -> Self {
        Self { by_id: Table::new(Limit::Findings, SYMPTOM_LIMIT), has_changed: false, review: None }
    }

    pub fn turned_away(&self) -> (Limit, u64) {
        self.by_id.turned_away()
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn observe(&mut self, finding: &Finding, at: Timestamp, witness: &[Address]) {
        let kind = finding.kind();
        if !KINDS.iter().any(|&cause| accounts_for(cause, kind)) && !storage::takes_part(kind) {
            return;
        }
        let (silent_ns, has_cause) = match &finding.evidence {
            Evidence::WentSilent { unanswered, .. } => (unanswered.silent_ns, false),
            Evidence::NeverAnswered(evidence) => {
                (evidence.unanswered.silent_ns, !finding.culprits.is_empty())
            }
            // A peer that is one candidate of several, or that only lacks buffers, is not lost.
            Evidence::RetryExceeded(evidence) => {
                let is_rnr = evidence
                    .completion
                    .as_ref()
                    .is_some_and(|error| error.failure.status == FailedCompletion::RNR_RETRY_EXCEEDED);
                (0, is_rnr || evidence.candidate_count != Some(1))
            }
            _ => (0, false),
        };
        let earlier = self.by_id.remove(&finding.id);
        let symptom = Symptom {
            id: finding.id,
            kind,
            severity: finding.severity,
            hosts: if finding.ends.is_empty() {
                finding.culprits.clone()
            } else {
                finding.ends.iter().map(|end| end.address).collect()
            },
            witness: if finding.ends.is_empty() && finding.port().is_some() {
                witness.to_vec()
            } else {
                Vec::new()
            },
            since: finding.first_seen.unwrap_or(Timestamp(at.0.saturating_sub(silent_ns))),
            silent_ns,
            has_cause,
            is_of_storage: matches!(
                finding.evidence,
                Evidence::ConnectionFlapping { stood_still_ns: Some(_), .. }
            ),
            resolved: (!finding.active).then_some(at),
            explained_by: earlier.and_then(|earlier| earlier.explained_by),
        };
        self.by_id.insert(finding.id, symptom, at.0);
        if let Some(index) = self.by_id.find(&finding.id).filter(|_| finding.active) {
            self.by_id.protect(index);
        }
        self.has_changed = true;
    }

    pub fn active(&self) -> impl Iterator<Item = &Symptom> {
        self.by_id.protected().map(|index| &self.by_id[index])
    }

    /// The requests that go unanswered just now, the earliest first.
    pub fn silences(&self) -> Vec<(&Symptom, [Address; 2])> {
        let silent = self.active().filter(|symptom| SILENCES.contains(&symptom.kind));
        let mut silences: Vec<_> = silent.filter_map(|symptom| Some((symptom, symptom.pair()?))).collect();
        silences.sort_by_key(|&(symptom, pair)| (symptom.since, pair));
        silences
    }

    /// Returns the findings whose `explained_by` has changed.
    pub fn explain(&mut self, now: Timestamp, verdicts: &Verdicts) -> BTreeMap<u64, Option<u64>> {
        self.by_id.expire(now.0, super::thresholds::FLAPPING_TIME);
        let is_due = self.review.take_if(|review| now >= *review).is_some();
        if !std::mem::take(&mut self.has_changed) && !verdicts.has_changed() && !is_due {
            return BTreeMap::new();
        }
        let mut causes = BTreeMap::new();
        for symptom in self.by_id.values() {
            let seen = [symptom.since, symptom.resolved.unwrap_or(now)];
            let at_a_switch = || {
                let mut causes =
                    symptom.witness.iter().filter_map(|&host| verdicts.cause_of(symptom.kind, &[host], seen));
                causes.find(|cause| is_of_a_switch(&cause.finding.evidence))
            };
            let Some(cause) = verdicts.cause_of(symptom.kind, &symptom.hosts, seen).or_else(at_a_switch)
            else {
                continue;
            };
            let until = cause.reported.after(2 * LAPSE);
            if !cause.finding.active && symptom.resolved.is_none() {
                if now >= until {
                    continue;
                }
                self.review = Some(self.review.map_or(until, |review| review.min(until)));
            }
            causes.insert(symptom.id, cause.finding.explained_by.unwrap_or(cause.finding.id));
        }
        self.add_cascades(&mut causes);
        self.add_idle_connections(&mut causes);
        self.add_opposites(&mut causes);
        self.add_storage(&mut causes);

        let mut changes = BTreeMap::new();
        for symptom in self.by_id.values_mut() {
            let cause = causes.get(&symptom.id).copied().or(symptom.resolved.and(symptom.explained_by));
            if std::mem::replace(&mut symptom.explained_by, cause) != cause {
                changes.insert(symptom.id, cause);
            }
        }
        changes
    }

    /// A rank that has lost a peer gives up and exits, and then its own peers lose it.
    fn add_cascades(&self, causes: &mut BTreeMap<u64, u64>) {
        let mut victims: BTreeMap<Address, &Symptom> = BTreeMap::new();
        for (symptom, [requester, responder]) in self.silences() {
            if let Some(first) = victims.get(&responder).filter(|first| follows(symptom, first)) {
                let root = causes.get(&first.id).copied().unwrap_or(first.id);
                causes.entry(symptom.id).or_insert(root);
            }
            victims.entry(requester).or_insert(symptom);
        }
    }

    /// A connection that was idle until its peer fell silent has never been seen to answer.
    fn add_idle_connections(&self, causes: &mut BTreeMap<u64, u64>) {
        let mut silent = BTreeMap::new();
        for (symptom, pair) in self.silences() {
            if symptom.kind == Kind::WentSilent {
                silent.entry(pair).or_insert(symptom.id);
            } else if let Some(first) = silent.get(&pair).filter(|_| !symptom.has_cause) {
                let root = causes.get(first).copied().unwrap_or(*first);
                causes.entry(symptom.id).or_insert(root);
            }
        }
    }

    /// A broken path hangs commands, hung commands end in resets, and all clients of a server meet the same.
    fn add_storage(&self, causes: &mut BTreeMap<u64, u64>) {
        let is_storage =
            |symptom: &&Symptom| storage::ABOUT_A_SERVER.contains(&symptom.kind) || symptom.is_of_storage;
        let mut effects: Vec<_> = self.active().filter(is_storage).collect();
        effects
            .sort_by_key(|effect| (storage::EFFECTS.iter().position(|&kind| kind == effect.kind), effect.id));
        let mut first_of_server = BTreeMap::new();
        for effect in effects {
            let Some([client, server]) = effect.pair() else { continue };
            let fits = |cause: &&Symptom| {
                storage::leads_to(cause.kind, effect.kind)
                    && cause.severity != Severity::Note
                    && cause.hosts.contains(&server)
                    && (cause.hosts.contains(&client) || cause.kind == Kind::CommandsStuck)
                    && cause.resolved.is_none_or(|resolved| resolved.after(AFTERMATH) >= effect.since)
            };
            let first = *first_of_server.entry((effect.kind, effect.severity, server)).or_insert(effect.id);
            let same =
                (first != effect.id && storage::ABOUT_A_SERVER.contains(&effect.kind)).then_some(first);
            if let Some(cause) = self.by_id.values().filter(fits).map(|cause| cause.id).min().or(same) {
                let root = causes.get(&cause).copied().unwrap_or(cause);
                causes.entry(effect.id).or_insert(root);
            }
        }
    }

    /// A path that loses frames fails the requests of both its ends.
    fn add_opposites(&self, causes: &mut BTreeMap<u64, u64>) {
        let is_mutual = |symptom: &&Symptom| {
            matches!(symptom.kind, Kind::PacketLoss | Kind::NeverAnswered)
                && symptom.severity != Severity::Note
                && !causes.contains_key(&symptom.id)
        };
        let by_pair = self
            .active()
            .filter(is_mutual)
            .filter_map(|symptom| Some(((symptom.kind, symptom.pair()?), symptom)));
        let by_pair: BTreeMap<_, _> = by_pair.collect();
        for (&(kind, [one, other]), symptom) in &by_pair {
            let order = |symptom: &Symptom| (symptom.explained_by.is_some(), symptom.id);
            if let Some(first) =
                by_pair.get(&(kind, [other, one])).filter(|first| order(first) < order(symptom))
            {
                causes.insert(symptom.id, first.id);
            }
        }
    }
}

/// Whether a silence began only once the requester of an earlier one could have given up.
pub fn follows(later: &Symptom, first: &Symptom) -> bool {
    (first.silent_ns.max(1)..=first.silent_ns.saturating_add(CASCADE))
        .contains(&later.since.age_of(first.since))
}
