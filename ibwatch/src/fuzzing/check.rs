//! What must hold for any frames at all.

use clap::ValueEnum;
use ibwatch_common::{
    layout::{Record, Settings},
    step::Arrival,
};

use crate::{
    analysis::{Analysis, Capture, Clock, EventType, Moment, Options, Snapshot, time::SECOND},
    commands::decode::Tracer,
    source::{Consumer, capture::CaptureClock, replay::Replay},
    view::{json::write_line, text},
};

/// Nothing panics; the step's shortcut and its long way agree; and all that is printed is plain text.
pub fn check<'a>(frames: impl Iterator<Item = (u64, Arrival, &'a [u8])>) {
    let settings = Settings { keep_headers: 1, ..Settings::default() };
    let (mut replay, mut tracer, mut clock) =
        (Replay::new(settings), Tracer::new(settings, false), CaptureClock::new());
    let (mut short, mut long, mut next_review) = (Observer::new(), Observer::new(), 0);
    let mut frames = frames.peekable();
    while let Some((stamp, arrival, bytes)) = frames.next() {
        // The fields of every frame would take most of the time.
        tracer.with_fields = frames.peek().is_none();
        let time = clock.place(stamp);
        replay.frame(bytes, arrival, time, clock.current(), &mut short);
        if let Some(decoded) = tracer.frame(bytes, arrival, time, clock.current(), &mut long) {
            decoded.write_text(&mut long.printed).expect("memory takes any text");
        }
        assert_eq!(replay.totals(), tracer.replay.totals());
        assert_eq!(std::mem::take(&mut short.records), std::mem::take(&mut long.records));
        if clock.now() >= next_review {
            let now = clock.current().at(clock.now());
            short.review(&mut replay, now);
            long.review(&mut tracer.replay, now);
            next_review = clock.now() + SECOND;
        }
    }

    let now = clock.current().at(clock.now());
    let (summary, other) = (short.finish(&mut replay, now), long.finish(&mut tracer.replay, now));
    assert_eq!(summary.overall.counters, other.overall.counters);
    assert!(summary.rdma_frames <= summary.capture.totals.frames);
    let printed = String::from_utf8(long.printed).expect("the output is UTF-8");
    assert!(!printed.contains(|character: char| character.is_control() && character != '\n'), "{printed:?}");
}

struct Observer {
    analysis: Analysis,
    records: Vec<u8>,
    printed: Vec<u8>,
}

impl Consumer for Observer {
    fn record(&mut self, record: Record<'_>, clock: Clock) {
        self.records.extend(match record {
            Record::Transport(record) => bytemuck::bytes_of(record),
            Record::Mad(record) => bytemuck::bytes_of(record),
            Record::Mpa(record) => bytemuck::bytes_of(record),
            Record::Fpdu(record) => bytemuck::bytes_of(record),
            Record::Headers(record) => bytemuck::bytes_of(record),
        });
        self.analysis.record(record, clock);
    }
}

impl Observer {
    fn new() -> Self {
        let options = Options { events: EventType::value_variants().to_vec(), ..Options::default() };
        Self { analysis: Analysis::new(options), records: Vec::new(), printed: Vec::new() }
    }

    fn review(&mut self, replay: &mut Replay, now: Moment) {
        replay.collect(&mut self.analysis, now);
        self.analysis.set_capture(Capture { totals: replay.totals(), ..Capture::default() });
        self.analysis.advance(now);
    }

    fn finish(&mut self, replay: &mut Replay, now: Moment) -> Snapshot {
        self.review(replay, now);
        self.analysis.finish(now);
        for event in self.analysis.events() {
            self.printed.extend(text::events::describe(&event.what).1.bytes());
            write_line(&mut self.printed, event.what.event_type(), event.at, &event.what)
                .expect("an event is JSON");
        }
        let summary = self.analysis.summary(now);
        text::summary::write(&mut self.printed, &summary, &[]).expect("memory takes any text");
        summary
    }
}
