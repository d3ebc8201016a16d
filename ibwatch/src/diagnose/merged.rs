//! The findings of several instances as one list: what two of them have raised is one finding.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::verdicts::{KINDS, is_of_a_switch};
use crate::model::{
    Timestamp,
    finding::{Evidence, Finding, Kind, evidence::SeenBy::Port},
    time::{LAPSE, SECOND},
};

/// A finding without two ends is about its own instance, which is then part of the key.
type Key = (Kind, Vec<Address>, Option<usize>);

struct Entry {
    finding: Finding,
    /// The instances, and their own IDs, for which it is active.
    raised: BTreeSet<(usize, u64)>,
    is_withdrawn: bool,
}

/// It is bounded by the logs, which are in memory already.
#[derive(Default)]
pub struct Merged {
    entries: BTreeMap<u64, Entry>,
    latest: BTreeMap<Key, u64>,
    ids: BTreeMap<(usize, u64), u64>,
}

impl Merged {
    /// Takes a line of one history. Returns the merged finding if it was raised, became graver or resolved.
    pub fn add(
        &mut self,
        history: usize,
        at: Timestamp,
        line: Finding,
        new_id: impl FnOnce() -> u64,
    ) -> Option<&Finding> {
        let is_of_a_port = matches!(
            line.evidence,
            Evidence::LinkFlapping(Port(_)) | Evidence::LinkErrors(Port(_)) | Evidence::PauseStorm(Port(_))
        );
        if KINDS.contains(&line.kind()) && !is_of_a_port || is_of_a_switch(&line.evidence) {
            return None;
        }
        let own = (history, line.id);
        let key = (
            line.kind(),
            line.ends.iter().map(|end| end.address).collect(),
            (line.ends.len() != 2).then_some(history),
        );
        let shared = self.latest.get(&key).filter(|id| {
            self.entries[id].finding.active
                && self.entries[id].raised.iter().all(|&(other, _)| other != history)
        });
        let id = self.ids.get(&own).or(shared).copied().unwrap_or_else(new_id);
        self.ids.insert(own, id);
        self.latest.insert(key, id);

        let mut merged = Finding { id, explained_by: None, ..line };
        let earlier = self.entries.remove(&id);
        let mut raised = earlier.as_ref().map(|earlier| earlier.raised.clone()).unwrap_or_default();
        let was_active = if merged.active { !raised.insert(own) } else { raised.remove(&own) };
        // A finding lapses only after a minute. One that ends sooner has been taken back.
        let is_withdrawn = was_active
            && !merged.active
            && merged.kind() != Kind::CommandsStuck
            && merged.last_seen.is_some_and(|last| at.age_of(last) < LAPSE - SECOND);
        merged.active = !raised.is_empty();
        let mut is_news = true;
        if let Some(Entry { finding: earlier, .. }) = earlier {
            is_news = merged.active != earlier.active || merged.severity < earlier.severity;
            merged.severity = merged.severity.min(earlier.severity);
            merged.first_seen = merged.first_seen.into_iter().chain(earlier.first_seen).min();
            merged.last_seen = merged.last_seen.max(earlier.last_seen);
            merged.explained_by = earlier.explained_by;
        }
        let is_withdrawn = is_withdrawn && !merged.active;
        let entry = self.entries.entry(id).or_insert(Entry { finding: merged, raised, is_withdrawn });
        is_news.then_some(&entry.finding)
    }

    pub fn explain(&mut self, id: u64, cause: Option<u64>) -> Option<&Finding> {
        let finding = &mut self.entries.get_mut(&id)?.finding;
        finding.explained_by = cause;
        Some(finding)
    }

    pub fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.entries.into_values().filter(|entry| !entry.is_withdrawn).map(|entry| entry.finding)
    }
}
