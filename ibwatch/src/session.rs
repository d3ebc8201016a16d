//! The loop that drives the sources, the analysis and the views.

use anyhow::Result;

use crate::{
    analysis::{Analysis, TICK},
    model::{EventKind, EventType, Input, Moment, Scope, Snapshot, SourceStats, finding::Kind},
    services::Controls,
    source::{Merge, Progress},
    view::{View, metrics::Metrics, recorder::Recorder},
};

/// In nanoseconds of the sources' time.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub interval: u64,
    pub duration: Option<u64>,
}

pub struct Session {
    pub sources: Merge,
    pub analysis: Analysis,
    pub view: Box<dyn View>,
    /// The types of event that go to the view.
    pub printed: Vec<EventType>,
    /// The findings that no output gets. The analysis knows nothing of this.
    pub muted: Vec<Kind>,
    pub metrics: Option<Metrics>,
    pub recorder: Option<Recorder>,
    pub controls: Controls,
}

/// Why the counters are collected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// A view or a scrape wants fresh figures.
    Display,
    Tick,
    End,
}

/// Falls due once in each period. A reader that was stopped for a while does not make up those that it missed.
struct Timer {
    due: u64,
    period: u64,
}

impl Timer {
    fn has_expired(&mut self, now: Moment) -> bool {
        let late = now.steady.checked_sub(self.due);
        self.due += late.map_or(0, |late| self.period * (1 + late / self.period));
        late.is_some()
    }
}

fn sink<'a>(analysis: &'a mut Analysis, recorder: &'a mut Option<Recorder>) -> impl FnMut(Input<'_>) + 'a {
    move |input| {
        if let (Some(recorder), Input::Record(record, at)) = (recorder.as_mut(), &input) {
            recorder.record(*record, *at);
        }
        analysis.take(input);
    }
}

impl Session {
    /// Runs until the input ends, the time is up or a signal comes, and closes with the summary.
    pub fn run(mut self, schedule: Schedule) -> Result<Snapshot> {
        let (start, is_live, scope) =
            (self.sources.now().steady, self.sources.is_live(), self.view.interval_scope());
        let end = schedule.duration.map_or(u64::MAX, |duration| start.saturating_add(duration));
        let mut tick = Timer { due: start + TICK, period: TICK };
        let mut interval =
            Timer { due: scope.map_or(u64::MAX, |_| start + schedule.interval), period: schedule.interval };
        let mut interval_start = start;

        let failure = loop {
            let until = interval.due.min(tick.due).min(end);
            let progress = self.sources.poll(until, &mut sink(&mut self.analysis, &mut self.recorder));
            let now = self.sources.now();
            match progress {
                Err(error) => break Some(error),
                Ok(Progress::Ended) => break None,
                Ok(Progress::Running) if now.steady >= end || self.controls.stop.is_requested() => {
                    break None;
                }
                Ok(Progress::Running) => {}
            }

            let closing = scope.filter(|_| interval.has_expired(now));
            if tick.has_expired(now) {
                self.collect(now, Occasion::Tick);
            } else if closing.is_some() || self.controls.is_scrape_waiting() {
                self.collect(now, Occasion::Display);
            }
            self.pass_on_events();
            if let Some(scope) = closing {
                let snapshot = self.close_interval(scope, now, &mut interval_start);
                self.view.interval(&snapshot);
            }
            self.view.flush()?;
        };

        self.sources.stop(&mut sink(&mut self.analysis, &mut self.recorder));
        let now = self.sources.now();
        self.view.stop_dropping();
        // An input that is unreadable from its start has nothing to sum up.
        if self.collect(now, Occasion::End).totals.frames == 0
            && !is_live
            && let Some(error) = failure
        {
            return Err(error);
        }
        if let Some(last) = scope.map(|scope| self.close_interval(scope, now, &mut interval_start))
            && !last.overall.is_empty()
            && last.elapsed != 0
        {
            self.view.interval(&last);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.finish();
        }
        let summary = without(&self.muted, self.analysis.summary(now));
        self.view.summary(&summary)?;
        failure.map_or(Ok(summary), Err)
    }

    /// Collects the counters, and lets the analysis and the metrics catch up.
    fn collect(&mut self, now: Moment, occasion: Occasion) -> SourceStats {
        let stats = self.sources.collect(&mut sink(&mut self.analysis, &mut self.recorder));
        self.analysis.set_source_stats(SourceStats { unprinted: self.view.dropped(), ..stats });
        let booked = if occasion == Occasion::Display {
            self.analysis.book(now)
        } else {
            self.sources.expire();
            self.recorder.iter_mut().for_each(|recorder| recorder.advance(now));
            self.analysis.tick(now, occasion == Occasion::End)
        };
        self.pass_on_events();
        if let Some(metrics) = &mut self.metrics {
            metrics.add_traffic(&booked);
            self.controls.publish(metrics.exposition(&without(&self.muted, self.analysis.status(now))));
        }
        stats
    }

    fn close_interval(&mut self, scope: Scope, now: Moment, start: &mut u64) -> Snapshot {
        let elapsed = now.steady - std::mem::replace(start, now.steady);
        without(&self.muted, self.analysis.close_interval(scope, now, elapsed))
    }

    fn pass_on_events(&mut self) {
        for event in self.analysis.events() {
            if matches!(&event.kind, EventKind::Finding(finding) if self.muted.contains(&finding.kind())) {
                continue;
            }
            if let Some(metrics) = &mut self.metrics {
                metrics.event(&event);
            }
            if let Some(recorder) = &mut self.recorder {
                recorder.event(&event);
            }
            if self.printed.contains(&event.kind.event_type()) {
                self.view.event(event);
            }
        }
    }
}

fn without(muted: &[Kind], mut snapshot: Snapshot) -> Snapshot {
    snapshot.findings.retain(|finding| !muted.contains(&finding.kind()));
    snapshot
}
