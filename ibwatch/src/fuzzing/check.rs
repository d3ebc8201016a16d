//! What must hold for any frames at all.

use clap::ValueEnum;
use ibwatch_common::{
    layout::{Record, Settings},
    step::Arrival,
};

use crate::{
    analysis::{Analysis, Options, Outlook},
    commands::decode::Tracer,
    model::{EventType, Expiry, Input, Moment, Snapshot, SourceStats, log::Line, time::SECOND},
    source::{capture::CaptureClock, replay::Replay},
    view::{json, text},
};

/// Nothing panics; the step's shortcut and its long way agree; and all that is printed is plain text.
pub fn check<'a>(frames: impl Iterator<Item = (u64, Arrival, &'a [u8])>) {
    let settings = Settings { keep_headers: 1, ..Settings::default() };
    let (mut replay, mut tracer, mut clock) =
        (Replay::new(settings), Tracer::new(settings, false), CaptureClock::new());
    let (mut short, mut long, mut next_tick) = (Observer::new(), Observer::new(), 0);
    let mut frames = frames.peekable();
    while let Some((stamp, arrival, bytes)) = frames.next() {
        // The fields of every frame would take most of the time.
        tracer.with_fields = frames.peek().is_none();
        let time = clock.place(stamp);
        replay.frame(bytes, arrival, time, clock.current(), &mut |input| short.take(input));
        if let Some(decoded) =
            tracer.frame(bytes, arrival, time, clock.current(), &mut |input| long.take(input))
        {
            decoded.write_text(&mut long.printed).expect("memory takes any text");
        }
        assert_eq!(replay.totals(), tracer.replay.totals());
        assert_eq!(std::mem::take(&mut short.records), std::mem::take(&mut long.records));
        if clock.now() >= next_tick {
            let now = clock.current().at(clock.now());
            short.tick(&mut replay, now, Outlook::Flowing);
            long.tick(&mut tracer.replay, now, Outlook::Flowing);
            next_tick = clock.now() + SECOND;
        }
    }

    let now = clock.current().at(clock.now());
    let (summary, other) = (short.finish(&mut replay, now), long.finish(&mut tracer.replay, now));
    assert_eq!(summary.overall.counters, other.overall.counters);
    assert!(summary.rdma_frames <= summary.source.totals.frames);
    long.assert_plain_text();
}

pub struct Observer {
    pub analysis: Analysis,
    records: Vec<u8>,
    printed: Vec<u8>,
}

impl Observer {
    pub fn new() -> Self {
        let options = Options { events: EventType::value_variants().to_vec(), ..Options::default() };
        Self { analysis: Analysis::new(options), records: Vec::new(), printed: Vec::new() }
    }

    fn take(&mut self, input: Input<'_>) {
        self.records.extend(match input {
            Input::Record(Record::Transport(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Mad(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Mpa(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Fpdu(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Headers(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Pause(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Command(record), _) => bytemuck::bytes_of(record),
            Input::Record(Record::Name(record), _) => bytemuck::bytes_of(record),
            _ => &[],
        });
        self.analysis.take(input);
    }

    fn tick(&mut self, replay: &mut Replay, now: Moment, outlook: Outlook) {
        replay.collect(&mut |input| self.take(input));
        replay.expire(now.steady, Expiry::BY_IDLENESS);
        self.analysis.set_source_stats(SourceStats { totals: replay.totals(), ..SourceStats::default() });
        self.analysis.tick(now, outlook);
    }

    fn finish(&mut self, replay: &mut Replay, now: Moment) -> Snapshot {
        self.tick(replay, now, Outlook::Ended);
        self.print(now)
    }

    pub fn assert_plain_text(&self) {
        let printed = str::from_utf8(&self.printed).expect("the output is UTF-8");
        assert!(
            !printed.contains(|character: char| character.is_control() && character != '\n'),
            "{printed:?}"
        );
    }

    pub fn print(&mut self, now: Moment) -> Snapshot {
        for event in self.analysis.events() {
            self.printed.extend(text::events::describe(&event.kind).text.bytes());
            let line = serde_json::to_string(&json::event_line(event)).expect("an event is JSON");
            serde_json::from_str::<Line>(&line).expect("a line can be read back");
            self.printed.extend(line.bytes());
        }
        let summary = self.analysis.summary(now);
        text::summary::write(&mut self.printed, &summary, &[], text::Detail::Brief)
            .expect("memory takes any text");
        summary
    }
}
