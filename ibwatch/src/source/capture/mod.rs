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

use super::{Consumer, Progress, Source, replay::Replay};
use crate::analysis::{Analysis, Capture, Moment, Vantage};

/// How long a poll waits for a stream.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct CaptureSource {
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

impl CaptureSource {
    pub fn open(path: &Path, settings: Settings) -> Result<Self> {
        let clock = CaptureClock::new();
        Ok(Self {
            reader: Reader::open(path)?,
            batch: Batch::default(),
            done: 0,
            due: None,
            now: clock.now(),
            clock,
            replay: Replay::new(settings),
        })
    }
}

impl Source for CaptureSource {
    fn vantages(&self) -> Vec<Vantage> {
        vec![Vantage { vantage: "capture", interface: self.reader.name.clone(), ..Vantage::default() }]
    }

    fn is_live(&self) -> bool {
        false
    }

    fn is_stream(&self) -> bool {
        self.reader.is_stream
    }

    fn now(&self) -> Moment {
        self.clock.current().at(self.now)
    }

    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress> {
        if self.done == self.batch.len() {
            let started = Instant::now();
            match self.reader.next(PATIENCE)? {
                Next::Batch(batch) => (self.batch, self.done) = (batch, 0),
                Next::End => return Ok(Progress::Ended),
                // Time passes for a sniffer that has nothing to show, but not for a slow disk.
                Next::NothingYet if self.reader.is_stream => self.now = self.clock.wait(started.elapsed()),
                Next::NothingYet => {}
            }
        }
        while let Some((stamp, arrival, bytes)) = self.batch.frame(self.done) {
            let time = self.due.take().unwrap_or_else(|| self.clock.place(stamp));
            if time >= until {
                (self.due, self.now) = (Some(time), self.now.max(until));
                break;
            }
            self.replay.frame(bytes, arrival, time, self.clock.current(), consumer);
            (self.done, self.now) = (self.done + 1, self.now.max(time));
        }
        Ok(Progress::Running)
    }

    fn collect(&mut self, analysis: &mut Analysis) -> Capture {
        let now = self.now();
        self.replay.collect(analysis, now);
        Capture {
            totals: self.replay.totals(),
            clock_jumps: self.clock.jumps,
            duration: self.clock.elapsed_at(self.now),
            ..Capture::default()
        }
    }

    fn stop(&mut self, _: &mut dyn Consumer) -> u64 {
        self.reader.hide_progress();
        self.replay.totals().frames
    }
}
