//! Follows the chain of FPDU lengths through a segment, however the stream was cut and ordered.
//!
//! A segment that arrives early takes up the chain afresh if it starts with an FPDU, and leaves a
//! gap behind for the late one. If it starts mid-FPDU, or in the midst of such a gap, it is parked until
//! the chain reaches it.

use bytemuck::{Pod, Zeroable};

use super::state::{CHAINS, RAW_HEADERS_LIMIT, Span, Stream, beyond};
use crate::{
    layout::{Flow, FlowKey},
    step::{Env, Flows, Stage, Step},
    wire::{
        Frame, Header,
        iwarp::{Fpdu, HEADERS_LIMIT, MARKER_SIZE, Marker, Untagged},
    },
};

pub(in crate::step) const PARKING_SLOTS: usize = 256;
const SLOTS_PER_STREAM: u32 = 8;
/// Of a longer segment, only this much is parked.
const PARKED_BYTES: usize = 8192;
/// A power of two that holds [`RAW_HEADERS_LIMIT`].
const GATHER: usize = 128;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::step) struct Parked {
    owner: u64,
    span: Span,
    bytes: [u8; PARKED_BYTES],
    /// Lets a fixed-size copy start at any of the bytes.
    overrun: [u8; GATHER],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Segment {
    /// Where the payload lies in the frame.
    pub at: u32,
    pub length: u32,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u16,
    /// A `SegmentStart`.
    pub starts_with: u16,
}

/// The walk's working memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::step) struct Walk {
    pub(super) other_direction: FlowKey,
    pub(super) segment: Segment,
    /// The bytes being read: the segment's, or those in parking slot `slot - 1`.
    source: Span,
    slot: u32,
    /// Nonzero if any chain has moved since the parking slots were last tried from the first.
    moved: u32,
    /// The FPDU in hand: where it starts and ends, and how much of it is in `window`.
    pub(super) fpdu: Span,
    gathered: u32,
    /// The headers being gathered. Twice [`GATHER`], so the verifier sees that any copy fits.
    window: [u32; 2 * GATHER / 4],
}

impl Walk {
    #[inline(always)]
    pub(super) fn headers(&self) -> &[u32; HEADERS_LIMIT / 4] {
        self.window.first_chunk().unwrap_or(&[0; HEADERS_LIMIT / 4])
    }

    #[inline(always)]
    pub(super) fn header<H: Header>(&self, at: u32) -> Option<H> {
        H::read(bytemuck::must_cast_slice::<u32, u8>(&self.window), at)
    }
}

enum Progress {
    Advanced,
    /// The rest of the headers is in another segment.
    Cut,
    Lost,
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    /// Makes the segment the source of the walk, or parks it. `aligned` says that it starts with an FPDU.
    #[inline(never)]
    pub(super) fn start_walk(&mut self, flow: &mut Flow, aligned: bool) {
        let walk = &mut self.scratch.walk;
        let start = walk.segment.sequence;
        let captured = self.frame.captured().saturating_sub(walk.segment.at).min(walk.segment.length);
        (walk.source, walk.slot, walk.moved) = (Span { start, end: start.wrapping_add(captured) }, 0, 0);
        let reached = flow.stream().bytes.highest();
        self.finish_read_response(flow, reached);

        let stream = flow.stream();
        let is_early = stream.framed != 0 && beyond(start, wanted(stream, 0)) > 0;
        // A sender that misplaces its markers leaves the front a word into the next segment.
        let is_past_start =
            stream.framed != 0 && beyond(stream.chains[0].start, start) > 0 && stream.stashed == 0;
        let is_uncounted = stream.has_newest == 0 || beyond(start, stream.newest) > 0;
        let drifted = is_past_start && stream.chains[0].start.wrapping_sub(start) < Fpdu::TAGGED_DATA;
        if aligned && is_uncounted && (stream.framed == 0 || is_early || drifted) {
            resume_at(stream, start, is_early);
        } else if is_early
            || (1..CHAINS)
                .any(|gap| stream.chains[gap].contains(start) && beyond(start, wanted(stream, gap)) > 0)
        {
            self.park(flow);
        } else if stream.framed == 0 && is_uncounted {
            self.scratch.totals.unframed += 1;
        }
    }

    /// If the walk stopped inside the segment, the capture cut off the headers that it needed next.
    #[inline(always)]
    pub(super) fn count_cut_headers(&mut self, flow: &mut Flow) {
        let (stream, segment) = (flow.stream(), &self.scratch.walk.segment);
        let bytes = Span { start: segment.sequence, end: segment.sequence.wrapping_add(segment.length) };
        if self.scratch.offsets.cut != 0 && stream.framed != 0 && bytes.contains(wanted(stream, 0)) {
            self.scratch.totals.cut += 1;
        }
    }

    #[inline(always)]
    pub(super) fn lose_framing(&mut self, flow: &mut Flow) {
        let stream = flow.stream();
        (stream.framed, stream.stashed, stream.breaks) = (0, 0, stream.breaks.wrapping_add(1));
        self.scratch.totals.unframed += 1;
    }

    #[inline(always)]
    fn parking_slot(&mut self, slot: u32) -> &mut Parked {
        &mut self.tables.parked[(self.scratch.fingerprint as u32).wrapping_add(slot) as usize % PARKING_SLOTS]
    }

    #[inline(never)]
    fn park(&mut self, flow: &mut Flow) {
        let (frame, segment, owner) = (self.frame, self.scratch.walk.segment, self.scratch.fingerprint);
        let stream = flow.stream();
        let Some(slot) = (0..SLOTS_PER_STREAM).find(|slot| stream.parked & 1 << slot == 0) else {
            self.scratch.totals.unframed += 1;
            return;
        };
        stream.parked |= 1 << slot;
        let parked = self.parking_slot(slot);
        let length = frame.copy(segment.at, segment.length, &mut parked.bytes);
        (parked.owner, parked.span) =
            (owner, Span { start: segment.sequence, end: segment.sequence.wrapping_add(length) });
    }

    /// Reads one FPDU, or turns to another source. Returns false when nothing is left to read.
    #[inline(always)]
    pub(in crate::step) fn next_fpdu(&mut self, flows: &mut impl Flows) -> bool {
        let Some(flow) = flows.find(self.scratch.fingerprint) else { return false };
        let (stream, walk) = (flow.stream(), &mut self.scratch.walk);
        let is_open = |chain: usize| {
            let Span { start, end } = stream.chains[chain];
            if chain == 0 { stream.framed != 0 } else { start != end }
        };
        // Gaps first, so that FPDUs are met in the order of the stream.
        let Some(chain) =
            (0..CHAINS).rev().find(|&chain| is_open(chain) && walk.source.contains(wanted(stream, chain)))
        else {
            return self.next_source(flow);
        };
        let chain = E::opaque(chain) % CHAINS;
        (walk.fpdu.start, walk.moved) = (stream.chains[chain].start, 1);

        match self.read_fpdu(flow) {
            Progress::Cut => {
                // Gathered again, since `read_fpdu` removed any marker and the stash must keep it.
                self.gather(flow.stream());
                let (stream, walk) = (flow.stream(), &self.scratch.walk);
                stream.stash = walk.window.first_chunk().copied().unwrap_or_default();
                (stream.stash_start, stream.stashed) = (walk.fpdu.start, walk.gathered as u16);
            }
            Progress::Lost if chain == 0 => self.lose_framing(flow),
            Progress::Lost => {
                self.scratch.totals.unframed += 1;
                let gap = &mut flow.stream().chains[chain];
                gap.start = gap.end;
            }
            Progress::Advanced => {
                let (stream, fpdu) = (flow.stream(), self.scratch.walk.fpdu);
                let span = &mut stream.chains[chain];
                span.start = if chain == 0 || span.contains(fpdu.end) { fpdu.end } else { span.end };
                if chain == 0 {
                    (stream.has_newest, stream.newest) = (1, fpdu.start);
                }
                E::enter(self, Stage::Message, flows);
            }
        }
        true
    }

    /// Turns to the next parked segment, and frees those that the stream has left behind.
    #[inline(never)]
    fn next_source(&mut self, flow: &mut Flow) -> bool {
        let (stream, walk) = (flow.stream(), &mut self.scratch.walk);
        if stream.parked == 0 {
            return false;
        }
        if walk.slot % SLOTS_PER_STREAM == 0 {
            if core::mem::take(&mut walk.moved) == 0 {
                return false;
            }
            walk.slot = 0;
        }
        let (slot, owner) = (walk.slot % SLOTS_PER_STREAM, self.scratch.fingerprint);
        let parked = self.parking_slot(slot);
        let (is_own, mut span) = (parked.owner == owner, parked.span);
        let is_wanted = beyond(span.end, wanted(stream, 0)) > 0
            || stream.chains[1..].iter().any(|gap| gap.contains(span.start) || span.contains(gap.start));
        if stream.parked & 1 << slot == 0 || !is_own || !is_wanted {
            stream.parked &= !(1 << slot);
            span.end = span.start;
        }
        (self.scratch.walk.source, self.scratch.walk.slot) = (span, slot + 1);
        true
    }

    /// Gathers the headers of the FPDU in hand into the window, and works out where it ends.
    #[inline(never)]
    fn read_fpdu(&mut self, flow: &mut Flow) -> Progress {
        self.gather(flow.stream());
        let (stream, walk) = (flow.stream(), &mut self.scratch.walk);
        let (start, gathered) = (walk.fpdu.start, walk.gathered);
        let marker_at = stream.before_marker(start);
        let is_marker_wrong =
            marker_at < gathered.saturating_sub(MARKER_SIZE - 1) && !remove_marker::<E>(walk, marker_at);

        let Some(fpdu) = walk.header::<Fpdu>(0) else { return Progress::Lost };
        if gathered < stream.with_markers(start, Fpdu::SIZE) {
            return Progress::Cut;
        }
        // A marker beyond the headers may be the next FPDU's.
        if !fpdu.is_well_formed() || (is_marker_wrong && marker_at < fpdu.headers_size()) {
            return Progress::Lost;
        }
        if gathered < stream.with_markers(start, fpdu.headers_size()) {
            return Progress::Cut;
        }
        if !fpdu.tagged && walk.header::<Untagged>(Fpdu::SIZE).is_none_or(|ddp| ddp.queue != fpdu.queue()) {
            return Progress::Lost;
        }
        if stream.stash_start == start {
            stream.stashed = 0;
        }
        walk.fpdu.end = start.wrapping_add(stream.with_markers(start, fpdu.size()));
        Progress::Advanced
    }

    /// Fills the window with what the stash has of the FPDU in hand, then with what the source has.
    #[inline(never)]
    fn gather(&mut self, stream: &Stream) {
        let walk = &mut self.scratch.walk;
        let stashed = stream.stashed_of(walk.fpdu.start);
        if let (1.., Some(window)) = (stashed, walk.window.first_chunk_mut()) {
            *window = stream.stash;
        }
        let from = walk.fpdu.start.wrapping_add(stashed);
        let offset = from.wrapping_sub(walk.source.start);
        let length =
            walk.source.end.wrapping_sub(from).min((RAW_HEADERS_LIMIT as u32).saturating_sub(stashed));
        walk.gathered = stashed + length;

        let window: &mut [u8] = bytemuck::must_cast_slice_mut(&mut walk.window);
        let Some(into) = window[E::opaque(stashed as usize) % GATHER..].first_chunk_mut::<GATHER>() else {
            return;
        };
        if walk.slot == 0 {
            self.frame.copy(walk.segment.at + offset, length, into);
        } else {
            let slot = (self.scratch.fingerprint as u32).wrapping_add(walk.slot - 1) as usize % PARKING_SLOTS;
            let parked: &[u8] = bytemuck::bytes_of(&self.tables.parked[slot]);
            let at = core::mem::offset_of!(Parked, bytes) + E::opaque(offset as usize) % PARKED_BYTES;
            into[..RAW_HEADERS_LIMIT].copy_from_slice(&parked[at..][..RAW_HEADERS_LIMIT]);
        }
    }
}

/// The first byte that a chain has not got yet.
#[inline(always)]
fn wanted(stream: &Stream, chain: usize) -> u32 {
    let start = stream.chains[chain].start;
    start.wrapping_add(stream.stashed_of(start))
}

/// Moves the front to `start`. With `leave_gap`, what it jumps over can still be read later; if all
/// gaps are in use, the oldest is dropped.
#[inline(always)]
fn resume_at(stream: &mut Stream, start: u32, leave_gap: bool) {
    if leave_gap {
        let [front, first, second, third] = stream.chains;
        let is_empty = |gap: Span| gap.start == gap.end;
        let gap = Span { start: front.start, end: start };
        stream.chains = match (is_empty(first), is_empty(second)) {
            (true, _) => [front, gap, second, third],
            (false, true) => [front, gap, first, third],
            (false, false) => [front, gap, first, second],
        };
    }
    (stream.framed, stream.chains[0].start, stream.breaks) = (1, start, stream.breaks.wrapping_add(1));
}

/// Removes the marker at offset `at` from the window. Returns false if that is not a marker.
#[inline(always)]
fn remove_marker<E: Env>(walk: &mut Walk, at: u32) -> bool {
    let index = E::opaque((at / MARKER_SIZE) as usize) % (GATHER / 4);
    let marker = Marker::unpack(&walk.window[index].to_ne_bytes());
    let words = RAW_HEADERS_LIMIT / 4;
    for word in index..index + words {
        walk.window[word] = walk.window[word + 1];
    }
    marker.reserved == 0 && u32::from(marker.distance) == at
}
