//! The loop that drives a source, the analysis and the views.

use anyhow::Result;
use ibwatch_common::layout::Record;

use crate::{
    analysis::{Analysis, Clock, EventType, Moment, Snapshot, time::SECOND},
    services::Controls,
    source::{Consumer, Progress, Source},
    view::{View, metrics::Metrics, recorder::Recorder},
};

/// Timers and findings do not wait for a long interval.
const REVIEW_PERIOD: u64 = SECOND;

/// In nanoseconds of the source's time.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub interval: u64,
    pub duration: Option<u64>,
}

pub struct Session {
    pub source: Box<dyn Source>,
    pub analysis: Analysis,
    pub view: Box<dyn View>,
    /// The types of event that go to the view.
    pub printed: Vec<EventType>,
    pub metrics: Option<Metrics>,
    pub recorder: Option<Recorder>,
    pub controls: Controls,
}

struct Records<'a> {
    analysis: &'a mut Analysis,
    recorder: Option<&'a mut Recorder>,
}

impl Consumer for Records<'_> {
    fn record(&mut self, record: Record<'_>, clock: Clock) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(record, clock.of(record.head()));
        }
        self.analysis.record(record, clock);
    }
}

impl Session {
    /// Runs until the input ends, the time is up or a signal comes, and closes with the summary.
    pub fn run(mut self, schedule: Schedule) -> Result<Snapshot> {
        let start = self.source.now().steady;
        let end = schedule.duration.map_or(u64::MAX, |duration| start.saturating_add(duration));
        let (mut interval_start, mut next_interval, mut next_review) =
            (start, start + schedule.interval, start + REVIEW_PERIOD);

        let failure = loop {
            let mut records = Records { analysis: &mut self.analysis, recorder: self.recorder.as_mut() };
            let progress = self.source.poll(&mut records, next_interval.min(next_review).min(end));
            let now = self.source.now();
            match progress {
                Err(error) => break Some(error),
                Ok(Progress::Ended) => break None,
                Ok(Progress::Running) if now.steady >= end || self.controls.should_stop() => break None,
                Ok(Progress::Running) => {}
            }

            let is_interval_over = now.steady >= next_interval;
            if is_interval_over || now.steady >= next_review || self.controls.is_scrape_waiting() {
                self.review(now, false);
                next_review = now.steady + REVIEW_PERIOD;
            }
            self.pass_on_events();
            if is_interval_over {
                self.view.interval(&self.analysis.close_interval(now, now.steady - interval_start));
                interval_start = now.steady;
                // A reader that was stopped for a while does not make up the intervals that it missed.
                next_interval += schedule.interval * (1 + (now.steady - next_interval) / schedule.interval);
            }
            self.view.flush()?;
        };

        // An input that is unreadable from its start has nothing to sum up.
        let mut records = Records { analysis: &mut self.analysis, recorder: self.recorder.as_mut() };
        if self.source.stop(&mut records) == 0
            && let Some(error) = failure
        {
            return Err(error);
        }
        let now = self.source.now();
        self.view.stop_dropping();
        self.review(now, true);
        self.pass_on_events();
        let last_interval = self.analysis.close_interval(now, now.steady - interval_start);
        if !last_interval.overall.is_empty() && last_interval.elapsed != 0 {
            self.view.interval(&last_interval);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.finish();
        }
        let summary = self.analysis.summary(now);
        self.view.summary(&summary)?;
        failure.map_or(Ok(summary), Err)
    }

    /// Collects the counters, and lets the analysis and the metrics catch up.
    fn review(&mut self, now: Moment, at_end: bool) {
        let mut capture = self.source.collect(&mut self.analysis);
        capture.unprinted = self.view.dropped();
        self.analysis.set_capture(capture);
        let deltas = if at_end { self.analysis.finish(now) } else { self.analysis.advance(now) };
        if let Some(recorder) = &mut self.recorder {
            recorder.advance(now);
        }
        if self.metrics.is_some() {
            self.pass_on_events();
        }
        if let Some(metrics) = &mut self.metrics {
            self.controls.publish(metrics.update(&deltas, &self.analysis, &capture));
        }
    }

    fn pass_on_events(&mut self) {
        for event in self.analysis.events() {
            if let Some(metrics) = &mut self.metrics {
                metrics.event(&event);
            }
            if let Some(recorder) = &mut self.recorder {
                recorder.event(&event);
            }
            if self.printed.contains(&event.what.event_type()) {
                self.view.event(&event);
            }
        }
    }
}
