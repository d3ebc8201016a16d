//! Follows the chain of FPDU lengths through a segment, however the stream was cut and ordered.
//!
//! A segment that arrives early takes up the chain afresh if it starts with an FPDU, and leaves a
//! gap behind for the late one. If it starts mid-FPDU, or in the midst of such a gap, it is parked until
//! the chain reaches it.

use super::state::{CHAINS, RAW_HEADERS_LIMIT, Stream};
use crate::{
    parser::{
        context::{LockedStage, Parser},
        env::Env,
        lock::Lock,
        scratch::{GATHER, Walk},
        span::{Span, beyond},
        tables::{PARKED_BYTES, PARKING_SLOTS, Parked},
    },
    wire::{
        Frame, Header,
        iwarp::{Fpdu, MARKER_SIZE, Marker, Untagged},
    },
};

const SLOTS_PER_STREAM: u32 = 8;

enum Progress {
    Advanced,
    /// The rest of the headers is in another segment.
    Cut,
    Lost,
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Makes the segment the source of the walk, or parks it. `aligned` says that it starts with an FPDU.
    #[inline(never)]
    pub(super) fn start_walk(&mut self, stream: &mut Stream, aligned: bool, has_dropped_segment: bool) {
        let walk = &mut self.scratch.walk;
        let start = walk.segment.sequence;
        let captured = self.frame.captured().saturating_sub(walk.segment.at).min(walk.segment.length);
        (walk.source, walk.slot, walk.moved) = (Span { start, end: start.wrapping_add(captured) }, 0, 0);
        let reached = stream.bytes.highest();
        self.finish_read_response(stream, reached);

        let is_early = stream.framed != 0 && beyond(start, wanted(stream, 0)) > 0;
        // A sender that misplaces its markers leaves the front a word into the next segment.
        let is_past_start =
            stream.framed != 0 && beyond(stream.chains[0].start, start) > 0 && stream.stashed == 0;
        let is_uncounted = stream.newest().is_none_or(|newest| beyond(start, newest) > 0);
        let drifted = is_past_start && stream.chains[0].start.wrapping_sub(start) < Fpdu::TAGGED_DATA;
        if aligned && is_uncounted && (stream.framed == 0 || is_early || drifted) {
            resume_at(stream, start, is_early);
        } else if is_early {
            self.park(stream);
        } else if (1..CHAINS)
            .any(|gap| stream.chains[gap].contains(start) && beyond(start, wanted(stream, gap)) > 0)
        {
            // The segment that this one would wait for may be the one that was dropped.
            if has_dropped_segment {
                self.scratch.totals.unframed += 1;
            } else {
                self.park(stream);
            }
        } else if stream.framed == 0 && is_uncounted {
            self.scratch.totals.unframed += 1;
        }
    }

    /// If the walk stopped inside the segment, the capture cut off the headers that it needed next.
    #[inline(always)]
    pub(super) fn count_cut_headers(&mut self, stream: &mut Stream) {
        let segment = &self.scratch.walk.segment;
        let bytes = Span { start: segment.sequence, end: segment.sequence.wrapping_add(segment.length) };
        if self.scratch.offsets.cut != 0 && stream.framed != 0 && bytes.contains(wanted(stream, 0)) {
            self.scratch.totals.cut += 1;
        }
    }

    #[inline(always)]
    pub(super) fn lose_framing(&mut self, stream: &mut Stream) {
        (stream.framed, stream.stashed, stream.breaks) = (0, 0, stream.breaks.wrapping_add(1));
        self.scratch.totals.unframed += 1;
    }

    #[inline(never)]
    fn park(&mut self, stream: &mut Stream) {
        let (segment, owner) = (self.scratch.walk.segment, self.scratch.fingerprint);
        if let Some(slot) = (0..SLOTS_PER_STREAM).find(|slot| stream.parked & 1 << slot == 0)
            && let Some(mut parked) = self.env.parking_slot(parking_index(owner, slot)).try_lock()
        {
            stream.parked |= 1 << slot;
            let length = self.frame.copy(segment.at, segment.length, &mut parked.bytes);
            parked.owner = owner;
            parked.span = Span { start: segment.sequence, end: segment.sequence.wrapping_add(length) };
        } else {
            self.scratch.totals.unframed += 1;
        }
    }

    /// Reads one FPDU, or turns to another source. Returns false when nothing is left to read.
    #[inline(always)]
    pub(in crate::parser) fn next_fpdu(&mut self, counters: &E::Counters, stream: &mut Stream) -> bool {
        let walk = &mut self.scratch.walk;
        let chain = chain_within(stream, walk.source);
        if chain == CHAINS {
            return self.next_source(stream);
        }
        let chain = E::opaque(chain) % CHAINS;
        (walk.fpdu.start, walk.moved) = (stream.chains[chain].start, 1);

        match self.read_fpdu(stream) {
            Progress::Cut => self.stash_headers(stream),
            Progress::Lost if chain == 0 => self.lose_framing(stream),
            Progress::Lost => {
                self.scratch.totals.unframed += 1;
                let gap = &mut stream.chains[chain];
                gap.start = gap.end;
            }
            Progress::Advanced => {
                let fpdu = self.scratch.walk.fpdu;
                let span = &mut stream.chains[chain];
                span.start = if chain == 0 || span.contains(fpdu.end) { fpdu.end } else { span.end };
                if chain == 0 {
                    stream.set_newest(fpdu.start);
                }
                E::enter_locked(self, LockedStage::Message, counters, bytemuck::must_cast_mut(stream));
            }
        }
        true
    }

    /// Keeps the start of the headers for the segment that has the rest.
    #[inline(never)]
    fn stash_headers(&mut self, stream: &mut Stream) {
        // Gathered again, since `read_fpdu` removed any marker and the stash must keep it.
        self.gather(stream);
        let walk = &self.scratch.walk;
        stream.stash = walk.window.first_chunk().copied().unwrap_or_default();
        (stream.stash_start, stream.stashed) = (walk.fpdu.start, walk.gathered as u8);
    }

    /// Turns to the next parked segment, and frees those that the stream has left behind.
    #[inline(never)]
    fn next_source(&mut self, stream: &mut Stream) -> bool {
        let walk = &mut self.scratch.walk;
        if stream.parked == 0 {
            return false;
        }
        if walk.slot.is_multiple_of(SLOTS_PER_STREAM) {
            if core::mem::take(&mut walk.moved) == 0 {
                return false;
            }
            walk.slot = 0;
        }
        let (slot, owner) = (walk.slot % SLOTS_PER_STREAM, self.scratch.fingerprint);
        (walk.source.end, walk.slot) = (walk.source.start, slot + 1);
        if stream.parked & 1 << slot == 0 {
            return true;
        }
        let Some(parked) = self.env.parking_slot(parking_index(owner, slot)).try_lock() else { return true };
        let (is_own, span) = (parked.owner == owner, parked.span);
        drop(parked);
        let is_wanted = beyond(span.end, wanted(stream, 0)) > 0
            || stream.chains[1..].iter().any(|gap| gap.contains(span.start) || span.contains(gap.start));
        if is_own && is_wanted {
            walk.source = span;
        } else {
            stream.parked &= !(1 << slot);
        }
        true
    }

    /// Gathers the headers of the FPDU in hand into the window, and works out where it ends.
    #[inline(never)]
    fn read_fpdu(&mut self, stream: &mut Stream) -> Progress {
        self.gather(stream);
        let walk = &mut self.scratch.walk;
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
            return;
        }
        let owner = self.scratch.fingerprint;
        if let Some(parked) = self.env.parking_slot(parking_index(owner, walk.slot - 1)).try_lock()
            && parked.owner == owner
        {
            let at = core::mem::offset_of!(Parked, bytes) + E::opaque(offset as usize) % PARKED_BYTES;
            into[..RAW_HEADERS_LIMIT]
                .copy_from_slice(&bytemuck::bytes_of(&*parked)[at..][..RAW_HEADERS_LIMIT]);
        } else {
            // Another stream has the slot now, so the source ends here.
            (walk.source.end, walk.gathered) = (from, stashed);
        }
    }
}

#[inline(always)]
fn parking_index(owner: u64, slot: u32) -> usize {
    (owner as u32).wrapping_add(slot) as usize % PARKING_SLOTS
}

/// The chain that goes on in `source`, or [`CHAINS`] for none. Not inlined, because its caller lies
/// on the deepest path of calls, whose stack frames have 512 bytes between them.
#[inline(never)]
fn chain_within(stream: &Stream, source: Span) -> usize {
    let is_open = |chain: usize| {
        let Span { start, end } = stream.chains[chain];
        if chain == 0 { stream.framed != 0 } else { start != end }
    };
    // Gaps first, so that FPDUs are met in the order of the stream.
    (0..CHAINS)
        .rev()
        .find(|&chain| is_open(chain) && source.contains(wanted(stream, chain)))
        .unwrap_or(CHAINS)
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
