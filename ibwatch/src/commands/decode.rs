//! `ibwatch decode`: follows the step through each frame of a capture.

use std::{cell::RefCell, collections::VecDeque, time::Duration};

use anyhow::Result;
use ibwatch_common::{
    layout::Record,
    step::Verdict,
    wire::{Frame, table::Table},
};

use crate::{
    analysis::{Analysis, Clock, Moment, Options, QpFilter, time::SECOND},
    cli::{Decode, DecodeOutput},
    source::{
        Consumer,
        capture::{CaptureClock, Next, Reader},
        replay::Replay,
    },
    view::{
        decode::{Decoded, Parsed, Transfers},
        stdout::{Priority, Stdout},
    },
};

/// With `--qp`, a frame waits for its flow to be paired: this long, or until this many wait.
const PAIRING_WAIT: (u64, usize) = (3 * SECOND, 50_000);

/// A frame that notes which headers the step reads.
#[derive(Clone, Copy)]
struct Traced<'a> {
    bytes: &'a [u8],
    headers: &'a RefCell<Vec<(&'static Table, u32)>>,
}

impl Frame for Traced<'_> {
    fn captured(self) -> u32 {
        self.bytes.captured()
    }

    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        Frame::bytes(self.bytes, at)
    }

    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        self.bytes.copy(at, wanted, into)
    }

    fn note(self, table: &'static Table, at: u32) {
        self.headers.borrow_mut().push((table, at));
    }
}

struct Decoder<'a> {
    arguments: &'a Decode,
    /// It pairs the flows, for `--qp`.
    analysis: Analysis,
    fpdus: Vec<Vec<u8>>,
    /// With `--all`.
    transfers: Option<Transfers>,
    waiting: VecDeque<Decoded>,
    stdout: Stdout,
    printed: u64,
}

impl Consumer for Decoder<'_> {
    fn record(&mut self, record: Record<'_>, clock: Clock) {
        if let (Record::Mad(mad), Some(transfers)) = (record, &mut self.transfers) {
            transfers.datagram(mad, clock.of(&mad.head));
        }
        if !self.arguments.filter.qp.is_empty() {
            self.analysis.record(record, clock);
        }
    }

    fn fpdu(&mut self, headers: &[u8]) {
        self.fpdus.push(headers.to_vec());
    }
}

impl Decoder<'_> {
    /// Prints the frames that need wait no longer by `now`, or all.
    fn release(&mut self, now: Option<Moment>) {
        let is_filtered = !self.arguments.filter.qp.is_empty();
        while let Some(oldest) = self.waiting.front()
            && now.is_none_or(|now| {
                !is_filtered || now.age_of(oldest.at) > PAIRING_WAIT.0 || self.waiting.len() > PAIRING_WAIT.1
            })
            && let Some(frame) = self.waiting.pop_front()
        {
            if self.analysis.selects(&frame.key) {
                self.printed += 1;
                self.stdout.entry(Priority::Notable, |out| match self.arguments.output {
                    DecodeOutput::Text => frame.write_text(out),
                    DecodeOutput::Json => frame.write_json(out),
                });
            }
        }
        for ended in self.transfers.iter_mut().flat_map(Transfers::ended) {
            if QpFilter::selects(&self.arguments.filter.qp, &[ended.transfer.from, ended.transfer.to]) {
                self.stdout.entry(Priority::Notable, |out| match self.arguments.output {
                    DecodeOutput::Text => ended.write_text(out),
                    DecodeOutput::Json => ended.write_json(out),
                });
            }
        }
    }
}

pub fn run(arguments: &Decode) -> Result<()> {
    let (reader, settings) = (Reader::open(&arguments.file)?, super::settings(&arguments.filter));
    reader.hide_progress();
    let (mut replay, mut clock) = (Replay::new(settings), CaptureClock::new());
    let mut decoder = Decoder {
        arguments,
        analysis: Analysis::new(Options { qps: arguments.filter.qp.clone(), ..Options::default() }),
        fpdus: Vec::new(),
        transfers: arguments.all.then(Transfers::new),
        waiting: VecDeque::new(),
        stdout: Stdout::new(false),
        printed: 0,
    };
    let (headers, mut now, mut next_review) = (RefCell::new(Vec::new()), Moment::default(), 0);

    let outcome = loop {
        let batch = match reader.next(Duration::from_secs(1)) {
            Ok(Next::Batch(batch)) => batch,
            Ok(Next::NothingYet) => continue,
            other => break other.map(drop),
        };
        for (stamp, arrival, bytes) in (0..).map_while(|index| batch.frame(index)) {
            let (time, malformed) = (clock.place(stamp), replay.totals().malformed);
            now = clock.current().at(time);
            let verdict = replay.frame(
                Traced { bytes, headers: &headers },
                arrival,
                time,
                clock.current(),
                &mut decoder,
            );
            let (key, transport, totals) =
                (replay.latest().key(), replay.latest().transport(), replay.totals());
            let is_malformed = totals.malformed != malformed;
            if (verdict != Verdict::Other || is_malformed) && settings.admits(key.source, key.destination) {
                let parsed = Parsed {
                    bytes,
                    key,
                    headers: &headers.borrow(),
                    transport,
                    fpdus: &decoder.fpdus,
                    is_malformed,
                };
                decoder.waiting.push_back(Decoded::new(totals.frames, now, &parsed, arguments.all));
            }
            headers.borrow_mut().clear();
            decoder.fpdus.clear();
            decoder.release(Some(now));
            if time >= next_review {
                replay.collect(&mut decoder.analysis, now);
                decoder.analysis.advance(now);
                if let Some(transfers) = &mut decoder.transfers {
                    transfers.advance(now);
                }
                next_review = time + SECOND / 2;
            }
        }
        decoder.stdout.flush()?;
    };

    decoder.analysis.release_held();
    if let Some(transfers) = &mut decoder.transfers {
        transfers.finish(now);
    }
    decoder.release(None);
    decoder.stdout.close()?;
    if decoder.printed == 0 && outcome.is_ok() {
        crate::diagnostics::explain_no_rdma(&replay.totals(), &reader.name, !arguments.filter.is_empty());
    }
    outcome
}
