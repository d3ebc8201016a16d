//! Captures: files, and streams from a sniffer.

mod clock;
mod container;
mod link;
mod reader;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use clock::CaptureClock;
use ibwatch_common::layout::Settings;
pub use reader::{Batch, Next, Reader};

use super::{Merge, Source, replay::Replay};
use crate::model::{Moment, Sink, SourceStats, Vantage, VantageKind};

/// How long a poll waits for a stream.
const STREAM_WAIT: Duration = Duration::from_millis(50);

struct CaptureSource {
    reader: Reader,
    batch: Batch,
    /// How many of the batch's frames have been replayed.
    done: usize,
    /// The next frame's steady time, if it has been worked out but is not due yet.
    due: Option<u64>,
    clock: CaptureClock,
    now: u64,
    replay: Replay,
}

pub fn open(path: &Path, settings: Settings) -> Result<Merge> {
    let (reader, clock) = (Reader::open(path)?, CaptureClock::new());
    let vantage = Vantage::new(VantageKind::Capture, reader.name.clone());
    let source = CaptureSource {
        reader,
        batch: Batch::default(),
        done: 0,
        due: None,
        now: clock.now(),
        clock,
        replay: Replay::new(settings),
    };
    Ok(Merge::new(vec![Box::new(source)], vec![vantage]))
}

impl Source for CaptureSource {
    fn poll_period(&self) -> Option<Duration> {
        None
    }

    fn is_stream(&self) -> bool {
        self.reader.is_stream
    }

    fn now(&self) -> Moment {
        self.clock.current().at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        if self.done == self.batch.len() {
            let started = Instant::now();
            match self.reader.next(STREAM_WAIT)? {
                Next::Batch(batch) => (self.batch, self.done) = (batch, 0),
                Next::End => return Ok(None),
                // Time passes for a sniffer that has nothing to show, but not for a slow disk.
                Next::NothingYet if self.reader.is_stream => self.now = self.clock.wait(started.elapsed()),
                Next::NothingYet => {}
            }
        }
        let next = self.batch.frame(self.done);
        Ok(Some(
            next.map_or(self.now, |(stamp, ..)| *self.due.get_or_insert_with(|| self.clock.place(stamp))),
        ))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        while let Some((stamp, arrival, bytes)) = self.batch.frame(self.done) {
            let time = self.due.take().unwrap_or_else(|| self.clock.place(stamp));
            if time >= until {
                (self.due, self.now) = (Some(time), self.now.max(until));
                break;
            }
            self.replay.frame(bytes, arrival, time, self.clock.current(), sink);
            (self.done, self.now) = (self.done + 1, self.now.max(time));
        }
    }

    fn collect(&mut self, sink: Sink<'_>) -> SourceStats {
        self.replay.collect(sink);
        SourceStats {
            totals: self.replay.totals(),
            clock_jumps: self.clock.jumps,
            duration: self.clock.elapsed_at(self.now),
            ..SourceStats::default()
        }
    }

    fn expire(&mut self) {
        self.replay.expire(self.now);
    }

    fn stop(&mut self) {
        self.reader.hide_progress();
    }
}
