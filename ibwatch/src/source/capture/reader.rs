//! Reads, decompresses and parses a capture on a thread of its own, so that a silent pipe holds up
//! neither the reports nor a signal.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    ops::Range,
    os::fd::AsFd,
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use ibwatch_common::step::{Arrival, Link};
use indicatif::{ProgressBar, ProgressStyle};

use super::container::{Container, Parsed, Record};

const READ_SIZE: usize = 256 << 10;
/// How many batches the reader may be ahead.
const QUEUE_LIMIT: usize = 4;
/// A smaller file is read before a progress bar would be noticed.
const LARGE_FILE: u64 = 64 << 20;

/// The frames of one read.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    frames: Vec<(u64, Arrival, Range<usize>)>,
}

impl Batch {
    /// The frames of a capture in memory, up to any damage.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn of(capture: &[u8]) -> Self {
        let mut batch = Self { bytes: capture.to_vec(), frames: Vec::new() };
        let _ = split(&mut Container::default(), &mut batch);
        batch
    }

    /// Ethernet frames, with their stamps.
    #[cfg(test)]
    pub fn of_frames<'a>(frames: impl Iterator<Item = (u64, &'a [u8])>) -> Self {
        let (mut batch, arrival) = (Self::default(), Arrival { link: Link::ETHERNET, place: 0, cut: false });
        for (stamp, bytes) in frames {
            batch.frames.push((stamp, arrival, batch.bytes.len()..batch.bytes.len() + bytes.len()));
            batch.bytes.extend(bytes);
        }
        batch
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// A frame's time stamp, how it arrived, and its bytes.
    pub fn frame(&self, index: usize) -> Option<(u64, Arrival, &[u8])> {
        let (stamp, arrival, range) = self.frames.get(index)?;
        Some((*stamp, *arrival, self.bytes.get(range.clone()).unwrap_or_default()))
    }
}

pub enum Next {
    Batch(Batch),
    /// After waiting this long.
    NothingYet(Duration),
    End,
}

pub struct Reader {
    /// Fit to be printed.
    pub name: String,
    /// A pipe or the like, which may be live.
    pub is_stream: bool,
    batches: Receiver<Result<Batch, String>>,
    progress: ProgressBar,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let is_standard_input = path == Path::new("-");
        let name = if is_standard_input {
            "standard input".to_owned()
        } else {
            path.display().to_string().escape_debug().to_string()
        };
        let file = if is_standard_input {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let (metadata, file) = file.and_then(|file| Ok((file.metadata()?, file))).map_err(|error| {
            anyhow!("cannot read {name}: {error}; check the path, and that you may read the file")
        })?;
        if metadata.is_dir() {
            bail!(
                "cannot read {name}: it is a folder; name a capture file in it, or join several with `mergecap`"
            );
        }
        if io::IsTerminal::is_terminal(&file) {
            bail!(
                "cannot read {name}: it is a terminal; pipe a capture in, as in `tcpdump -i mlx5_0 -w - | ibwatch --read -`"
            );
        }

        // It draws only on a terminal.
        let progress = if metadata.len() >= LARGE_FILE {
            ProgressBar::new(metadata.len())
        } else {
            ProgressBar::hidden()
        };
        progress.set_style(ProgressStyle::with_template(
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
        )?);
        let (sender, batches) = sync_channel(QUEUE_LIMIT);
        let (input, own_name) = (progress.wrap_read(file), name.clone());
        std::thread::Builder::new().name("reader".into()).spawn(move || {
            crate::privileges::drop_all();
            if let Err(cause) = decompressed(input).and_then(|input| parse(input, &own_name, &sender)) {
                let _ = sender.send(Err(cause));
            }
        })?;
        Ok(Self { name, is_stream: !metadata.is_file(), batches, progress })
    }

    pub fn next(&self, patience: Duration) -> Result<Next> {
        let started = Instant::now();
        match self.batches.recv_timeout(patience) {
            Ok(batch) => {
                batch.map(Next::Batch).map_err(|cause| anyhow!("cannot read {}: {cause}", self.name))
            }
            Err(RecvTimeoutError::Timeout) => Ok(Next::NothingYet(started.elapsed())),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::End),
        }
    }

    pub fn hide_progress(&self) {
        self.progress.finish_and_clear();
    }
}

pub fn decompressed(mut input: impl Read + 'static) -> Result<Box<dyn Read>, String> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic).map_err(|error| error.to_string())?;
    let whole = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [] => {
            return Err(
                "it is empty; check that the capture was written, and that tcpdump did not fail".to_owned()
            );
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(whole).map_err(|error| error.to_string())?),
        _ => Box::new(whole),
    })
}

/// Sends batches until the input ends or nobody listens.
fn parse(
    mut input: Box<dyn Read>,
    name: &str,
    sender: &SyncSender<Result<Batch, String>>,
) -> Result<(), String> {
    let (mut container, mut rest, mut frames) = (Container::default(), Vec::new(), 0);
    let mut buffer = vec![0; READ_SIZE];
    let is_cut = loop {
        let length = match input.read(&mut buffer) {
            Ok(0) => break !rest.is_empty(),
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break true,
            Err(error) => return Err(format!("{error}; the file may be damaged")),
        };
        rest.extend_from_slice(&buffer[..length]);
        let mut batch = Batch { bytes: std::mem::take(&mut rest), frames: Vec::new() };
        let parsed = split(&mut container, &mut batch).map(|used| rest = batch.bytes[used..].to_vec());
        frames += batch.len();
        if batch.len() != 0 && sender.send(Ok(batch)).is_err() {
            return Ok(());
        }
        parsed.map_err(|cause| if frames == 0 { cause } else { format!("after frame {frames}, {cause}") })?;
    };
    match container.unusable.take() {
        Some(cause) if !container.has_usable_interface() => return Err(cause),
        Some(cause) => log::warn!("one interface of {name} is left out: {cause}"),
        None if !container.has_begun() => {
            return Err("it ends inside its file header, or is not a capture; copy it again".to_owned());
        }
        None => {}
    }
    if is_cut {
        log::warn!("{name} is cut off after frame {frames}; all before the cut is reported");
    }
    Ok(())
}

/// Lists the frames among the batch's bytes, and returns how many bytes were whole blocks.
fn split(container: &mut Container, batch: &mut Batch) -> Result<usize, String> {
    let mut used = 0;
    while let Parsed::Block(size, record) = container.parse(&batch.bytes[used..])? {
        used += size;
        let Some(Record { bytes, link_type, interface, is_outbound, stamp, is_cut }) = record else {
            continue;
        };
        let Some(link_type) = link_type else {
            if container.has_usable_interface() {
                batch.frames.push((stamp, Arrival { link: Link(0), place: 0, cut: false }, 0..0));
            }
            continue;
        };
        let frame = link_type.unwrap(bytes);
        let start = bytes.as_ptr().addr() - batch.bytes.as_ptr().addr();
        // An odd factor keeps all interfaces apart, and a large one clear of the link header's own places.
        let tap = (interface << 1 | u32::from(is_outbound)).wrapping_mul(0x9e37_79b9);
        let arrival = Arrival { link: frame.link, place: frame.place.wrapping_add(tap), cut: is_cut };
        batch.frames.push((frame.stamp.unwrap_or(stamp), arrival, start + frame.skip..start + bytes.len()));
    }
    Ok(used)
}
