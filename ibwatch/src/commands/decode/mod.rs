//! `ibwatch decode`: prints each RDMA frame of a capture.

mod tracer;
mod transfers;

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use ibwatch_common::{layout::Record, wire::sflow::Datagram};
pub use tracer::Tracer;
use transfers::Transfers;

use crate::{
    cli::{Decode, DecodeOutput},
    measure::{InputState, Measure, Options},
    model::{Expiry, Input, Limits, Moment, QpFilter, time::SECOND},
    source::capture::{CaptureClock, Census, Next, Other, Reader},
    view::{
        Naming,
        decode::Decoded,
        no_rdma,
        stdout::{Priority, Stdout},
    },
};

/// With `--qp`, a frame waits for its flow to be paired: this long, or until this many wait.
const PAIRING_WAIT: (u64, usize) = (3 * SECOND, 50_000);

struct Decoder<'a> {
    arguments: &'a Decode,
    /// It pairs the flows, for `--qp`.
    measure: Measure,
    /// With `--all`.
    transfers: Option<Transfers>,
    waiting: VecDeque<Decoded>,
    stdout: Stdout,
    printed: u64,
}

impl Decoder<'_> {
    fn take(&mut self, input: Input<'_>) {
        if let (Input::Record(Record::Mad(mad), clock, _), Some(transfers)) = (&input, &mut self.transfers) {
            transfers.datagram(mad, clock.of(&mad.head));
        }
        if !self.arguments.filter.qp.is_empty() {
            self.measure.take(input);
        }
    }

    /// Prints the frames that need wait no longer by `now`, or all.
    fn release(&mut self, now: Option<Moment>) {
        let (names, is_filtered) = (&self.arguments.filter.known_names, !self.arguments.filter.qp.is_empty());
        while let Some(oldest) = self.waiting.front()
            && now.is_none_or(|now| {
                !is_filtered || now.age_of(oldest.at) > PAIRING_WAIT.0 || self.waiting.len() > PAIRING_WAIT.1
            })
            && let Some(frame) = self.waiting.pop_front()
        {
            if self.measure.selects(&frame.key) {
                self.printed += 1;
                self.stdout.entry(Priority::Notable, |out| match self.arguments.output {
                    DecodeOutput::Text => frame.write_text(out, names),
                    DecodeOutput::Json => frame.write_json(out, names),
                });
            }
        }
        for ended in self.transfers.iter_mut().flat_map(Transfers::ended) {
            if QpFilter::selects(&self.arguments.filter.qp, &[ended.transfer.from, ended.transfer.to]) {
                self.stdout.entry(Priority::Notable, |out| match self.arguments.output {
                    DecodeOutput::Text => ended.write_text(out, names),
                    DecodeOutput::Json => ended.write_json(out, names),
                });
            }
        }
    }
}

pub fn run(arguments: &Decode) -> Result<()> {
    let (mut reader, settings) = (Reader::as_written(&arguments.file)?, super::settings(&arguments.filter));
    reader.hide_progress();
    let (mut tracer, mut clock) = (Tracer::new(settings, arguments.all), CaptureClock::new());
    let naming = Naming::new(&arguments.filter.known_names);
    let mut decoder = Decoder {
        arguments,
        measure: Measure::new(
            &Limits::default(),
            Options { qps: arguments.filter.qp.clone(), ..Options::default() },
        ),
        transfers: arguments.all.then(Transfers::new),
        waiting: VecDeque::new(),
        stdout: Stdout::new(false),
        printed: 0,
    };
    let (mut now, mut next_tick, mut census) = (Moment::default(), 0, Census::new());

    let outcome = loop {
        let batch = match reader.next(Duration::from_secs(1)) {
            Ok(Next::Batch(batch)) => batch,
            Ok(Next::NothingYet(_)) => continue,
            other => break other.map(drop),
        };
        for (captured, bytes) in batch.frames() {
            let time = clock.place(captured.stamp);
            now = clock.current().at(time);
            let frame = tracer
                .frame(bytes, captured.arrival, time, clock.current(), &mut |input| decoder.take(input));
            census.has_found_rdma |= frame.is_some();
            if frame.is_none() {
                let other = Other::of(bytes, captured.arrival, &mut tracer.replay);
                census.add(other.as_ref());
                if let Some(datagram) = other.and_then(|other| Datagram::parse(other.sflow?.bytes)) {
                    decoder.waiting.extend(tracer.samples(&datagram, time, clock.current(), naming));
                }
            }
            decoder.waiting.extend(frame);
            decoder.release(Some(now));
            if time >= next_tick {
                tracer.replay.collect(&mut |input| decoder.take(input));
                tracer.replay.expire(time, Expiry::BY_IDLENESS);
                decoder.measure.tick(now, InputState::Flowing);
                if let Some(transfers) = &mut decoder.transfers {
                    transfers.advance(now);
                }
                next_tick = time + SECOND / 2;
            }
        }
        decoder.stdout.flush()?;
    };

    decoder.measure.tick(now, InputState::Ended);
    if let Some(transfers) = &mut decoder.transfers {
        transfers.finish(now);
    }
    decoder.release(None);
    decoder.stdout.close()?;
    if decoder.printed == 0 && outcome.is_ok() {
        let (totals, is_filtered) = (tracer.replay.totals(), !arguments.filter.is_empty());
        log::warn!("{}", no_rdma(&totals, census.commonest(), &reader.name, is_filtered));
    }
    outcome
}
