//! The parser for iWARP: which TCP segments carry it ([`recognise`]), where each direction stands in
//! its stream ([`state`]), the walk from one FPDU to the next ([`walk`]), and what each FPDU means
//! ([`message`]).

mod message;
mod recognise;
mod state;
mod walk;

pub(super) use bytemuck::Zeroable;
use recognise::SegmentStart;
use state::Stream;

use super::{
    context::{LockedStage, Parser, Stage},
    env::{Env, Flows, is_tracked},
    lock::Lock,
};
use crate::{
    layout::{Counter, FlowState, Hints, MpaRecord, Ring, State},
    wire::{
        Frame, Header,
        iwarp::{Fpdu, Mpa},
        network::{CONGESTION_EXPERIENCED, Tcp},
        storage::Memory,
    },
};

/// Enough for 64 KiB of the smallest FPDUs.
const FPDU_LIMIT: u32 = 4096;

impl<F: Frame, E: Env> Parser<'_, F, E> {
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
    pub(super) fn segment(&mut self, flows: &mut impl Flows<E::Counters>) -> bool {
        if !self.read_segment() || !E::enter(self, Stage::Identify, flows) {
            return false;
        }
        let flags = self.scratch.walk.segment.flags as u8;
        let known = flows.find(self.scratch.fingerprint).is_some_and(|flow| {
            if flags & Tcp::SYN != 0 {
                self.forget_connection(&flow.head.hints, &flow.body.state);
            }
            E::load(flow.head.hints.is_iwarp()) != 0
        });
        let starts_with = self.segment_start(known);
        if !known && starts_with == SegmentStart::None {
            return false;
        }
        if !known || starts_with == SegmentStart::Mpa {
            self.adopt_other_direction(flows, starts_with);
        }

        if self.take_segment(flows, starts_with) {
            E::enter(self, Stage::Walk, flows);
            if self.scratch.storage.count != 0 {
                self.take_deferred_payloads(flows);
            }
        }
        true
    }

    /// The ports have gone to a new connection, which has to show again that it is iWARP.
    #[inline(never)]
    fn forget_connection(&mut self, hints: &Hints, state: &impl Lock<Value: State>) {
        E::store(hints.is_iwarp(), 0);
        E::store(hints.stream(), 0);
        E::store(&hints.storage, 0);
        match state.lock() {
            Some(mut state) => *state.whole() = FlowState::zeroed(),
            // The new connection's MPA frame clears the state too.
            None => self.scratch.totals.unframed += 1,
        }
    }

    /// Gives the other direction its flow, and tells it whether it must carry markers.
    #[inline(never)]
    fn adopt_other_direction(&mut self, flows: &mut impl Flows<E::Counters>, starts_with: SegmentStart) {
        E::store(self.port_class(self.scratch.record.head.key.id), 1);
        let markers = starts_with == SegmentStart::Mpa
            && self.frame.bytes(self.scratch.walk.segment.at).is_some_and(|mpa| Mpa::unpack(&mpa).markers);
        let key = &mut self.scratch.walk.other_direction;
        *key = self.scratch.record.head.key.reversed();
        if let Some(flow) = flows.find_or_add(key.fingerprint(self.env.settings().seed), key) {
            E::store(flow.head.hints.is_iwarp(), 1);
            if starts_with == SegmentStart::Mpa {
                E::store(flow.head.hints.stream(), u16::from(markers) * Hints::MARKERS);
            }
        }
    }

    /// Counts the segment, and returns whether it is new and its stream is tracked. A call, so that the walk has its stack.
    #[inline(never)]
    fn take_segment(&mut self, flows: &mut impl Flows<E::Counters>, starts_with: SegmentStart) -> bool {
        let Some(flow) = &flows.find_or_add(self.scratch.fingerprint, &self.scratch.record.head.key) else {
            return false;
        };
        let segment = self.scratch.walk.segment;
        let identity = u64::from(segment.acknowledgement) << 32
            | u64::from(segment.length << 8 | u32::from(segment.flags));
        let serial = crate::layout::mix(identity ^ u64::from(segment.sequence)) as u32;
        self.scratch.walk.segment.starts_with = starts_with as u16;
        if !self.count_frame(flow, serial, identity) || !is_tracked::<E>(flow) {
            return false;
        }
        if self.scratch.record.head.traffic_class & 3 == CONGESTION_EXPERIENCED {
            E::count(&flow.body.counters, Counter::MARKED_REQUESTS, 1);
        }
        E::store(flow.head.hints.is_iwarp(), 1);
        let storage = &mut self.scratch.storage;
        (storage.memory, storage.count) = (E::load(&flow.head.hints.storage), 0);
        if storage.memory & Memory::FROM_SERVER != 0 {
            self.note_tcp_ack(&flow.head.hints.responses);
        }
        true
    }

    #[inline(always)]
    pub(super) fn walk(&mut self, flows: &mut impl Flows<E::Counters>) -> bool {
        let segment = &self.scratch.walk.segment;
        let (has_data, ends) = (segment.length != 0, segment.flags as u8 & (Tcp::FIN | Tcp::RST) != 0);
        if !has_data && !ends {
            return false;
        }
        let Some(flow) = flows.find(self.scratch.fingerprint) else { return false };
        // A veth, or a NIC whose queues are being rebalanced, hands one stream to two CPUs at once.
        let Some(mut state) = flow.body.state.lock() else {
            E::store(flow.head.hints.stream(), E::load(flow.head.hints.stream()) | Hints::DROPPED_SEGMENT);
            self.scratch.totals.unframed += 1;
            return false;
        };
        let stream: &mut Stream = bytemuck::must_cast_mut(state.whole());
        if self.scratch.walk.segment.starts_with == SegmentStart::Mpa as u16 {
            self.handshake(stream);
        }
        let is_ending = ends && stream.end();
        if has_data {
            stream.set_markers(E::load(flow.head.hints.stream()) & Hints::MARKERS != 0);
            self.follow_bytes(&flow.body.counters, stream);
            let aligned = self.scratch.walk.segment.starts_with == SegmentStart::Fpdu as u16;
            self.start_walk(stream, aligned, E::load(flow.head.hints.stream()) & Hints::DROPPED_SEGMENT != 0);
            let next = || {
                E::enter_locked(
                    self,
                    LockedStage::NextFpdu,
                    &flow.body.counters,
                    bytemuck::must_cast_mut(stream),
                )
            };
            if !E::repeat(FPDU_LIMIT, next) {
                self.lose_framing(stream);
            }
            self.count_cut_headers(stream);
        }
        drop(state);
        is_ending
            && self
                .send(Ring::Rare, |record: &mut MpaRecord, _| (record.header, record.captured) = ([0; 20], 0))
    }

    #[inline(never)]
    fn handshake(&mut self, stream: &mut Stream) {
        let (frame, segment) = (self.frame, self.scratch.walk.segment);
        let Some(mpa) = Mpa::read(frame, segment.at) else { return };
        let size = Mpa::SIZE + u32::from(mpa.private_length);
        let (rejects, private_length) = (mpa.reject && mpa.is_reply(), size.min(segment.length) - Mpa::SIZE);
        if !stream.open(segment.sequence, size) {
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
    fn follow_bytes(&mut self, counters: &E::Counters, stream: &mut Stream) {
        let segment = &self.scratch.walk.segment;
        if let Some(counter) = stream.bytes.admit(segment.sequence, segment.length)
            && (counter != Counter::RETRANSMITTED || self.is_certain_resend())
        {
            E::count_chosen(counters, counter, 1);
        }
    }
}
