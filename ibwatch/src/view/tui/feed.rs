//! All that the screen can show. A copy is cheap, so drawing and freezing both work on one.

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use ibwatch_common::layout::Counter;

use super::history::{History, Point};
use crate::{
    model::{Event, EventKind, Snapshot, Timestamp, Vantage, names::Names},
    view::{
        tables::{Figures, Order, table::Tone},
        text::{events, stream::Line, time_of_day},
        wording::Naming,
    },
};

/// How many entries the log remembers, and how many findings among them outlast that.
const LOG_LIMIT: usize = 1000;
const KEPT_FINDING_LIMIT: usize = 200;

#[derive(Clone, Default)]
pub struct Feed {
    pub vantages: Vec<Vantage>,
    /// With those of the machines that the snapshots have listed.
    names: Arc<Names>,
    /// Of the latest interval; once the input has ended, of the whole run.
    pub snapshot: Option<Arc<Snapshot>>,
    pub has_ended: bool,
    pub history: History,
    /// The newest first.
    pub log: VecDeque<Arc<Entry>>,
    /// How many entries there have been, those that the log has forgotten included.
    pub logged: u64,
    revision: u64,
}

pub struct Entry {
    pub number: u64,
    pub time: String,
    pub label: &'static str,
    pub tone: Tone,
    pub text: String,
    pub hint: Option<String>,
}

impl Feed {
    pub fn new(vantages: &[Vantage], names: &Arc<Names>) -> Self {
        Self { vantages: vantages.to_vec(), names: names.clone(), ..Self::default() }
    }

    pub fn figures(&self, order: Order) -> Option<Figures<'_>> {
        let snapshot = self.snapshot.as_deref()?;
        Some(Figures { snapshot, naming: Naming::new(&self.names), are_totals: self.has_ended, order })
    }

    pub fn add_interval(&mut self, snapshot: &Snapshot) {
        let bytes = if Figures::rates(snapshot, Naming::new(&self.names)).is_from_ports() {
            (port_rate(snapshot).unwrap_or(0.0) * snapshot.elapsed as f64 / 1e9) as u64
        } else {
            snapshot.overall.counters[Counter::BYTES]
        };
        self.history.add(Point {
            elapsed: snapshot.elapsed,
            bytes,
            is_troubled: snapshot.overall.troubles() != 0,
        });
        let mut snapshot = snapshot.clone();
        self.history.restore_verdicts(&mut snapshot.findings);
        self.show(snapshot);
    }

    pub fn finish(&mut self, summary: &Snapshot) {
        self.show(summary.clone());
        self.has_ended = true;
    }

    fn show(&mut self, snapshot: Snapshot) {
        if let Cow::Owned(names) = self.names.with_machines(&snapshot.machines) {
            self.names = Arc::new(names);
        }
        self.snapshot = Some(Arc::new(snapshot));
    }

    pub fn add_line(&mut self, line: Line) {
        match line {
            Line::Event(event) => self.add_event(&event),
            Line::Sum { at, label, text } => {
                let time = time_of_day(at.timestamp());
                self.add(Entry { number: self.logged, time, label, tone: Tone::Faint, text, hint: None });
            }
        }
    }

    fn add_event(&mut self, event: &Event) {
        let tone = match &event.kind {
            EventKind::Finding(finding) => Tone::of(finding),
            EventKind::Reject(_)
            | EventKind::Nak(_)
            | EventKind::Terminate(_)
            | EventKind::CompletionError(_)
            | EventKind::QpError(_) => Tone::Warning,
            _ => Tone::Plain,
        };
        let events::Description { label, text, hint } =
            events::describe(&event.kind, Naming::new(&self.names));
        self.add(Entry {
            number: self.logged,
            time: time_of_day(event.at.timestamp()),
            label,
            tone,
            text,
            hint,
        });
    }

    /// Something that ibwatch says of itself.
    pub fn add_notice(&mut self, text: String) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let time = time_of_day(Timestamp(now));
        self.add(Entry { number: self.logged, time, label: "ibwatch", tone: Tone::Note, text, hint: None });
    }

    fn add(&mut self, entry: Entry) {
        if self.log.len() == LOG_LIMIT {
            // Only a finding that was raised has a hint.
            let oldest =
                self.log.range(LOG_LIMIT - KEPT_FINDING_LIMIT..).rposition(|entry| entry.hint.is_none());
            self.log.remove(oldest.map_or(LOG_LIMIT - 1, |place| LOG_LIMIT - KEPT_FINDING_LIMIT + place));
        }
        self.log.push_front(Arc::new(entry));
        self.logged += 1;
    }
}

/// Bytes a second, of all ports in both directions. Some drivers count only packets.
pub fn port_rate(snapshot: &Snapshot) -> Option<f64> {
    let ports = snapshot.host.ports.iter();
    let rates = ports.flat_map(|port| [port.sent_bytes_per_second, port.received_bytes_per_second]);
    rates.flatten().reduce(|sum, rate| sum + rate)
}

/// The lock is held only to change or copy the feed, never to draw it.
#[derive(Clone)]
pub struct SharedFeed(Arc<Mutex<Feed>>);

impl SharedFeed {
    pub fn new(feed: Feed) -> Self {
        Self(Arc::new(Mutex::new(feed)))
    }

    pub fn change(&self, change: impl FnOnce(&mut Feed)) {
        let mut feed = self.lock();
        change(&mut feed);
        feed.revision += 1;
    }

    pub fn copy(&self) -> Feed {
        self.lock().clone()
    }

    pub fn copy_if_newer_than(&self, known: &Feed) -> Option<Feed> {
        let feed = self.lock();
        (feed.revision != known.revision).then(|| feed.clone())
    }

    fn lock(&self) -> MutexGuard<'_, Feed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
