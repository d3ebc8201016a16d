//! Sessions in the process, on frames whose delivery is scripted, so that no test waits.

mod following;
mod queues;
mod streams;
mod verdicts;

use std::{cell::RefCell, io, ops::Range, rc::Rc};

use clap::ValueEnum;
use ibwatch_common::layout::Counter;

use super::*;
use crate::{
    measure::Options,
    model::{Event, names::Names, time::SECOND},
    source::capture::{self, Batch, Next},
};

/// When the scripts begin, in nanoseconds since 1970.
const START: u64 = 1_800_000_000 * SECOND;

#[derive(Default)]
struct Shown {
    events: Vec<Event>,
    /// The packets and the length of each.
    intervals: Vec<(u64, u64)>,
    intervals_before_event: usize,
}

struct Recording {
    shown: Rc<RefCell<Shown>>,
    scope: Option<Scope>,
}

impl View for Recording {
    fn event(&mut self, event: Event) {
        let mut shown = self.shown.borrow_mut();
        shown.intervals_before_event = shown.intervals.len();
        shown.events.push(event);
    }

    fn interval_scope(&self) -> Option<Scope> {
        self.scope
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        self.shown
            .borrow_mut()
            .intervals
            .push((snapshot.overall.counters[Counter::PACKETS], snapshot.elapsed));
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn dropped(&self) -> u64 {
        0
    }

    fn stop_dropping(&mut self) {}

    fn summary(&mut self, _: &Snapshot) -> io::Result<()> {
        Ok(())
    }
}

/// These, unless `IBWATCH_SEEDS` gives others.
fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("IBWATCH_SEEDS") else { return usual };
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

fn batch<'a>(frames: impl Iterator<Item = (u64, &'a [u8])>) -> Option<Next> {
    let batch = Batch::of_frames(frames.map(|(time, bytes)| (START + time, bytes)));
    (batch.len() != 0).then_some(Next::Batch(batch))
}

/// Returns what was shown on the way, and the summary.
fn run(script: Vec<Next>, scope: Option<Scope>, duration: Option<u64>) -> (Shown, Snapshot) {
    let (shown, events) = (Rc::default(), EventType::value_variants().to_vec());
    let options = Options { events: events.clone(), has_no_intervals: scope.is_none(), ..Options::default() };
    let session = Session {
        sources: capture::scripted(script),
        engine: Engine::new(Names::default(), options),
        run: RunId::default(),
        view: Box::new(Recording { shown: Rc::clone(&shown), scope }),
        printed: events,
        muted: Vec::new(),
        metrics: None,
        share: None,
        recorder: None,
        exports: Exports::default(),
        controls: Controls::default(),
    };
    let summary = session.run(Schedule { interval: SECOND, duration }).unwrap();
    (shown.take(), summary)
}
