//! Reads, decompresses and parses captures on a thread of its own, so that a silent pipe holds up
//! neither the reports nor a signal. A plain file is left to the caller's thread, since handing its frames from one
//! core's cache to another's costs more than reading them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, RecvTimeoutError, sync_channel},
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    batch::Batch,
    file::{self, CaptureFile},
    frames::Frames,
    points::Plan,
};
use crate::model::Extent;

/// How many batches the reader may be ahead.
const QUEUE_LIMIT: usize = 4;
/// Less is read before a progress bar would be noticed.
const LARGE_INPUT: u64 = 64 << 20;

pub enum Next {
    Batch(Batch),
    /// After waiting this long.
    NothingYet(Duration),
    End,
}

enum Delivery {
    Batch(Batch),
    /// The whole capture, still to be read.
    Unread(Box<LoneCapture>),
}

/// Returns false once nobody listens.
type Emit<'a> = &'a mut dyn FnMut(Delivery) -> bool;

pub struct Reader {
    /// Fit to be printed.
    pub name: String,
    /// A pipe or the like, which may be live.
    pub is_stream: bool,
    /// Before anything is read.
    pub extent: Extent,
    deliveries: Receiver<Result<Delivery, String>>,
    unread: Option<Box<LoneCapture>>,
    /// How much of that had been read at the latest batch.
    position: u64,
    progress: ProgressBar,
}

impl Reader {
    /// Every frame of one capture, as it was written.
    pub fn as_written(path: &Path) -> Result<Self> {
        let file = CaptureFile::open(path, 0).map_err(Error::msg)?;
        Self::start(vec![file], |files, progress, emit| read_through(&files[0], progress, emit))
    }

    /// The captures as one. Among several, one that cannot be read gets a warning.
    pub fn merging(paths: &[PathBuf], outputs: &[&PathBuf]) -> Result<Self> {
        let mut opened = file::open_all(paths, outputs);
        let named = opened.len();
        let files = if named == 1 {
            vec![opened.remove(0).map_err(Error::msg)?]
        } else {
            let mergeable = |file: CaptureFile| match file {
                CaptureFile { is_stream: true, name, .. } => Err(format!(
                    "cannot read {name} beside other captures: it is a pipe, and merging reads each twice; save it to a file"
                )),
                file => Ok(file),
            };
            let usable = opened.into_iter().map(|file| file.and_then(mergeable));
            usable.filter_map(|file| file.inspect_err(|error| log::warn!("{error}")).ok()).collect()
        };
        let unread_files = (named - files.len()) as u64;
        let mut reader =
            Self::start(files, |files, progress, emit| match (Plan::of(files, progress)?, files) {
                (Some(plan), _) => {
                    plan.play(files, progress, &mut |batch| emit(Delivery::Batch(batch)));
                    Ok(())
                }
                (None, [file]) => read_through(file, progress, emit),
                (None, _) => Ok(()),
            })?;
        reader.extent.unread_files = unread_files;
        Ok(reader)
    }

    fn start(
        files: Vec<CaptureFile>,
        read: fn(&[CaptureFile], &ProgressBar, Emit<'_>) -> Result<(), String>,
    ) -> Result<Self> {
        let name = match &files[..] {
            [] => String::new(),
            [only] => only.name.clone(),
            [one, other] => format!("{} and {}", one.name, other.name),
            [first, others @ ..] => format!("{} and {} more files", first.name, others.len()),
        };
        let (size, is_stream) =
            (files.iter().map(|file| file.size).sum(), files.iter().any(|file| file.is_stream));
        // It draws only on a terminal.
        let progress = if size >= LARGE_INPUT { ProgressBar::new(size) } else { ProgressBar::hidden() };
        progress.set_style(ProgressStyle::with_template(
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
        )?);
        let ((sender, deliveries), own_progress, own_name) =
            (sync_channel(QUEUE_LIMIT), progress.clone(), name.clone());
        std::thread::Builder::new().name("reader".into()).spawn(move || {
            crate::privileges::drop_all();
            let mut position = 0;
            let mut emit = |mut delivery| {
                if let Delivery::Batch(batch) = &mut delivery {
                    batch.offset = std::mem::replace(&mut position, own_progress.position());
                }
                sender.send(Ok(delivery)).is_ok()
            };
            let read = || read(&files, &own_progress, &mut emit);
            // A panic must not pass for the end of the capture.
            let broken = |_| {
                Err(format!("cannot read {own_name}: ibwatch has a fault; please report it, with the file"))
            };
            if let Err(error) = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(broken) {
                let _ = sender.send(Err(error));
            }
        })?;
        let extent = Extent { total_bytes: (!is_stream).then_some(size), ..Extent::default() };
        Ok(Self { name, is_stream, extent, deliveries, unread: None, position: 0, progress })
    }

    pub fn next(&mut self, patience: Duration) -> Result<Next> {
        if let Some(capture) = &mut self.unread {
            let Some(batch) = capture.next_batch().map_err(Error::msg)? else { return Ok(Next::End) };
            let offset = std::mem::replace(&mut self.position, self.progress.position());
            return Ok(Next::Batch(Batch { offset, ..batch }));
        }
        let started = Instant::now();
        match self.deliveries.recv_timeout(patience) {
            Ok(delivery) => match delivery.map_err(Error::msg)? {
                Delivery::Batch(batch) => Ok(Next::Batch(batch)),
                Delivery::Unread(capture) => {
                    self.unread = Some(capture);
                    self.next(patience)
                }
            },
            Err(RecvTimeoutError::Timeout) => Ok(Next::NothingYet(started.elapsed())),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::End),
        }
    }

    /// Those that are read on the caller's thread.
    pub(super) fn own_frames(&mut self) -> Option<&mut Frames> {
        self.unread.as_mut()?.frames.as_mut()
    }

    pub fn hide_progress(&self) {
        self.progress.finish_and_clear();
    }
}

/// A capture that is not merged with another.
struct LoneCapture {
    name: String,
    /// None once it has ended.
    frames: Option<Frames>,
}

impl LoneCapture {
    fn next_batch(&mut self) -> Result<Option<Batch>, String> {
        let Some(mut frames) = self.frames.take() else { return Ok(None) };
        let Some(batch) = frames.next_batch().map_err(|cause| unreadable(&self.name, &cause))? else {
            return Ok(frames
                .warn_of_omissions(&self.name)
                .then(|| Batch { cut_files: 1, ..Batch::default() }));
        };
        self.frames = Some(frames);
        Ok(Some(batch))
    }
}

fn unreadable(name: &str, cause: &str) -> String {
    format!("cannot read {name}: {cause}")
}

fn read_through(file: &CaptureFile, progress: &ProgressBar, emit: Emit<'_>) -> Result<(), String> {
    let frames = file.frames(progress).map_err(|cause| unreadable(&file.name, &cause))?;
    let is_plain = !file.is_stream && !frames.is_compressed;
    let mut capture = Box::new(LoneCapture { name: file.name.clone(), frames: Some(frames) });
    if is_plain {
        emit(Delivery::Unread(capture));
    } else {
        while capture.next_batch()?.is_some_and(|batch| emit(Delivery::Batch(batch))) {}
    }
    Ok(())
}
