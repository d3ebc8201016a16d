//! Folds findings under the verdicts that explain them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::{HashMap, HashSet};
use ibwatch_common::wire::Address;

use super::wording::{Naming, list};
use crate::{
    model::finding::{Finding, Kind, Severity},
    units::count,
};

/// How many steps of `explained_by` are followed. A damaged log may hold a circle.
const DEPTH_LIMIT: usize = 8;

/// Stands in for a verdict, where there is only [such a job](Group::is_quiet_job).
pub const QUIET_JOB: &str = "No verdict: a job moves no data, and nothing shows whether it hangs or is idle";

pub struct Folded<'a> {
    /// Both have what goes on first, then what is graver, then what explains more.
    pub verdicts: Vec<Group<'a>>,
    pub notes: Vec<Group<'a>>,
    /// Findings whose cause is not listed, as when it is muted. They are no verdicts, and yet something is wrong.
    pub without_cause: Vec<&'a Finding>,
}

/// A finding that no other accounts for, and those that it accounts for.
pub struct Group<'a> {
    pub lead: &'a Finding,
    pub explained: Vec<&'a Finding>,
}

impl<'a> Folded<'a> {
    pub fn new(findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let findings: Vec<_> = findings.into_iter().collect();
        let places: HashMap<_, _> =
            findings.iter().enumerate().map(|(place, finding)| (finding.id, place)).collect();
        let cause = |&place: &usize| places.get(&findings[place].explained_by?).copied();
        let (mut groups, mut without_cause) = (BTreeMap::new(), Vec::new());
        for (place, &finding) in findings.iter().enumerate() {
            let mut chain = std::iter::successors(Some(place), cause).take(DEPTH_LIMIT);
            let Some(lead) = chain.find(|&place| findings[place].explained_by.is_none()) else {
                without_cause.push(finding);
                continue;
            };
            let group = groups.entry(lead).or_insert(Group { lead: findings[lead], explained: Vec::new() });
            group.explained.extend((lead != place).then_some(finding));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| (!group.lead.active, group.lead.severity, Reverse(group.explained.len())));
        let (notes, verdicts) = groups.into_iter().partition(|group| group.lead.severity == Severity::Note);
        Self { verdicts, notes, without_cause }
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group<'a>> {
        self.verdicts.iter().chain(&self.notes)
    }

    pub fn has_quiet_job(&self) -> bool {
        self.notes.iter().any(Group::is_quiet_job)
    }

    /// A sentence on [`Self::without_cause`].
    pub fn unlisted_cause(&self) -> Option<String> {
        let kinds = kinds(self.without_cause.iter().copied())?;
        Some(format!("A cause that is muted or no longer listed explains {kinds}"))
    }
}

impl Group<'_> {
    /// A job that may hang, or be idle. That is no verdict, and no sign of health either.
    pub fn is_quiet_job(&self) -> bool {
        self.lead.active && self.lead.kind() == Kind::JobStalled && self.lead.severity == Severity::Note
    }

    /// Whom it is about and who suffers, each with a label. A list names up to `limit` machines.
    pub fn parties(&self, naming: Naming<'_>, limit: usize) -> Vec<(&'static str, String)> {
        let (lead, affected) = (self.lead, self.affected(naming));
        let subject = match naming.full().within(lead).culprit() {
            Some(machine) if lead.culprits.is_empty() => Some(("Machine", machine)),
            Some(culprit) => Some(("Culprit", culprit)),
            None => lead.attribution.job.clone().map(|job| ("Job", job)),
        };
        let affected = (!affected.is_empty()).then(|| ("Affected", list(&affected, limit)));
        subject.into_iter().chain(affected).collect()
    }

    /// The machines in its findings, but for the culprit's, in the order of their addresses.
    fn affected(&self, naming: Naming<'_>) -> Vec<String> {
        let naming = naming.within(self.lead);
        let ends = self.explained.iter().chain([&self.lead]).flat_map(|finding| &finding.ends);
        let ports: BTreeSet<_> =
            ends.map(|end| end.address).filter(|&port| port != Address::default()).collect();
        let mut named: HashSet<_> = self.lead.culprits.iter().map(|&port| naming.machine(port)).collect();
        named.extend(self.lead.attribution.machine.clone());
        let machines = ports.into_iter().map(|port| naming.machine(port));
        machines.filter(|machine| named.insert(machine.clone())).collect()
    }

    /// Such as "63 findings: 62 `went_silent`, 1 `packet_loss`".
    pub fn explains(&self) -> Option<String> {
        kinds(self.explained.iter().copied())
    }
}

pub fn kinds<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<String> {
    let mut kinds = BTreeMap::new();
    for finding in findings {
        *kinds.entry(finding.kind()).or_default() += 1;
    }
    (!kinds.is_empty()).then(|| by_kind(&kinds))
}

pub fn by_kind(kinds: &BTreeMap<Kind, u64>) -> String {
    let counts: Vec<_> = kinds.iter().map(|(kind, number)| format!("{number} {kind}")).collect();
    format!("{}: {}", count(kinds.values().sum(), "finding"), counts.join(", "))
}
