//! The loop that drives the sources, the engine and the views.

mod engine;
mod follower;
mod intervals;
mod replay;
#[cfg(test)]
mod tests;
mod timer;

use anyhow::Result;
pub use engine::Engine;
pub use follower::Follower;
use intervals::{Boundary, Intervals};
pub use replay::replay;
use timer::Timer;

use crate::{
    measure::{InputState, Measure, TICK},
    model::{
        EventKind, EventType, Expiry, Fingerprint, Input, Moment, Scope, Snapshot, SourceStats,
        finding::Kind,
        tick::{RunId, Tick},
    },
    services::Controls,
    source::{Merge, Progress},
    view::{View, export::Exports, metrics::Metrics, recorder::Recorder, share::Share},
};

/// In nanoseconds of the sources' time.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub interval: u64,
    pub duration: Option<u64>,
}

pub struct Session {
    pub sources: Merge,
    pub engine: Engine,
    /// For a file, its first frames are added to this.
    pub run: RunId,
    pub view: Box<dyn View>,
    /// The types of event that go to the view.
    pub printed: Vec<EventType>,
    /// The findings that no output gets. The engine knows nothing of this.
    pub muted: Vec<Kind>,
    pub metrics: Option<Metrics>,
    pub share: Option<Share>,
    pub recorder: Option<Recorder>,
    pub exports: Exports,
    pub controls: Controls,
}

/// A stream gets a tick when it has been silent for each of these times, since its next may never come.
const QUIET_TICKS: [u64; 2] = [TICK, 5 * TICK];
/// A log says again what stands this often, since it may lose its start to rotation.
const STANDING_PERIOD: u64 = 30 * TICK;

fn sink<'a>(measure: &'a mut Measure, recorder: &'a mut Option<Recorder>) -> impl FnMut(Input<'_>) + 'a {
    move |input| {
        if let (Some(recorder), Input::Record(record, clock, _)) = (recorder.as_mut(), &input) {
            recorder.record(*record, clock.of(record.head()));
        }
        measure.take(input);
    }
}

impl Session {
    /// Runs until the input ends, the time is up or a signal comes, and closes with the summary.
    pub fn run(mut self, schedule: Schedule) -> Result<Snapshot> {
        let (start, is_live, scope) =
            (self.sources.now().steady, self.sources.is_live(), self.view.interval_scope());
        let end = schedule.duration.map_or(u64::MAX, |duration| start.saturating_add(duration));
        let mut tick = Timer { due: start + TICK, period: TICK };
        let mut intervals = Intervals::new(start, scope.map(|_| schedule.interval));
        let mut standing = Timer { due: start + STANDING_PERIOD, period: STANDING_PERIOD };
        self.exports.start(self.sources.now(), is_live);
        self.identify(self.run);

        // A file has an end, so it is read on for the files that were asked for when nobody takes the output.
        let outlasts_view =
            !self.sources.is_stream() && (!self.exports.is_empty() || self.recorder.is_some());
        let (mut frames, mut silent_before, mut flushed, mut is_stopped) = (0, 0, Ok(()), false);
        let failure = loop {
            let charted = self.exports.activity().map_or(u64::MAX, |activity| activity.timeline.due());
            let until = intervals.due().min(tick.due).min(charted).min(end);
            let progress = self.sources.poll(until, &mut sink(&mut self.engine.measure, &mut self.recorder));
            if let Some(content) = self.sources.take_fingerprint() {
                self.identify(Fingerprint::of((self.run, content)));
            }
            let (now, silence) = (self.sources.now(), self.sources.silence());
            match progress {
                Err(error) => break Some(error),
                Ok(Progress::Ended) => break None,
                Ok(Progress::Running) if now.steady + silence >= end => break None,
                Ok(Progress::Running)
                    if self.controls.stop.is_requested() || flushed.is_err() && !outlasts_view =>
                {
                    is_stopped = true;
                    break None;
                }
                Ok(Progress::Running) => {}
            }

            self.controls.note_progress();
            let pause = self.sources.pause();
            let boundary = intervals.boundary(now.steady, pause.as_ref(), silence);
            let passed = std::mem::replace(&mut silent_before, silence) + 1..=silence;
            if tick.has_expired(now.steady, pause.as_ref()) {
                self.engine.measure.set_pause(pause);
                frames = self.collect(now, Some(InputState::Flowing)).totals.frames;
                if standing.has_expired(now.steady, None) {
                    self.log_standing(now);
                }
            } else if QUIET_TICKS.iter().any(|time| passed.contains(time)) {
                frames = self.collect(now, Some(InputState::Quiet(silence))).totals.frames;
            } else if boundary.is_some() || now.steady >= charted || self.controls.is_scrape_waiting() {
                frames = self.collect(now, None).totals.frames;
            }
            self.pass_on_events();
            self.view.advance(now.after(silence));
            let closed = boundary.and_then(|boundary| intervals.close(boundary, now, frames));
            if let Some(snapshot) = self.close_interval(scope, closed) {
                self.view.interval(&snapshot);
            }
            flushed = flushed.and(self.view.flush());
        };

        self.sources.stop(&mut sink(&mut self.engine.measure, &mut self.recorder));
        let now = self.sources.now();
        self.view.stop_dropping();
        let frames =
            self.sources.collect(&mut sink(&mut self.engine.measure, &mut self.recorder)).totals.frames;
        // An input that is unreadable from its start has nothing to sum up.
        if frames == 0
            && !is_live
            && let Some(error) = failure
        {
            return Err(error);
        }
        self.collect(now, Some(InputState::Ended));
        self.log_standing(now);
        let last = self.close_interval(scope, intervals.close(Boundary::Due, now, frames));
        if let Some(last) = last.filter(|last| !last.overall.is_empty() && last.elapsed != 0) {
            self.view.interval(&last);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.finish();
        }
        let vantages = std::mem::take(&mut self.sources.vantages);
        drop(self.sources);
        let mut summary = without(&self.muted, self.engine.finish(now));
        // A live watch has no other end.
        summary.source.extent.is_interrupted = is_stopped && !is_live;
        summary.source.extent.unread_files += u64::from(failure.is_some() && !is_live);
        let exported = self.exports.write(&summary, &vantages);
        let printed = self.view.summary(&summary);
        exported?;
        failure.map_or(Ok(()), Err)?;
        flushed.and(printed)?;
        Ok(summary)
    }

    fn identify(&mut self, run: RunId) {
        self.engine.measure.run.id = run;
        self.view.identify(run);
    }

    /// Collects the counters, and lets the engine and the metrics catch up: with a tick, or only for display.
    fn collect(&mut self, now: Moment, tick: Option<InputState>) -> SourceStats {
        let stats = self.sources.collect(&mut sink(&mut self.engine.measure, &mut self.recorder));
        self.engine.measure.set_source_stats(SourceStats { unprinted: self.view.dropped(), ..stats });
        let booked = if let Some(input_state) = tick {
            self.recorder.iter_mut().for_each(|recorder| recorder.advance(now));
            let (tick, booked) = self.engine.measure.tick(now, input_state);
            let (reports, tick) = (tick.reports.clone(), published(&self.muted, tick));
            // A stream has no time before its first frame.
            if stats.totals.frames != 0 || self.sources.is_live() || tick.is_last {
                self.view.tick(&tick);
                self.share.iter_mut().for_each(|share| share.add(&tick));
            }
            self.engine.diagnose(Tick { reports, ..tick }, now);
            let is_followed = &|key: &_| self.engine.measure.follows(key);
            self.sources.expire(Expiry { idle: self.engine.measure.idle_limit(), is_followed });
            booked
        } else {
            self.engine.measure.book(now)
        };
        self.pass_on_events();
        if let Some(activity) = self.exports.activity() {
            activity.add_traffic(now.steady, &booked);
            if tick.is_some() {
                activity.add_traffic(now.steady, &self.engine.measure.switch_totals().estimates);
            }
        }
        if let Some(metrics) = &mut self.metrics {
            let present = without(&self.muted, self.engine.status(now));
            metrics.advance(now.steady, &booked, &present.findings);
            metrics.add_traffic(&booked);
            if tick.is_some() {
                metrics.add_switches(self.engine.measure.switch_totals());
            }
            if let Some(share) = self.share.as_mut().filter(|_| tick.is_some()) {
                self.controls.share(
                    share.summary(published(&self.muted, self.engine.measure.standing(now)), &present),
                );
            }
            self.controls.publish(metrics.exposition(&present, self.controls.is_followed()));
        }
        stats
    }

    fn log_standing(&mut self, now: Moment) {
        let standing = published(&self.muted, self.engine.measure.standing(now));
        if standing.has_states() {
            self.view.tick(&standing);
        }
    }

    fn close_interval(&mut self, scope: Option<Scope>, closed: Option<(Moment, u64)>) -> Option<Snapshot> {
        let (scope, (end, elapsed)) = scope.zip(closed)?;
        Some(without(&self.muted, self.engine.close_interval(scope, end, elapsed)))
    }

    fn pass_on_events(&mut self) {
        self.exports.add_operations(self.engine.measure.operations());
        for event in self.engine.measure.events() {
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

fn published(muted: &[Kind], mut tick: Tick) -> Tick {
    tick.reports.retain(|report| !report.is_repeat && !muted.contains(&report.evidence.kind()));
    tick
}
