//! Whether a TCP segment starts with an MPA frame or an FPDU.
//!
//! The evidence must be strong enough that ordinary TCP never gives it: 60 bits or more that a
//! payload would have to get right by chance.

use crate::{
    layout::mix,
    step::{Env, Step, copies::RECENT_FRAMES},
    wire::{
        Frame, Header,
        iwarp::{Fpdu, MARKER_PERIOD, MARKER_SIZE, Mpa, Tagged, Untagged},
    },
};

/// Pairs of ports fall into this many classes. One in which no iWARP was seen needs no flow look-up.
pub(in crate::step) const PORT_CLASSES: usize = 1 << 14;

/// What a segment starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    None,
    Mpa,
    Fpdu,
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    #[inline(always)]
    pub(super) fn port_class(&mut self, ports: u32) -> &mut u8 {
        &mut self.tables.iwarp_ports[(ports ^ ports >> 16) as usize % PORT_CLASSES]
    }

    /// A first look, at four bytes, that one random payload in 1,000 passes.
    #[inline(always)]
    pub(super) fn might_open(&self) -> bool {
        let segment = &self.scratch.walk.segment;
        segment.length >= Mpa::SIZE
            && self.frame.bytes(segment.at).is_some_and(|word| {
                let fpdu = Fpdu::unpack(&word);
                word == *b"MPA " || (is_pristine(fpdu) && fpdu.ddp_version == 1 && fpdu.rdmap_version == 1)
            })
    }

    /// On a connection that is `known` to be iWARP, less evidence is needed to regain framing.
    #[inline(never)]
    pub(super) fn opening(&mut self, known: bool) -> Opening {
        let (frame, segment) = (self.frame, &self.scratch.walk.segment);
        let Some(start) = frame.bytes::<20>(segment.at).filter(|_| segment.length >= Mpa::SIZE) else {
            return Opening::None;
        };
        if Mpa::unpack(&start).is_well_formed() {
            return Opening::Mpa;
        }
        let start = start.as_slice();
        let (Some(fpdu), Some(tagged), Some(untagged)) =
            (Fpdu::read(start, 0), Tagged::read(start, Fpdu::SIZE), Untagged::read(start, Fpdu::SIZE))
        else {
            return Opening::None;
        };
        if !is_pristine(fpdu) || !fpdu.is_well_formed() || (!fpdu.tagged && untagged.queue != fpdu.queue()) {
            return Opening::None;
        }

        let size = fpdu.size();
        let room_for_markers =
            if known { MARKER_SIZE * (size / (MARKER_PERIOD - MARKER_SIZE) + 1) } else { 0 };
        let fills_segment = segment.length.wrapping_sub(size) <= room_for_markers && segment.length % 4 == 0;
        let next = frame.bytes::<8>(segment.at + size).filter(|_| size + 8 <= segment.length);
        let next = next.as_ref().and_then(|next| Some((Fpdu::read(&next[..], 0)?, next.last_chunk::<4>()?)));
        let followed = next.filter(|&(next, _)| is_pristine(next) && next.is_well_formed());

        let convincing = if !fpdu.tagged {
            let is_fixed = fpdu.fixed_data_length().is_some() && untagged.message_offset == 0;
            is_fixed || fills_segment || followed.is_some()
        } else if known {
            fills_segment || followed.is_some()
        } else {
            followed.is_some_and(|(_, stag)| u32::from_be_bytes(*stag) == tagged.stag)
                || (fills_segment && self.follows_its_like(tagged.stag))
        };
        if convincing { Opening::Fpdu } else { Opening::None }
    }

    /// A tagged header alone is too little evidence, yet a stream of writes has nothing else. Two
    /// consecutive segments that each are one FPDU, for the same STag, are enough.
    #[inline(always)]
    fn follows_its_like(&mut self, stag: u32) -> bool {
        let (segment, fingerprint) = (&self.scratch.walk.segment, self.scratch.fingerprint);
        let mark = |sequence: u32| mix(fingerprint ^ (u64::from(stag) << 32 | u64::from(sequence)));
        let entry = &mut self.tables.recent_frames[fingerprint as usize % RECENT_FRAMES];
        core::mem::replace(entry, mark(segment.sequence.wrapping_add(segment.length)))
            == mark(segment.sequence)
    }
}

#[inline(always)]
fn is_pristine(fpdu: Fpdu) -> bool {
    fpdu.ddp_reserved == 0 && fpdu.rdmap_reserved == 0
}
