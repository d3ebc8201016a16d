//! Folds findings under the verdicts that explain them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use crate::{
    model::finding::{Finding, Kind, Severity},
    units::count,
};

/// How many steps of `explained_by` are followed. A damaged log may hold a circle.
const DEPTH_LIMIT: usize = 8;

/// A finding that no other accounts for, and those that it accounts for.
pub struct Group<'a> {
    pub lead: &'a Finding,
    pub explained: Vec<&'a Finding>,
}

impl Group<'_> {
    pub fn is_verdict(&self) -> bool {
        self.lead.severity != Severity::Note
    }

    /// The hosts in its findings, but for the culprits.
    pub fn affected(&self) -> BTreeSet<Address> {
        let ends = self.explained.iter().chain([&self.lead]).flat_map(|finding| &finding.ends);
        let is_affected = |host: &Address| !self.lead.culprits.contains(host) && *host != Address::default();
        ends.map(|end| end.address).filter(is_affected).collect()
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

/// In the order of their leads. A finding whose verdict is absent, as when that is muted, leads its own group.
pub fn group<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Group<'a>> {
    let findings: Vec<_> = findings.into_iter().collect();
    let places: HashMap<_, _> =
        findings.iter().enumerate().map(|(place, finding)| (finding.id, place)).collect();
    let parent = |&place: &usize| places.get(&findings[place].explained_by?).copied();
    let mut groups = BTreeMap::new();
    for (place, &finding) in findings.iter().enumerate() {
        let mut chain = std::iter::successors(Some(place), parent).take(DEPTH_LIMIT);
        let lead = chain.find(|place| parent(place).is_none()).unwrap_or(place);
        let group = groups.entry(lead).or_insert(Group { lead: findings[lead], explained: Vec::new() });
        group.explained.extend((lead != place).then_some(finding));
    }
    groups.into_values().collect()
}

/// Verdicts before notes; then what goes on, what is graver, and what explains more.
pub fn sort(groups: &mut [Group<'_>]) {
    groups.sort_by_key(|group| {
        (
            !group.is_verdict(),
            !group.lead.active,
            group.lead.severity,
            std::cmp::Reverse(group.explained.len()),
        )
    });
}
