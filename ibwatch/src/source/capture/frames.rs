//! The frames of one capture, in the order in which they were written.

use std::{
    io::{self, Read},
    ops::Range,
};

use ibwatch_common::parser::{Arrival, Link};

use super::{
    archive,
    batch::{Batch, Captured},
    compression::decompressed,
    container::{Container, Record},
};

/// With a snap length that keeps the headers.
const USUAL_RECORD: usize = 96;
/// On Zen 3, the kernel copies five times as slowly to the first few bytes of a page, which is where large allocations begin.
const READ_ALIGNMENT: usize = 64;

pub struct Frames {
    input: Box<dyn Read + Send>,
    pub is_compressed: bool,
    read_size: usize,
    container: Container,
    /// The start of a block whose end has not been read yet.
    rest: Vec<u8>,
    spare: Vec<u8>,
    /// What is still to come of a block that is being skipped.
    skip: usize,
    count: usize,
    is_cut: bool,
    /// It is told once the frames before it have been handed on.
    damage: Option<String>,
}

impl Frames {
    /// Each error gives the cause and the remedy.
    pub fn new(input: impl Read + Send + 'static, read_size: usize) -> Result<Self, String> {
        let (input, is_compressed) = decompressed(input)?;
        Ok(Self {
            input,
            is_compressed,
            read_size,
            container: Container::default(),
            rest: Vec::new(),
            spare: Vec::new(),
            skip: 0,
            count: 0,
            is_cut: false,
            damage: None,
        })
    }

    pub fn is_from_mergecap(&self) -> bool {
        self.container.is_from_mergecap
    }

    /// The next batch can use the memory of one that is no longer needed.
    pub fn recycle(&mut self, batch: Batch) {
        self.spare = batch.bytes;
    }

    /// A batch is never empty.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, String> {
        loop {
            match self.damage.take() {
                Some(cause) if self.count == 0 => return Err(cause),
                Some(cause) => return Err(format!("after frame {}, {cause}", self.count)),
                None => {}
            }
            // The batch is read in place, behind what was left of the last.
            let mut bytes = std::mem::take(&mut self.spare);
            bytes.resize(READ_ALIGNMENT + self.rest.len() + self.read_size, 0);
            let start = (bytes.as_ptr().addr() + self.rest.len()).wrapping_neg() % READ_ALIGNMENT;
            let kept = start + self.rest.len();
            bytes[start..kept].copy_from_slice(&self.rest);
            let length = match self.input.read(&mut bytes[kept..][..self.read_size]) {
                Ok(0) => return self.end(!self.rest.is_empty() || self.skip != 0),
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return self.end(true),
                Err(error) => return Err(format!("{error}; the file may be damaged")),
            };
            let skipped = self.skip.min(length);
            self.skip -= skipped;
            bytes.truncate(kept + length);
            bytes.drain(kept..kept + skipped);
            let mut batch = Batch { bytes, ..Batch::default() };
            match split(&mut self.container, &mut batch, start) {
                Ok(used) => {
                    self.rest = batch.bytes.get(used..).unwrap_or_default().to_vec();
                    self.skip += used.saturating_sub(batch.bytes.len());
                }
                Err(cause) if self.container.has_begun() => self.damage = Some(cause),
                Err(cause) => {
                    let mut head = batch.bytes.split_off(start);
                    let missing = archive::HEAD_SIZE.saturating_sub(head.len());
                    // What cannot be read is no archive either.
                    let _ = self.input.by_ref().take(missing as u64).read_to_end(&mut head);
                    return Err(archive::refusal(&head).unwrap_or(cause));
                }
            }
            self.count += batch.len();
            if batch.len() != 0 {
                return Ok(Some(batch));
            }
        }
    }

    fn end(&mut self, is_cut: bool) -> Result<Option<Batch>, String> {
        self.is_cut = is_cut;
        match &self.container.unusable {
            Some(cause) if !self.container.has_usable_interface() => Err(cause.clone()),
            None if !self.container.has_begun() => {
                Err("it ends inside its file header, or is not a capture; copy it again".to_owned())
            }
            _ => Ok(None),
        }
    }

    /// Call it once the file has ended. Returns whether there are any.
    pub fn warn_of_omissions(&self, name: &str) -> bool {
        if let Some(cause) = &self.container.unusable {
            log::warn!("one interface of {name} is left out: {cause}");
        }
        if self.is_cut {
            log::warn!("{name} is cut off after frame {}; all before the cut is reported", self.count);
        }
        self.container.unusable.is_some() || self.is_cut
    }
}

/// The frames of a capture in memory, up to any damage.
#[cfg(any(test, feature = "fuzzing"))]
pub fn batch_of(capture: &[u8]) -> Batch {
    let mut batch = Batch { bytes: capture.to_vec(), ..Batch::default() };
    let _ = split(&mut Container::default(), &mut batch, 0);
    batch
}

/// Lists the frames among the batch's bytes from `start` on, and returns where the next block starts.
fn split(container: &mut Container, batch: &mut Batch, start: usize) -> Result<usize, String> {
    let Batch { bytes: all, frames, .. } = batch;
    frames.reserve(all.len() / USUAL_RECORD);
    Ok(start
        + container.split(
            &all[start..],
            #[inline(always)]
            |record| frames.push(listed(record, all)),
        )?)
}

/// The record's frame lies among `all`.
#[inline(always)]
fn listed(record: Record<'_>, all: &[u8]) -> (Captured, Range<u32>) {
    let Record { bytes, link_type, interface, is_outbound, stamp, is_timed, is_cut } = record;
    let Some(link_type) = link_type else {
        let arrival = Arrival { link: Link(0), place: 0, cut: false };
        return (Captured { stamp, is_timed, interface, arrival, may_be_copy: false }, 0..0);
    };
    let frame = link_type.unwrap(bytes);
    let start = bytes.as_ptr().addr() - all.as_ptr().addr();
    // An odd factor keeps all interfaces apart, and a large one clear of the link header's own places.
    let tap = (interface << 1 | u32::from(is_outbound)).wrapping_mul(0x9e37_79b9);
    let captured = Captured {
        stamp: frame.stamp.unwrap_or(stamp),
        is_timed: is_timed || frame.stamp.is_some(),
        interface,
        arrival: Arrival { link: frame.link, place: frame.place.wrapping_add(tap), cut: is_cut },
        may_be_copy: false,
    };
    (captured, (start + frame.skip) as u32..(start + bytes.len()) as u32)
}
