//! Captures: files, and streams from a sniffer.

pub mod archive;
mod batch;
mod census;
mod clock;
mod compression;
mod container;
mod file;
mod file_start;
mod frames;
mod link;
mod other;
mod points;
mod reader;

use std::{ops::Range, path::PathBuf, time::Duration};

use anyhow::Result;
pub use batch::Batch;
pub use census::Census;
pub use clock::CaptureClock;
pub use compression::decompressed;
use file_start::FileStart;
#[cfg(any(test, feature = "fuzzing"))]
pub use frames::batch_of;
use ibwatch_common::{
    layout::{Prefix, Settings},
    parser::Verdict,
};
pub use other::Other;
pub use reader::{Next, Reader};

use super::{Merge, Source, replay::Replay, sflow::Collector};
use crate::model::{
    Expiry, Extent, Fingerprint, Input, Moment, Sink, SourceStats, Vantage, VantageKind, sflow::SflowStats,
};

/// How long a poll waits for a stream.
const STREAM_WAIT: Duration = Duration::from_millis(50);

/// Where the frames come from.
trait Batches {
    fn next_batch(&mut self) -> Result<Next>;

    fn recycle(&mut self, _: Batch) {}

    fn stop(&self) {}
}

impl Batches for Reader {
    fn next_batch(&mut self) -> Result<Next> {
        self.next(STREAM_WAIT)
    }

    fn recycle(&mut self, batch: Batch) {
        if let Some(frames) = self.own_frames() {
            frames.recycle(batch);
        }
    }

    fn stop(&self) {
        self.hide_progress();
    }
}

struct CaptureSource<B> {
    batches: B,
    is_stream: bool,
    is_stopped: bool,
    batch: Batch,
    /// How many of the batch's frames have been replayed.
    done: usize,
    /// The next frame's steady time, if it has been worked out but is not due yet.
    due: Option<u64>,
    clock: CaptureClock,
    now: u64,
    last_frame: u64,
    silence: u64,
    replay: Replay,
    census: Census,
    sflow: Collector,
    extent: Extent,
    /// Only for a file.
    start: Option<FileStart>,
}

pub fn open(paths: &[PathBuf], outputs: &[&PathBuf], agents: &[Prefix], settings: Settings) -> Result<Merge> {
    let reader = Reader::merging(paths, outputs)?;
    let (vantage, is_stream) = (Vantage::new(VantageKind::Capture, reader.name.clone()), reader.is_stream);
    let source =
        CaptureSource { extent: reader.extent, ..CaptureSource::new(reader, is_stream, agents, settings) };
    Ok(Merge::new(vec![Box::new(source)], vec![vantage]))
}

/// A stream that delivers its frames, and is silent, as the script says.
#[cfg(test)]
pub fn scripted(script: Vec<Next>) -> Merge {
    struct Script(std::vec::IntoIter<Next>);

    impl Batches for Script {
        fn next_batch(&mut self) -> Result<Next> {
            Ok(self.0.next().unwrap_or(Next::End))
        }
    }

    let source = CaptureSource::new(Script(script.into_iter()), true, &[], Settings::default());
    Merge::new(vec![Box::new(source)], Vec::new())
}

impl<B> CaptureSource<B> {
    fn new(batches: B, is_stream: bool, agents: &[Prefix], settings: Settings) -> Self {
        let clock = CaptureClock::new();
        Self {
            batches,
            is_stream,
            is_stopped: false,
            batch: Batch::default(),
            done: 0,
            due: None,
            now: clock.now(),
            last_frame: clock.now(),
            silence: 0,
            clock,
            replay: Replay::new(settings),
            census: Census::new(),
            sflow: Collector::new(agents),
            extent: Extent::default(),
            start: (!is_stream).then(FileStart::default),
        }
    }
}

impl<B: Batches> Source for CaptureSource<B> {
    fn poll_period(&self) -> Option<Duration> {
        None
    }

    fn is_stream(&self) -> bool {
        self.is_stream
    }

    fn now(&self) -> Moment {
        self.clock.current().at(self.now)
    }

    fn silence(&self) -> u64 {
        self.silence
    }

    fn pause(&self) -> Option<Range<u64>> {
        self.due.map(|next_frame| self.last_frame..next_frame)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        if self.done == self.batch.len() {
            self.batches.recycle(std::mem::take(&mut self.batch));
            self.done = 0;
            let next = match &mut self.start {
                Some(start) => start.next(|| self.batches.next_batch()),
                None => self.batches.next_batch(),
            };
            match next? {
                Next::Batch(batch) => {
                    self.extent.read_bytes = batch.offset;
                    self.extent.unread_files += batch.unread_files;
                    self.extent.cut_files += batch.cut_files;
                    self.extent.late_copies += batch.late_copies;
                    (self.batch, self.silence) = (batch, 0);
                }
                Next::End => return Ok(None),
                Next::NothingYet(waited) if self.is_stream => self.silence += waited.as_nanos() as u64,
                // A slow disk is no quiet link.
                Next::NothingYet(_) => {}
            }
        }
        let next = self.batch.frame(self.done);
        Ok(Some(
            next.map_or(self.now, |(frame, _)| {
                *self.due.get_or_insert_with(|| self.clock.place(frame.stamp))
            }),
        ))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        self.batch.news.drain(..).for_each(|news| sink(Input::Points(Box::new(news))));
        while let Some((frame, bytes)) = self.batch.frame(self.done) {
            let time = self.due.take().unwrap_or_else(|| self.clock.place(frame.stamp));
            if time >= until {
                (self.due, self.now) = (Some(time), self.now.max(until));
                break;
            }
            let later =
                |skipped| self.batch.frame(self.done + skipped).map(|(frame, bytes)| (bytes, frame.arrival));
            self.replay.look_ahead(time, later, sink);
            let clock = if frame.is_timed { self.clock.current() } else { self.clock.without_time() };
            self.replay.suspect_copies(frame.may_be_copy);
            if self.replay.frame(bytes, frame.arrival, time, clock, sink) == Verdict::Other {
                let other = Other::of(bytes, frame.arrival, &mut self.replay);
                self.census.add(other.as_ref());
                if let Some(received) = other.and_then(|other| other.sflow) {
                    self.sflow.datagram(received, clock.at(time), &mut self.replay, sink);
                }
            } else {
                self.census.has_found_rdma = true;
            }
            (self.done, self.now) = (self.done + 1, self.now.max(time));
            self.last_frame = self.now;
        }
    }

    fn collect(&mut self, sink: Sink<'_>) -> SourceStats {
        self.replay.collect(sink);
        if self.is_stopped {
            // The last tick and the summary can use that memory.
            self.replay.forget_flows();
        }
        SourceStats {
            totals: self.replay.totals(),
            clock_jumps: self.clock.jumps,
            untimed_frames: self.clock.untimed_frames,
            commonest: self.census.commonest(),
            bulk_tcp: self.census.bulk_tcp(),
            sflow: Some(self.sflow.stats()).filter(|stats| *stats != SflowStats::default()),
            duration: CaptureClock::elapsed_at(self.now),
            extent: self.extent,
            ..SourceStats::default()
        }
    }

    fn expire(&mut self, expiry: Expiry<'_>) {
        self.replay.expire(self.now, expiry);
        self.sflow.expire(self.now);
    }

    fn take_fingerprint(&mut self) -> Option<Fingerprint> {
        self.start.as_mut()?.fingerprint.take()
    }

    fn stop(&mut self) {
        self.is_stopped = true;
        self.batches.stop();
    }
}
