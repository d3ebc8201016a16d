//! What must hold for any frames at all.

use ibwatch_common::{
    layout::{Counter, Counters, Record, Settings, Tally},
    parser::Arrival,
    wire::Frame,
};

use super::observer::Observer;
use crate::{
    commands::decode::Tracer,
    measure::InputState,
    model::{Expiry, Input, Moment, SourceStats, names::Names, time::SECOND},
    source::{capture::CaptureClock, replay::Replay},
};

/// Its time stamp, how it arrived, and its bytes.
pub type Captured<'a> = (u64, Arrival, &'a [u8]);

/// Nothing panics; the parser's shortcut, with or without a look ahead, and its long way agree; and all that is printed is plain text.
pub fn check(frames: &[Captured<'_>], mut observer: Observer) {
    // A recording needs every frame's headers, so it has no runs.
    let settings = Settings { keep_headers: frames.len().is_multiple_of(2).into(), ..Settings::default() };
    let (mut short, mut long) = (Way::new(settings), Way::new(settings));
    let (mut clock, mut next_tick) = (CaptureClock::new(), None);
    let mut tracer = observer.prints.then(|| Tracer::new(settings, false));
    for (index, &(stamp, arrival, bytes)) in frames.iter().enumerate() {
        let (time, clock_now) = (clock.place(stamp), clock.current());
        if frames.len() % 4 >= 2 {
            short.replay.fetch_for(|later| (later == 0).then_some((bytes, arrival)), time, &mut |input| {
                observer.engine.measure.take(input);
            });
        }
        short.replay.frame(bytes, arrival, time, clock_now, &mut |input| {
            short.output.note(&input);
            observer.engine.measure.take(input);
        });
        long.replay.frame(Walked(bytes), arrival, time, clock_now, &mut |input| long.output.note(&input));
        if let Some(tracer) = &mut tracer {
            // The fields of every frame would take most of the time.
            tracer.with_fields = index + 1 == frames.len();
            if let Some(decoded) = tracer.frame(bytes, arrival, time, clock_now, &mut |_| {}) {
                decoded.write_text(&mut observer.printed, &Names::default()).expect("memory takes any text");
            }
        }
        if clock.now() >= *next_tick.get_or_insert(clock.now() + SECOND) {
            tick([&mut short, &mut long], &mut observer, clock_now.at(clock.now()), InputState::Flowing);
            next_tick = None;
        }
    }

    let now = clock.current().at(clock.now());
    tick([&mut short, &mut long], &mut observer, now, InputState::Ended);
    assert!(short.output.counters[Counter::PACKETS] <= short.replay.totals().frames);
    observer.finish(now);
}

fn tick([short, long]: [&mut Way; 2], observer: &mut Observer, now: Moment, input_state: InputState) {
    short.replay.collect(&mut |input| {
        short.output.note(&input);
        observer.engine.measure.take(input);
    });
    long.replay.collect(&mut |input| long.output.note(&input));
    let totals = short.replay.totals();
    assert_eq!((totals, &short.output), (long.replay.totals(), &long.output));
    for way in [short, long] {
        way.replay.expire(now.steady, Expiry::BY_IDLENESS);
        way.output.records.clear();
    }
    observer.engine.measure.set_source_stats(SourceStats { totals, ..SourceStats::default() });
    observer.engine.tick(now, input_state);
}

/// A frame that offers no window, and so takes no shortcut.
#[derive(Clone, Copy)]
struct Walked<'a>(&'a [u8]);

impl Frame for Walked<'_> {
    fn captured(self) -> u32 {
        self.0.captured()
    }

    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        Frame::bytes(self.0, at)
    }

    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        self.0.copy(at, wanted, into)
    }
}

struct Way {
    replay: Replay,
    output: Output,
}

impl Way {
    fn new(settings: Settings) -> Self {
        Self { replay: Replay::new(settings), output: Output::default() }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Output {
    /// Since the latest tick.
    records: Vec<u8>,
    counters: Counters,
}

impl Output {
    fn note(&mut self, input: &Input<'_>) {
        match *input {
            Input::Record(record, ..) => self.records.extend_from_slice(bytes_of(record)),
            Input::Counts(key, counters, ..) if Tally::from_key(key).is_none() => {
                self.counters += &counters.unpack();
            }
            _ => {}
        }
    }
}

fn bytes_of(record: Record<'_>) -> &[u8] {
    match record {
        Record::Transport(record) => bytemuck::bytes_of(record),
        Record::Mad(record) => bytemuck::bytes_of(record),
        Record::Mpa(record) => bytemuck::bytes_of(record),
        Record::Fpdu(record) => bytemuck::bytes_of(record),
        Record::Headers(record) => bytemuck::bytes_of(record),
        Record::Pause(record) => bytemuck::bytes_of(record),
        Record::Command(record) => bytemuck::bytes_of(record),
        Record::Name(record) => bytemuck::bytes_of(record),
        Record::TcpAck(record) => bytemuck::bytes_of(record),
    }
}
