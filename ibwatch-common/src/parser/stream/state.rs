//! Where one direction of an iWARP connection stands. All positions are TCP sequence numbers.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::Counter,
    parser::span::{Span, beyond},
    wire::iwarp::{HEADERS_LIMIT, MARKER_PERIOD, MARKER_SIZE},
};

/// The longest run of headers, with a marker in its midst.
pub(super) const RAW_HEADERS_LIMIT: usize = HEADERS_LIMIT + MARKER_SIZE as usize;
/// The front of the stream, and the gaps behind it that late segments may yet fill.
pub(super) const CHAINS: usize = 4;
const BYTE_GAPS: usize = 4;

/// Of [`Stream::flags`]: the MPA frame was seen; a FIN or RST was; the stream carries markers.
const OPENED: u8 = 1;
const ENDED: u8 = 1 << 1;
const MARKERS: u8 = 1 << 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::parser) struct Stream {
    flags: u8,
    /// Nonzero while `chains[0]` is known.
    pub(super) framed: u8,
    /// Nonzero once any FPDU was followed, which makes `newest` valid.
    has_newest: u8,
    /// A bit for each of the stream's parking slots that holds a segment.
    pub(super) parked: u8,
    /// Nonzero while the last FPDU of a read response has begun, but not ended.
    pub(super) awaiting: u8,
    /// How much `stash` holds.
    pub(super) stashed: u8,
    /// How often the front has jumped.
    pub(super) breaks: u16,
    /// The end of the MPA frame, from which markers count.
    origin: u32,
    /// Runs of FPDUs that have not been read yet: each starts at an FPDU and ends where a later run
    /// took up the count. The first is the front, whose `end` holds [`Self::newest`] instead.
    pub(super) chains: [Span; CHAINS],
    pub(super) bytes: ByteTracker,
    pub(super) read_requests: u32,
    pub(super) read_responses: u32,
    /// The end of the awaited FPDU, and its first 16 bytes.
    pub(super) awaited_end: u32,
    pub(super) awaited: [u32; 4],
    /// The start of an FPDU whose headers a segment cut off, and the part of them that it had.
    pub(super) stash_start: u32,
    pub(super) stash: [u32; RAW_HEADERS_LIMIT / 4],
}

impl Stream {
    #[inline(always)]
    pub(super) fn set_markers(&mut self, markers: bool) {
        self.flags = self.flags & !MARKERS | (u8::from(markers) * MARKERS);
    }

    /// Starts the stream after an MPA frame. Returns false if the frame is only being resent.
    #[inline(always)]
    pub(super) fn open(&mut self, sequence: u32, size: u32) -> bool {
        let origin = sequence.wrapping_add(size);
        if self.flags & OPENED != 0 && self.origin == origin {
            return false;
        }
        *self = Self::zeroed();
        (self.flags, self.framed) = (OPENED, 1);
        (self.origin, self.chains[0].start) = (origin, origin);
        true
    }

    /// Returns whether this is the first sign of the stream's end.
    #[inline(always)]
    pub(super) fn end(&mut self) -> bool {
        let is_first = self.flags & ENDED == 0;
        self.flags |= ENDED;
        is_first
    }

    /// The start of the furthest FPDU that was counted.
    #[inline(always)]
    pub(super) fn newest(&self) -> Option<u32> {
        (self.has_newest != 0).then_some(self.chains[0].end)
    }

    #[inline(always)]
    pub(super) fn set_newest(&mut self, start: u32) {
        (self.has_newest, self.chains[0].end) = (1, start);
    }

    /// How much of the FPDU at `start` the stash holds.
    #[inline(always)]
    pub(super) fn stashed_of(&self, start: u32) -> u32 {
        if self.stash_start == start { self.stashed.into() } else { 0 }
    }

    /// How many bytes lie between `position` and the next marker; 0 at a marker.
    #[inline(always)]
    pub(super) fn before_marker(&self, position: u32) -> u32 {
        if self.flags & (MARKERS | OPENED) != MARKERS | OPENED {
            return u32::MAX;
        }
        self.origin.wrapping_sub(position) % MARKER_PERIOD
    }

    /// How much of the stream `length` bytes from `position` take, with the markers among them.
    #[inline(always)]
    pub(super) fn with_markers(&self, position: u32, length: u32) -> u32 {
        let past_marker = length.saturating_sub(self.before_marker(position));
        length + MARKER_SIZE * past_marker.div_ceil(MARKER_PERIOD - MARKER_SIZE)
    }
}

/// Which bytes of the stream have been seen, to tell a resent segment from a late one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ByteTracker {
    started: u16,
    next_gap: u16,
    highest: u32,
    gaps: [Span; BYTE_GAPS],
}

impl ByteTracker {
    /// The position after the furthest byte.
    #[inline(always)]
    pub fn highest(&self) -> u32 {
        self.highest
    }

    /// What the segment counts as, unless it is simply the next.
    #[inline(always)]
    pub fn admit(&mut self, start: u32, length: u32) -> Option<Counter> {
        let (end, highest) = (start.wrapping_add(length), self.highest);
        if core::mem::replace(&mut self.started, 1) == 0 || start == highest {
            self.highest = end;
            return None;
        }
        if beyond(end, highest) > 0 {
            self.highest = end;
        }
        if beyond(start, highest) > 0 {
            self.gaps[usize::from(self.next_gap) % BYTE_GAPS] = Span { start: highest, end: start };
            self.next_gap = self.next_gap.wrapping_add(1);
            return Some(Counter::SKIPPED);
        }
        for gap in &mut self.gaps {
            if gap.contains(start) {
                // A segment from the middle of a gap leaves it as it is, so its neighbours still fit.
                match (start == gap.start, beyond(end, gap.end) >= 0) {
                    (true, true) => gap.start = gap.end,
                    (true, false) => gap.start = end,
                    (false, true) => gap.end = start,
                    (false, false) => {}
                }
                return (gap.start == gap.end).then_some(Counter::FILLED);
            }
        }
        // A keep-alive repeats one byte.
        (length > 1).then_some(Counter::RETRANSMITTED)
    }
}
