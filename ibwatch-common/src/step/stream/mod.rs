//! The step for iWARP: which TCP segments carry it ([`recognise`]), where each direction stands in
//! its stream ([`state`]), the walk from one FPDU to the next ([`walk`]), and what each FPDU means
//! ([`message`]).

mod message;
mod recognise;
mod state;
mod walk;

pub(super) use recognise::PORT_CLASSES;
use recognise::SegmentStart;
pub(crate) use state::Stream;
pub(super) use walk::{PARKING_SLOTS, Parked, Walk};

use super::{Env, Flows, Stage, Step, env::Held};
use crate::{
    layout::{Counter, Flow, MpaRecord, Ring},
    wire::{
        Frame, Header,
        iwarp::{Fpdu, Mpa},
        network::{CONGESTION_EXPERIENCED, Tcp},
    },
};

/// Enough for 64 KiB of the smallest FPDUs.
const FPDU_LIMIT: u32 = 4096;

impl<F: Frame, E: Env> Step<'_, F, E> {
    /// Notes the segment that was located, and returns whether it is worth a look at the flow table.
    #[inline(always)]
    fn read_segment(&mut self) -> bool {
        let offsets = &self.scratch.offsets;
        let Some(tcp) = Tcp::read(self.frame, offsets.transport_at) else { return false };
        let header = 4 * u32::from(tcp.header_words);
        if header < Tcp::SIZE || header > offsets.transport_length {
            return false;
        }
        let segment = &mut self.scratch.walk.segment;
        (segment.at, segment.length) = (offsets.transport_at + header, offsets.transport_length - header);
        (segment.sequence, segment.flags) = (tcp.sequence, tcp.flags.into());
        segment.acknowledgement = tcp.acknowledgement;
        let (at, length) = (segment.at, segment.length);
        self.may_be_iwarp(&tcp, at, length)
    }

    /// Returns whether the segment belongs to an iWARP connection.
    #[inline(always)]
    pub(super) fn segment(&mut self, flows: &mut impl Flows) -> bool {
        if !self.read_segment() || !E::enter(self, Stage::Identify, flows) {
            return false;
        }
        let flags = self.scratch.walk.segment.flags as u8;
        let known = flows.find(self.scratch.fingerprint).is_some_and(|flow| {
            let stream = flow.stream();
            if flags & Tcp::SYN != 0 {
                // The ports have gone to a new connection, which has to show again what it is.
                stream.disown();
            }
            stream.is_iwarp()
        });
        let starts_with = self.segment_start(known);
        if !known && starts_with == SegmentStart::None {
            return false;
        }
        if !known || starts_with == SegmentStart::Mpa {
            self.adopt_other_direction(flows, starts_with);
        }

        let Some(flow) = flows.find_or_add(self.scratch.fingerprint, &self.scratch.record.head.key) else {
            return false;
        };
        if self.take_segment(flow, starts_with) {
            E::enter(self, Stage::Walk, flows);
        }
        true
    }

    /// Gives the other direction its flow, and tells it whether it must carry markers.
    #[inline(never)]
    fn adopt_other_direction(&mut self, flows: &mut impl Flows, starts_with: SegmentStart) {
        *self.port_class(self.scratch.record.head.key.id) = 1;
        let markers = starts_with == SegmentStart::Mpa
            && self.frame.bytes(self.scratch.walk.segment.at).is_some_and(|mpa| Mpa::unpack(&mpa).markers);
        let key = &mut self.scratch.walk.other_direction;
        *key = self.scratch.record.head.key.reversed();
        if let Some(flow) = flows.find_or_add(key.fingerprint(self.env.settings().seed), key) {
            flow.stream().adopt();
            if starts_with == SegmentStart::Mpa {
                flow.stream().set_markers(markers);
            }
        }
    }

    /// Counts the segment, and returns whether it is new and its stream is tracked.
    #[inline(always)]
    fn take_segment(&mut self, flow: &mut Flow, starts_with: SegmentStart) -> bool {
        let segment = self.scratch.walk.segment;
        let identity = u64::from(segment.acknowledgement) << 32
            | u64::from(segment.length << 8 | u32::from(segment.flags));
        let serial = crate::layout::mix(identity ^ u64::from(segment.sequence)) as u32;
        self.scratch.walk.segment.starts_with = starts_with as u16;
        if !self.count_frame(flow, serial, identity) || !flow.is_tracked() {
            return false;
        }
        if self.scratch.record.head.traffic_class & 3 == CONGESTION_EXPERIENCED {
            E::add(&mut flow.counters[Counter::MARKED_REQUESTS], 1);
        }
        flow.stream().adopt();
        true
    }

    #[inline(always)]
    pub(super) fn walk(&mut self, flows: &mut impl Flows) -> bool {
        let Some(flow) = flows.find(self.scratch.fingerprint) else { return false };
        // A veth, or a NIC whose queues are being rebalanced, hands one stream to two CPUs at once.
        if !E::lock(&mut flow.lock) {
            self.scratch.totals.unframed += 1;
            return false;
        }
        if self.scratch.walk.segment.starts_with == SegmentStart::Mpa as u16 {
            self.handshake(flow);
        }
        let is_ending =
            self.scratch.walk.segment.flags as u8 & (Tcp::FIN | Tcp::RST) != 0 && flow.stream().end();
        if self.scratch.walk.segment.length != 0 {
            self.follow_bytes(flow);
            self.start_walk(flow, self.scratch.walk.segment.starts_with == SegmentStart::Fpdu as u16);
            if !E::repeat(FPDU_LIMIT, || E::enter(self, Stage::NextFpdu, &mut Held(flow))) {
                self.lose_framing(flow);
            }
            self.count_cut_headers(flow);
        }
        E::unlock(&mut flow.lock);
        is_ending
            && self
                .send(Ring::Rare, |record: &mut MpaRecord, _| (record.header, record.captured) = ([0; 20], 0))
    }

    #[inline(never)]
    fn handshake(&mut self, flow: &mut Flow) {
        let (frame, segment) = (self.frame, self.scratch.walk.segment);
        let Some(mpa) = Mpa::read(frame, segment.at) else { return };
        let size = Mpa::SIZE + u32::from(mpa.private_length);
        let (rejects, private_length) = (mpa.reject && mpa.is_reply(), size.min(segment.length) - Mpa::SIZE);
        if !flow.stream().open(segment.sequence, size) {
            return;
        }
        self.keep_headers(true);
        let sent = self.send(Ring::Rare, |record: &mut MpaRecord, _| {
            record.header = frame.bytes(segment.at).unwrap_or([0; 20]);
            record.captured = frame.copy(segment.at + Mpa::SIZE, private_length, &mut record.private);
        });
        self.scratch.totals.reject_frames += u64::from(rejects);
        self.scratch.totals.lost_rejects += u64::from(rejects && !sent);
    }

    /// Where the headers end: those of TCP, and of the MPA frame or FPDU that the segment starts with.
    #[inline(always)]
    pub(super) fn stream_headers_end(&self) -> u32 {
        let segment = &self.scratch.walk.segment;
        let size = match self.frame.bytes::<20>(segment.at) {
            Some(start) if segment.starts_with == SegmentStart::Mpa as u16 => {
                Mpa::SIZE + u32::from(Mpa::unpack(&start).private_length)
            }
            Some([a, b, c, d, ..]) if segment.starts_with == SegmentStart::Fpdu as u16 => {
                Fpdu::unpack(&[a, b, c, d]).headers_size()
            }
            _ => 0,
        };
        segment.at + size.min(segment.length)
    }

    #[inline(never)]
    fn follow_bytes(&mut self, flow: &mut Flow) {
        let segment = &self.scratch.walk.segment;
        if let Some(counter) = flow.stream().bytes.admit(segment.sequence, segment.length) {
            super::add_to::<E>(flow, counter, 1);
        }
    }
}
