//! The findings of a run: raises them, merges repeats, and resolves them.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::thresholds::LAPSE;
use crate::model::{
    End, Event, EventKind, Limit, Moment, Name, Queue, Span, Table,
    finding::{Evidence, Finding, Kind, Severity},
    host::PortCounter,
    time::TROUBLE_LIMIT,
};

/// How many findings can be active. Notes may take half, so that they cannot crowd out an error.
const ACTIVE_LIMIT: usize = 1024;
const RESOLVED_LIMIT: usize = 1024;

/// What a finding is about. Reports of one kind and subject are one finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// The whole watch.
    Source,
    /// The requester or client first.
    Hosts([Address; 2]),
    /// A server's port, and the reason for which it rejects.
    Service(Address, Option<u16>, Option<Name>),
    Memory(Address, u64, u32),
    /// A port of this host, and one of its counters.
    Port(String, Option<PortCounter>),
    /// A process of this host, by its PID.
    Process(u32),
    Switch(Address),
}

/// One sighting of a fault.
pub struct Report {
    pub evidence: Evidence,
    pub severity: Severity,
    pub subject: Subject,
    pub ends: Vec<End>,
    pub seen: Span,
    pub culprits: Vec<Address>,
    /// For a rule that keeps the count itself. Otherwise each report counts one.
    pub count: Option<u64>,
}

impl Report {
    pub fn new(evidence: Evidence, severity: Severity, subject: Subject, seen: Span) -> Self {
        Self { evidence, severity, subject, ends: Vec::new(), seen, culprits: Vec::new(), count: None }
    }

    pub fn between(ends: [End; 2], evidence: Evidence, severity: Severity, seen: Span) -> Self {
        Self {
            ends: ends.into(),
            ..Self::new(evidence, severity, Subject::Hosts(ends.map(|end| end.address)), seen)
        }
    }

    pub fn counting(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    pub fn blaming(self, culprit: Address) -> Self {
        Self { culprits: vec![culprit], ..self }
    }
}

pub struct Entry {
    pub finding: Finding,
    pub seen: Span,
    worst: Severity,
    /// A connection that has failed sends nothing more, so its error stays until it is released.
    is_held: bool,
}

pub struct FindingStore {
    active: Table<(Kind, Subject), Entry>,
    resolved: Queue<Finding>,
    changes: Vec<Event>,
    next_id: u64,
    holds_any: bool,
}

impl FindingStore {
    pub fn new() -> Self {
        Self {
            active: Table::new(Limit::Findings, ACTIVE_LIMIT),
            resolved: Queue::new(Limit::Findings, RESOLVED_LIMIT),
            changes: Vec::new(),
            next_id: 1,
            holds_any: false,
        }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 2] {
        [self.active.turned_away(), self.resolved.turned_away()]
    }

    /// In the order of their subjects, so that the same input always gives the same IDs.
    pub fn report_all(&mut self, at: Moment, mut reports: Vec<Report>) {
        reports.sort_by(|one, other| (&one.subject, &one.ends).cmp(&(&other.subject, &other.ends)));
        for report in reports {
            self.report(at, report);
        }
    }

    pub fn report(&mut self, at: Moment, report: Report) {
        let Report { evidence, severity, subject, ends, seen, culprits, count } = report;
        let key = (Kind::from(&evidence), subject);
        let room = if severity == Severity::Note { ACTIVE_LIMIT / 2 } else { ACTIVE_LIMIT };
        let earlier = self.active.remove(&key);
        if earlier.is_none() && self.active.len() >= room && !self.make_room(at, severity) {
            return self.active.refuse();
        }
        let explained_by = earlier.as_ref().and_then(|earlier| earlier.finding.explained_by);
        let (id, earlier_count, seen, worst) = earlier.map_or((self.next_id, 0, seen, None), |earlier| {
            (earlier.finding.id, earlier.finding.count, earlier.seen.join(seen), Some(earlier.worst))
        });
        let [first_seen, last_seen] = seen.timestamps().map(Some);
        let count = count.unwrap_or(earlier_count + 1);
        let finding = Finding {
            id,
            active: true,
            evidence,
            severity,
            ends,
            count,
            first_seen,
            last_seen,
            culprits,
            explained_by,
            attribution: crate::model::inventory::Attribution::default(),
            is_network: None,
        };
        self.next_id = self.next_id.max(id + 1);
        if worst.is_none_or(|worst| severity < worst) {
            self.changes.push(change(at, finding.clone()));
        }
        let worst = worst.map_or(severity, |worst| worst.min(severity));
        let is_held = severity == Severity::Error && matches!(key.1, Subject::Hosts(_) | Subject::Port(..));
        self.holds_any |= is_held;
        self.active.insert(key, Entry { finding, seen, worst, is_held }, at.steady);
    }

    /// Whether a finding of this kind is active between two hosts, either way.
    pub fn is_active(&self, kind: Kind, [one, other]: [Address; 2]) -> bool {
        [[one, other], [other, one]]
            .into_iter()
            .any(|hosts| self.active.find(&(kind, Subject::Hosts(hosts))).is_some())
    }

    /// Takes back a finding that later evidence has explained otherwise. It leaves the summary too.
    pub fn withdraw(&mut self, at: Moment, kind: Kind, hosts: [Address; 2]) {
        if let Some(entry) = self.active.remove(&(kind, Subject::Hosts(hosts))) {
            self.changes.push(change(at, Finding { active: false, ..entry.finding }));
        }
    }

    /// The active finding of this kind from the first host to the second.
    pub fn get(&self, kind: Kind, hosts: [Address; 2]) -> Option<&Entry> {
        self.active.get(&(kind, Subject::Hosts(hosts)))
    }

    pub fn holds_any(&self) -> bool {
        self.holds_any
    }

    /// Lets the errors lapse that `is_over` says have ended.
    pub fn release(&mut self, is_over: impl Fn(&Subject, &Entry) -> bool) {
        self.holds_any = false;
        for index in self.active.oldest_first().collect::<Vec<_>>() {
            let entry = &self.active[index];
            let is_held = entry.is_held && !is_over(&self.active.key(index).1, entry);
            (self.active[index].is_held, self.holds_any) = (is_held, self.holds_any || is_held);
        }
    }

    pub fn resolve_lapsed(&mut self, now: Moment) {
        let has_lapsed = |entry: &Entry, idle| match entry.finding.kind() {
            // It is reported in every tick for as long as it lasts.
            Kind::CommandsStuck => idle != 0,
            _ => idle >= if entry.is_held { TROUBLE_LIMIT } else { LAPSE },
        };
        let mut lapsed = self.active.expire_if(now.steady, has_lapsed);
        lapsed.sort_by_key(|(_, entry)| entry.finding.id);
        for (_, entry) in lapsed {
            self.resolve(now, entry);
        }
    }

    pub fn active(&self) -> impl Iterator<Item = &Finding> {
        self.active.values().map(|entry| &entry.finding)
    }

    pub fn resolved(&self) -> impl Iterator<Item = &Finding> {
        self.resolved.iter()
    }

    pub fn take_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// An active finding is given out again, unless it is about to be anyway.
    pub fn explain(&mut self, at: Moment, explained: &BTreeMap<u64, Option<u64>>) {
        let set =
            |finding: &mut Finding| explained.get(&finding.id).map(|&by| finding.explained_by = by).is_some();
        let mut pending = BTreeSet::new();
        for event in &mut self.changes {
            if let EventKind::Finding(finding) = &mut event.kind
                && set(finding)
            {
                pending.insert(finding.id);
            }
        }
        self.resolved.iter_mut().for_each(|finding| _ = set(finding));
        for index in self.active.oldest_first().collect::<Vec<_>>() {
            let finding = &mut self.active[index].finding;
            if set(finding) && !pending.contains(&finding.id) {
                self.changes.push(change(at, finding.clone()));
            }
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Finding> {
        self.changes.iter().filter_map(|event| match &event.kind {
            EventKind::Finding(finding) => Some(&**finding),
            _ => None,
        })
    }

    pub fn take_changes(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.changes)
    }

    fn resolve(&mut self, at: Moment, entry: Entry) {
        let finding = Finding { active: false, severity: entry.worst, ..entry.finding };
        self.changes.push(change(at, finding.clone()));
        self.resolved.push(finding);
    }

    /// An error that is only held gives way to what is happening now, unless that is a note.
    fn make_room(&mut self, at: Moment, severity: Severity) -> bool {
        let oldest = self.active.oldest_first().next();
        let stale =
            oldest.filter(|&index| severity != Severity::Note && self.active.idle(index, at.steady) >= LAPSE);
        stale.map(|index| self.active.evict(index)).map(|entry| self.resolve(at, entry)).is_some()
    }
}

fn change(at: Moment, finding: Finding) -> Event {
    Event { at, kind: EventKind::Finding(Box::new(finding)) }
}
