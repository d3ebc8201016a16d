//! All that the screen can show. A copy is cheap, so drawing and freezing both work on one.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use ibwatch_common::layout::Counter;
use ratatui::style::Style;

use super::{
    figures::{Figures, port_rate},
    theme,
};
use crate::{
    model::{Event, EventKind, Snapshot, Timestamp, Vantage},
    view::text::{events, time_of_day},
};

/// How many intervals the chart remembers, and how many events the log.
const HISTORY_LIMIT: usize = 3600;
const LOG_LIMIT: usize = 1000;

#[derive(Clone, Default)]
pub struct Feed {
    pub vantages: Vec<Vantage>,
    /// Of the latest interval; once the input has ended, of the whole run.
    pub snapshot: Option<Arc<Snapshot>>,
    pub has_ended: bool,
    /// The oldest first.
    pub history: VecDeque<Point>,
    /// The newest first.
    pub log: VecDeque<Arc<Entry>>,
    /// How many entries there have been, those that the log has forgotten included.
    pub logged: u64,
    revision: u64,
}

/// An interval, for the chart.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub elapsed: u64,
    pub bytes: u64,
    pub is_troubled: bool,
}

pub struct Entry {
    pub number: u64,
    pub time: String,
    pub label: &'static str,
    pub style: Style,
    pub text: String,
    pub hint: Option<String>,
}

impl Feed {
    pub fn new(vantages: &[Vantage]) -> Self {
        Self { vantages: vantages.to_vec(), ..Self::default() }
    }

    pub fn add_interval(&mut self, snapshot: &Snapshot) {
        if self.history.len() == HISTORY_LIMIT {
            self.history.pop_front();
        }
        let bytes = if (Figures { snapshot, are_totals: false }).is_from_ports() {
            (port_rate(snapshot).unwrap_or(0.0) * snapshot.elapsed as f64 / 1e9) as u64
        } else {
            snapshot.overall.counters[Counter::BYTES]
        };
        self.history.push_back(Point {
            elapsed: snapshot.elapsed,
            bytes,
            is_troubled: snapshot.overall.troubles() != 0,
        });
        self.snapshot = Some(Arc::new(snapshot.clone()));
    }

    pub fn finish(&mut self, summary: &Snapshot) {
        (self.snapshot, self.has_ended) = (Some(Arc::new(summary.clone())), true);
    }

    pub fn add_event(&mut self, event: &Event) {
        let style = match &event.kind {
            EventKind::Finding(finding) => theme::finding(finding),
            EventKind::Reject(_) | EventKind::Nak(_) | EventKind::Terminate(_) => theme::TROUBLE,
            _ => Style::new(),
        };
        let events::Description { label, text, hint } = events::describe(&event.kind);
        self.add(Entry {
            number: self.logged,
            time: time_of_day(event.at.timestamp()),
            label,
            style,
            text,
            hint,
        });
    }

    /// Something that ibwatch says of itself.
    pub fn add_notice(&mut self, text: String) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let time = time_of_day(Timestamp(now));
        self.add(Entry {
            number: self.logged,
            time,
            label: "ibwatch",
            style: theme::ACCENT,
            text,
            hint: None,
        });
    }

    fn add(&mut self, entry: Entry) {
        self.log.truncate(LOG_LIMIT - 1);
        self.log.push_front(Arc::new(entry));
        self.logged += 1;
    }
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
