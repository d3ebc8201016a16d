//! The faults that one connection or port shows by itself. The [`detectors`] see them again and again, judged by
//! the [`thresholds`], and each tick carries the reports that have changed.

mod context;
mod detectors;
mod episodes;
mod recoveries;
mod thresholds;

pub use context::Measurements;
use detectors::{Detector, Round, Silences};
use episodes::Episodes;
use ibwatch_common::layout::FlowKey;
use recoveries::Recoveries;

use super::flows::{Connection, FlowId, Flows, PsnReuse, Retries};
use crate::model::{
    End, Event, Limits, Moment, Span,
    finding::{Kind, OpenReports, Report, Subject},
};

const OPEN_LIMIT: usize = 1024;

pub struct Faults {
    silences: Silences,
    recoveries: Recoveries,
    detectors: Vec<Box<dyn Detector>>,
    episodes: Episodes,
    open: OpenReports,
    previous_tick: Option<u64>,
}

impl Faults {
    pub fn new(limits: &Limits) -> Self {
        Self {
            silences: Silences::default(),
            recoveries: Recoveries::default(),
            detectors: detectors::all(limits),
            episodes: Episodes::new(limits),
            open: OpenReports::new(limits, OPEN_LIMIT),
            previous_tick: None,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        self.episodes.observe(event);
        for detection in self.detectors.iter_mut().filter_map(|detector| detector.observe(event)) {
            self.open.add(event.at.instant(), detection);
        }
    }

    pub fn note_retries(&mut self, flows: &Flows, flow: FlowId, retries: Option<Retries>) {
        self.silences.update(flows, flow, retries);
    }

    pub fn note_psn_reuse(&mut self, ends: [End; 2], reuse: &PsnReuse) {
        self.open.add(reuse.at.instant(), detectors::psn_reused(ends, reuse));
    }

    /// An application may give its QP another count than the handshake had.
    pub fn note_rnr_retry(&mut self, key: &FlowKey) {
        self.open.withdraw(&(Kind::RnrRetryExceeded, Subject::Hosts([key.source, key.destination])));
    }

    pub fn note_working(&mut self, key: &FlowKey, opened: Moment, payload: u32) {
        if self.open.holds_any() {
            self.recoveries.note_working([key.source, key.destination], opened, payload);
        }
    }

    pub fn note_end(&mut self, connection: &Connection) {
        self.silences.end(connection);
        if connection.is_closed && self.open.holds_any() {
            self.recoveries.note_closed(connection.ends);
        }
    }

    pub fn note_drep(&mut self, ends: [End; 2], wait: Span) {
        if let Some(detection) = detectors::slow_disconnect(ends, wait) {
            self.open.add(wait.last.instant(), detection);
        }
    }

    /// Returns the reports that have changed since the tick before.
    pub fn tick(&mut self, context: &Measurements<'_>) -> Vec<Report> {
        let now = context.now;
        let previous = self.previous_tick.replace(now.steady);
        self.episodes.update(&context.totals.peers, previous.unwrap_or(now.steady), now.steady);
        self.silences.tick(context, &mut self.open);
        for detector in &mut self.detectors {
            let mut seen =
                detector.tick(&Round { context, previous, episodes: &self.episodes, open: &self.open });
            // In a fixed order, so that the same input always gives the same IDs.
            seen.sort_by_cached_key(|detection| (detection.report.key().1, detection.report.ends.clone()));
            for detection in seen {
                self.open.add(now.instant(), detection);
            }
        }
        let recoveries = std::mem::take(&mut self.recoveries);
        self.open.release(|subject, entry| recoveries.is_over(subject, entry, &self.silences, context));
        self.open.end_lapsed(now.instant());
        self.open.take_changes()
    }

    pub fn open(&self) -> impl Iterator<Item = &Report> {
        self.open.iter()
    }
}
