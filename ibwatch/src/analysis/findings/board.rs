//! The findings of a run: raises them, merges repeats, and resolves them.

use std::collections::VecDeque;

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Kind, Severity};
use crate::analysis::{End, Event, Moment, What, time::SECOND};

/// A finding resolves when its cause has not been seen for this long: long enough for a scrape
/// every 30 s to catch even a single event.
pub const LAPSE: u64 = 60 * SECOND;
/// How many findings can be active. Notes may take half, so that they cannot crowd out an error.
const ACTIVE_LIMIT: usize = 1024;
/// How many resolved findings the summary keeps; the oldest give way.
const RESOLVED_LIMIT: usize = 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: u64,
    pub active: bool,
    pub kind: Kind,
    pub severity: Severity,
    /// The requester or client first.
    pub ends: Vec<End>,
    pub message: String,
    pub hint: String,
    pub evidence: Map<String, Value>,
    /// How many events or connections it stands for.
    pub count: u64,
    #[serde(skip)]
    pub raised: Moment,
}

/// One sighting of a fault. Those of one kind, between the same hosts and on the same topic are one finding.
pub struct Report {
    kind: Kind,
    severity: Severity,
    ends: Vec<End>,
    topic: String,
    message: String,
    hint: String,
    evidence: Map<String, Value>,
    count: Option<u64>,
}

impl Report {
    pub fn new(kind: Kind, severity: Severity, ends: impl Into<Vec<End>>) -> Self {
        let (topic, message, hint, evidence) = Default::default();
        Self { kind, severity, ends: ends.into(), topic, message, hint, evidence, count: None }
    }

    /// Merges by this in place of the hosts.
    pub fn topic(self, topic: String) -> Self {
        Self { topic, ..self }
    }

    pub fn between(self, ends: Vec<End>) -> Self {
        Self { ends, ..self }
    }

    /// What was seen.
    pub fn says(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// What that suggests, and what to try.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub fn with(mut self, name: &str, figure: impl Serialize) -> Self {
        self.evidence.insert(name.to_owned(), serde_json::to_value(figure).unwrap_or_default());
        self
    }

    /// For a rule that keeps the count itself. Otherwise each report counts one.
    pub fn count(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Subject {
    kind: Kind,
    hosts: Vec<Address>,
    topic: String,
}

struct Entry {
    finding: Finding,
    last_report: Moment,
    worst: Severity,
}

pub struct Board {
    muted: Vec<Kind>,
    active: HashMap<Subject, Entry>,
    resolved: VecDeque<Finding>,
    changes: Vec<Event>,
    next_id: u64,
    pub(super) turned_away: u64,
}

impl Board {
    pub(super) fn new(muted: Vec<Kind>) -> Self {
        let (active, resolved, changes) = Default::default();
        Self { muted, active, resolved, changes, next_id: 1, turned_away: 0 }
    }

    pub fn report(&mut self, at: Moment, report: Report) {
        let Report { kind, severity, ends, topic, message, hint, evidence, count } = report;
        if self.muted.contains(&kind) {
            return;
        }
        let hosts = ends.iter().map(|end| end.address).filter(|_| topic.is_empty()).collect();
        let subject = Subject { kind, hosts, topic };
        let mut finding = Finding {
            id: self.next_id,
            active: true,
            kind,
            severity,
            ends,
            message,
            hint,
            evidence,
            count: count.unwrap_or(1),
            raised: at,
        };

        let room = if severity == Severity::Note { ACTIVE_LIMIT / 2 } else { ACTIVE_LIMIT };
        if let Some(entry) = self.active.get_mut(&subject) {
            (finding.id, finding.raised) = (entry.finding.id, entry.finding.raised);
            finding.count = count.unwrap_or(entry.finding.count + 1);
            if severity < entry.worst {
                entry.worst = severity;
                self.changes.push(change(at, &finding));
            }
            (entry.finding, entry.last_report) = (finding, at);
        } else if self.active.len() < room {
            self.next_id += 1;
            self.changes.push(change(at, &finding));
            self.active.insert(subject, Entry { finding, last_report: at, worst: severity });
        } else {
            self.turned_away += 1;
        }
    }

    /// Whether a finding of this kind is active between two hosts, either way.
    pub fn is_active(&self, kind: Kind, one: Address, other: Address) -> bool {
        let subject = |hosts: [Address; 2]| Subject { kind, hosts: hosts.into(), topic: String::new() };
        self.active.contains_key(&subject([one, other])) || self.active.contains_key(&subject([other, one]))
    }

    /// Takes back a finding that later evidence has explained otherwise. It leaves the summary too.
    pub fn withdraw(&mut self, at: Moment, kind: Kind, hosts: [Address; 2]) {
        if let Some(entry) = self.active.remove(&Subject { kind, hosts: hosts.into(), topic: String::new() })
        {
            self.changes.push(change(at, &Finding { active: false, ..entry.finding }));
        }
    }

    pub(super) fn resolve_lapsed(&mut self, now: Moment) {
        let mut lapsed: Vec<_> =
            self.active.extract_if(|_, entry| now.age_of(entry.last_report) >= LAPSE).collect();
        lapsed.sort_by_key(|(_, entry)| entry.finding.id);
        for (_, entry) in lapsed {
            let finding = Finding { active: false, severity: entry.worst, ..entry.finding };
            self.changes.push(change(now, &finding));
            if self.resolved.len() == RESOLVED_LIMIT {
                self.resolved.pop_front();
                self.turned_away += 1;
            }
            self.resolved.push_back(finding);
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Finding> {
        self.resolved.iter().chain(self.active.values().map(|entry| &entry.finding))
    }

    pub(super) fn take_changes(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.changes)
    }
}

fn change(at: Moment, finding: &Finding) -> Event {
    Event { at, what: What::Finding(Box::new(finding.clone())) }
}
