//! The two halves of one instance: each tick of `measure` goes straight to `diagnose`.

use std::sync::Arc;

use crate::{
    diagnose::Diagnosis,
    measure::{Measure, Options},
    model::{
        Event, EventKind, Instant, Limits, Moment, Scope, Snapshot, fabric::Explanation, names::Names,
        tick::Tick,
    },
};

pub struct Engine {
    pub measure: Measure,
    pub diagnosis: Diagnosis,
    /// When the run began by the wall clock. Minutes then begin where they do for `explain`.
    began: Option<Instant>,
}

impl Engine {
    pub fn new(names: impl Into<Arc<Names>>, options: Options) -> Self {
        let limits = Limits::default();
        Self {
            measure: Measure::new(&limits, options),
            diagnosis: Diagnosis::new(names.into(), &limits),
            began: None,
        }
    }

    /// Where nothing else wants the tick.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn tick(&mut self, now: Moment, input_state: crate::measure::InputState) {
        let (tick, _) = self.measure.tick(now, input_state);
        self.diagnose(tick, now);
    }

    /// The findings that have changed join the events of `measure`.
    pub fn diagnose(&mut self, tick: Tick, now: Moment) {
        let began = *self.began.get_or_insert(Instant::from_nanos(tick.time.0) - tick.place.steady_ns);
        let (time, is_last) = (Moment::new(began + tick.place.steady_ns, tick.time), tick.is_last);
        self.diagnosis.take(tick);
        for finding in self.diagnosis.judge(time, is_last) {
            self.measure.give_out(Event { at: now, kind: EventKind::Finding(finding.into()) });
        }
        self.diagnosis.forget_traffic();
    }

    pub fn close_interval(&mut self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let figures = self.measure.close_interval(scope, now, elapsed);
        if scope == Scope::Changes { figures } else { explained(figures, self.diagnosis.explanation(scope)) }
    }

    pub fn status(&self, now: Moment) -> Snapshot {
        let (findings, jobs) = (self.diagnosis.findings(Scope::Status), self.diagnosis.jobs());
        Snapshot { findings, jobs, ..self.measure.status(now) }
    }

    /// The summary, made in the memory that the rest gives up.
    pub fn finish(self, now: Moment) -> Snapshot {
        let Self { mut measure, diagnosis, .. } = self;
        let explanation = diagnosis.explanation(Scope::Run);
        drop(diagnosis);
        let figures = measure.summary(now);
        // The process is about to end, and a large fabric takes long to free piece by piece.
        std::mem::forget(measure);
        explained(figures, explanation)
    }

    /// The same where the process is to go on.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn summary(&mut self, now: Moment) -> Snapshot {
        explained(self.measure.summary(now), self.diagnosis.explanation(Scope::Run))
    }
}

fn explained(figures: Snapshot, explanation: Explanation) -> Snapshot {
    let Explanation { findings, hosts, machines, jobs, waiting, .. } = explanation;
    Snapshot { findings, hosts, machines, jobs, waiting, ..figures }
}
