//! Standard output, written by a thread of its own so that a slow reader cannot stall a live capture.

use std::{
    io::{self, Write},
    sync::mpsc::{SyncSender, TrySendError, sync_channel},
    thread::JoinHandle,
};

use crate::{
    model::{Event, EventKind},
    printable::printable_lines,
};

/// Entries are handed to the writer in chunks of about this size.
const CHUNK: usize = 64 << 10;
/// How many chunks may wait.
const QUEUE_LIMIT: usize = 256;
/// With the queue full, bulk entries are dropped at once, and others when this much has piled up.
const BACKLOG_LIMIT: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Atomics and intervals, which never stop coming.
    Bulk,
    Notable,
}

impl Priority {
    pub fn of(event: &Event) -> Self {
        if matches!(event.kind, EventKind::Atomic(_)) { Self::Bulk } else { Self::Notable }
    }
}

pub struct Stdout {
    backlog: Vec<u8>,
    chunks: Option<SyncSender<Vec<u8>>>,
    writer: Option<JoinHandle<io::Result<()>>>,
    may_drop: bool,
    is_congested: bool,
    pub dropped: u64,
}

impl Stdout {
    /// Without `may_drop`, a slow reader slows the caller down.
    pub fn new(may_drop: bool) -> Self {
        let (chunks, queue) = sync_channel::<Vec<u8>>(QUEUE_LIMIT);
        let writer = std::thread::spawn(move || {
            let mut stdout = io::stdout().lock();
            queue.into_iter().try_for_each(|chunk| stdout.write_all(&harmless(chunk)))?;
            stdout.flush()
        });
        Self {
            backlog: Vec::new(),
            chunks: Some(chunks),
            writer: Some(writer),
            may_drop,
            is_congested: false,
            dropped: 0,
        }
    }

    /// Whether the reader is so far behind that bulk entries are dropped.
    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    /// Adds an entry of whole lines, or counts it as dropped.
    pub fn entry(&mut self, priority: Priority, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        if self.chunks.is_none() {
            return;
        }
        if self.is_congested && (priority == Priority::Bulk || self.backlog.len() > BACKLOG_LIMIT) {
            self.dropped += 1;
            return;
        }
        // Writing to memory cannot fail.
        let _ = write(&mut self.backlog);
        if self.backlog.len() >= CHUNK && !self.is_congested {
            self.hand_over();
        }
    }

    /// Reports an error of the writer, or that the reader has gone.
    pub fn flush(&mut self) -> io::Result<()> {
        self.hand_over();
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished) {
            return self.close();
        }
        // A quiet fabric might give nothing to write, and so no error, for a long time.
        if self.may_drop && is_reader_gone() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    pub fn stop_dropping(&mut self) {
        (self.may_drop, self.is_congested) = (false, false);
    }

    /// Waits until all has been written.
    pub fn close(&mut self) -> io::Result<()> {
        self.stop_dropping();
        self.hand_over();
        self.chunks = None;
        let written = self.writer.take().map_or(Ok(()), |writer| writer.join().unwrap_or(Ok(())));
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })
    }

    fn hand_over(&mut self) {
        let Some(chunks) = self.chunks.as_ref().filter(|_| !self.backlog.is_empty()) else { return };
        let chunk = std::mem::take(&mut self.backlog);
        self.is_congested = false;
        // If the writer has stopped, `flush` tells why.
        if !self.may_drop {
            let _ = chunks.send(chunk);
        } else if let Err(TrySendError::Full(chunk)) = chunks.try_send(chunk) {
            (self.backlog, self.is_congested) = (chunk, true);
        }
    }
}

/// Text may quote a file's name, a process or a peer. JSON has escaped such characters already.
fn harmless(chunk: Vec<u8>) -> Vec<u8> {
    if chunk.iter().all(|byte| matches!(byte, b'\n' | b' '..=b'~')) {
        return chunk;
    }
    printable_lines(&String::from_utf8_lossy(&chunk)).into_bytes()
}

fn is_reader_gone() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().contains(PollFlags::ERR)
}
