//! The reports that one reporter has open. It merges repeated detections, and ends a report when its kind's
//! lifetime has passed. `measure` has one for its detectors, and `diagnose` one for its rules.

use std::collections::BTreeSet;

use super::{Detection, Kind, Report, Severity, State, Subject};
use crate::model::{
    Duration, Instant, Limit, Limits, Span, Table,
    time::{LAPSE, TROUBLE_LIMIT},
};

type Key = (Kind, Subject);

pub struct Entry {
    pub report: Report,
    pub seen: Span,
    worst: Severity,
    /// A connection that has failed sends nothing more, so its error stays until it is released.
    is_held: bool,
}

pub struct OpenReports {
    open: Table<Key, Entry>,
    /// Since they were last taken: the reports that were raised, became graver or ended, and those that have
    /// only been seen again.
    changes: Vec<Report>,
    repeated: BTreeSet<Key>,
    holds_any: bool,
}

impl OpenReports {
    /// Notes may take half of the `capacity`, so that they cannot crowd out an error.
    pub fn new(limits: &Limits, capacity: usize) -> Self {
        let (changes, repeated, holds_any) = Default::default();
        Self { open: Table::new(limits.of(Limit::Findings), capacity), changes, repeated, holds_any }
    }

    pub fn add(&mut self, now: Instant, Detection { mut report, seen, is_counted }: Detection) {
        let (key, severity) = (report.key(), report.severity);
        let room = self.open.capacity() / if severity == Severity::Note { 2 } else { 1 };
        let earlier = self.open.remove(&key);
        if report.state != State::Open {
            let first_seen = earlier.as_ref().and_then(|earlier| earlier.report.first_seen);
            return self.changes.extend(earlier.map(|_| Report {
                first_seen,
                last_seen: Some(seen.last.timestamp()),
                ..report
            }));
        } else if earlier.is_none() && self.open.len() >= room && !self.make_room(now, severity) {
            return self.open.refuse();
        }
        let (seen, worst) =
            earlier.as_ref().map_or((seen, None), |earlier| (earlier.seen.join(seen), Some(earlier.worst)));
        [report.first_seen, report.last_seen] = seen.timestamps().map(Some);
        report.count += earlier.filter(|_| !is_counted).map_or(0, |earlier| earlier.report.count);
        if worst.is_none_or(|worst| severity < worst) {
            self.changes.push(report.clone());
            self.repeated.remove(&key);
        } else {
            self.repeated.insert(key.clone());
        }
        let is_held = severity == Severity::Error && matches!(key.1, Subject::Hosts(_) | Subject::Port(..));
        self.holds_any |= is_held;
        let worst = worst.map_or(severity, |worst| worst.min(severity));
        self.open.insert(key, Entry { report, seen, worst, is_held }, now.nanos());
    }

    pub fn withdraw(&mut self, key: &Key) {
        self.changes
            .extend(self.open.remove(key).map(|entry| Report { state: State::Withdrawn, ..entry.report }));
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.open.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Report> {
        self.open.values().map(|entry| &entry.report)
    }

    pub fn holds_any(&self) -> bool {
        self.holds_any
    }

    /// Lets the errors lapse that `is_over` says have ended.
    pub fn release(&mut self, is_over: impl Fn(&Subject, &Entry) -> bool) {
        self.holds_any = false;
        for index in self.open.oldest_first().collect::<Vec<_>>() {
            let entry = &self.open[index];
            let is_held = entry.is_held && !is_over(&self.open.key(index).1, entry);
            (self.open[index].is_held, self.holds_any) = (is_held, self.holds_any || is_held);
        }
    }

    pub fn end_lapsed(&mut self, now: Instant) {
        let has_lapsed = |entry: &Entry, idle| {
            let held = Duration::from_nanos(if entry.is_held { TROUBLE_LIMIT } else { 0 });
            idle != 0 && Duration::from_nanos(idle) >= entry.report.evidence.traits().lifetime.max(held)
        };
        for (_, entry) in self.open.expire_if(now.nanos(), has_lapsed) {
            self.end(entry);
        }
    }

    pub fn take_changes(&mut self) -> Vec<Report> {
        let repeated = std::mem::take(&mut self.repeated).into_iter().filter_map(|key| self.open.get(&key));
        self.changes.extend(repeated.map(|entry| Report { is_repeat: true, ..entry.report.clone() }));
        std::mem::take(&mut self.changes)
    }

    fn end(&mut self, entry: Entry) {
        self.changes.push(Report { state: State::Ended, severity: entry.worst, ..entry.report });
    }

    /// An error that is only held gives way to what is happening now, unless that is a note.
    fn make_room(&mut self, now: Instant, severity: Severity) -> bool {
        let oldest = self.open.oldest_first().next();
        let stale =
            oldest.filter(|&index| severity != Severity::Note && self.open.idle(index, now.nanos()) >= LAPSE);
        stale.map(|index| self.open.evict(index)).map(|entry| self.end(entry)).is_some()
    }
}
