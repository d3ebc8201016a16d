//! Reads, decompresses and parses captures on a thread of its own, so that a silent pipe holds up
//! neither the reports nor a signal.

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

/// Returns false once nobody listens.
pub type Emit<'a> = &'a mut dyn FnMut(Batch) -> bool;

pub struct Reader {
    /// Fit to be printed.
    pub name: String,
    /// A pipe or the like, which may be live.
    pub is_stream: bool,
    /// Before anything is read.
    pub extent: Extent,
    batches: Receiver<Result<Batch, String>>,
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
                    plan.play(files, progress, emit);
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
        let ((sender, batches), own_progress, own_name) =
            (sync_channel(QUEUE_LIMIT), progress.clone(), name.clone());
        std::thread::Builder::new().name("reader".into()).spawn(move || {
            crate::privileges::drop_all();
            let mut position = 0;
            let mut emit = |batch| {
                let offset = std::mem::replace(&mut position, own_progress.position());
                sender.send(Ok(Batch { offset, ..batch })).is_ok()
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
        Ok(Self { name, is_stream, extent, batches, progress })
    }

    pub fn next(&self, patience: Duration) -> Result<Next> {
        let started = Instant::now();
        match self.batches.recv_timeout(patience) {
            Ok(batch) => batch.map(Next::Batch).map_err(Error::msg),
            Err(RecvTimeoutError::Timeout) => Ok(Next::NothingYet(started.elapsed())),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::End),
        }
    }

    pub fn hide_progress(&self) {
        self.progress.finish_and_clear();
    }
}

fn read_through(file: &CaptureFile, progress: &ProgressBar, emit: Emit<'_>) -> Result<(), String> {
    let failed = |cause| format!("cannot read {}: {cause}", file.name);
    let mut frames = file.frames(progress).map_err(failed)?;
    while let Some(batch) = frames.next_batch().map_err(failed)? {
        if !emit(batch) {
            return Ok(());
        }
    }
    if frames.warn_of_omissions(&file.name) {
        emit(Batch { cut_files: 1, ..Batch::default() });
    }
    Ok(())
}
