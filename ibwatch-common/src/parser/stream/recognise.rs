//! Whether a TCP segment starts with an MPA frame or an FPDU.
//!
//! The evidence must be strong enough that ordinary TCP never gives it: some 60 bits that a
//! payload would have to get right by chance.

use crate::{
    layout::{Shared, mix},
    parser::{
        context::Parser,
        env::Env,
        tables::{PORT_CLASSES, RECENT_FRAMES},
    },
    wire::{
        Frame, Header,
        iwarp::{Fpdu, MARKER_PERIOD, MARKER_SIZE, Mpa, Tagged},
        network::Tcp,
    },
};

/// What a segment starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SegmentStart {
    None,
    Mpa,
    Fpdu,
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    #[inline(always)]
    pub(super) fn port_class(&self, ports: u32) -> &Shared<u8> {
        &self.env.tables().iwarp_ports[(ports ^ ports >> 16) as usize % PORT_CLASSES]
    }

    /// Ordinary TCP ends here, after a look at four bytes of its payload that one in 1,000 passes.
    #[inline(always)]
    pub(in crate::parser) fn may_be_iwarp(&self, tcp: &Tcp, payload_at: u32, length: u32) -> bool {
        let might_open = |word: [u8; 4]| {
            let fpdu = Fpdu::unpack(&word);
            word == *b"MPA "
                || (reserved_bits_are_clear(fpdu) && fpdu.ddp_version == 1 && fpdu.rdmap_version == 1)
        };
        E::load(self.port_class(u32::from(tcp.source_port) << 16 | u32::from(tcp.destination_port))) != 0
            || (length >= Mpa::SIZE && self.frame.bytes(payload_at).is_some_and(might_open))
    }

    /// On a connection that is `known` to be iWARP, less evidence is needed to regain framing.
    #[inline(never)]
    pub(super) fn segment_start(&self, known: bool) -> SegmentStart {
        let (frame, segment) = (self.frame, self.scratch.walk.segment);
        if segment.length < Mpa::SIZE {
            return SegmentStart::None;
        }
        if frame.bytes(segment.at).is_some_and(|mpa| Mpa::unpack(&mpa).is_well_formed()) {
            return SegmentStart::Mpa;
        }
        if !self.looks_like_fpdu(segment.at) {
            return SegmentStart::None;
        }
        let Some(start) = frame.bytes::<16>(segment.at) else { return SegmentStart::None };
        let (Some(fpdu), Some(ddp)) = (Fpdu::read(&start[..], 0), Tagged::read(&start[..], Fpdu::SIZE))
        else {
            return SegmentStart::None;
        };

        let size = fpdu.size();
        let needs_stag = fpdu.tagged && !known;
        let is_convincing =
            if size + Fpdu::TAGGED_DATA <= segment.length && self.looks_like_fpdu(segment.at + size) {
                !needs_stag
                    || frame
                        .bytes(segment.at + size + Fpdu::SIZE)
                        .is_some_and(|next| Tagged::unpack(&next).stag == ddp.stag)
            } else if size == segment.length {
                !needs_stag || self.follows_same_stag(ddp.stag)
            } else {
                let room_for_markers = MARKER_SIZE * (size / (MARKER_PERIOD - MARKER_SIZE) + 1);
                (known && segment.length.wrapping_sub(size) <= room_for_markers)
                    || fpdu.fixed_data_length().is_some()
            };
        if is_convincing { SegmentStart::Fpdu } else { SegmentStart::None }
    }

    /// Whether a header at offset `at` is well formed, with its reserved bits clear and the right queue.
    #[inline(never)]
    fn looks_like_fpdu(&self, at: u32) -> bool {
        let Some(start) = self.frame.bytes::<12>(at) else { return false };
        let queue = start.last_chunk().copied().map(u32::from_be_bytes);
        Fpdu::read(&start[..], 0).is_some_and(|fpdu| {
            reserved_bits_are_clear(fpdu)
                && fpdu.is_well_formed()
                && (fpdu.tagged || queue == Some(fpdu.queue()))
        })
    }

    /// A tagged header alone is too little evidence, yet a stream of writes has nothing else. Two
    /// consecutive segments that each are one FPDU, for the same STag, are enough.
    #[inline(always)]
    fn follows_same_stag(&self, stag: u32) -> bool {
        let (segment, fingerprint) = (&self.scratch.walk.segment, self.scratch.fingerprint);
        let mark = |sequence: u32| mix(fingerprint ^ (u64::from(stag) << 32 | u64::from(sequence)));
        let entry = self.env.tables().recent_frame(fingerprint as usize % RECENT_FRAMES);
        let follows = E::load(&entry.mark) == mark(segment.sequence);
        E::store(&entry.mark, mark(segment.sequence.wrapping_add(segment.length)));
        follows
    }
}

#[inline(always)]
fn reserved_bits_are_clear(fpdu: Fpdu) -> bool {
    fpdu.ddp_reserved == 0 && fpdu.rdmap_reserved == 0
}
