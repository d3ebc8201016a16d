//! The parser for RoCE and native InfiniBand, from the BTH on.

use super::{
    context::{LockedStage, Parser, Stage},
    copies::identity,
    env::{Env, Flows, NoFlows, is_tracked},
    lock::Lock,
    reliable::{PsnTracker, RESTART_DISTANCE},
    run::end_run,
    sampling::Sampler,
    scratch::Located,
};
use crate::{
    layout::{Counter, Flow, MadRecord, Purpose, Ring, Sent, State, TransportRecord, Unrecorded},
    wire::{
        Frame, Header, Opcode, Operation, Psn, Role, Shape,
        cm::{self, OwnQp},
        mad::{self, GENERAL_SERVICES_QP, MAD_SIZE, Mad},
        network::CONGESTION_EXPERIENCED,
        rmpp::Rmpp,
        transport::{Aeth, AtomicAckEth, AtomicEth, Bth, Deth, ICRC_SIZE, Nak, Reth},
    },
};

const PSN_BITS: u32 = 24;
/// PSNs are sampled in blocks, so that a short message is mostly kept whole.
const PSNS_PER_BLOCK: u32 = 8;
/// A flow's first records are exempt from sampling, so that it is paired at once.
const EARLY_RECORDS: u8 = 2;
/// One response in this many 2^24 ns is exempt too, so that sampling never looks like silence.
const SIGN_OF_LIFE: u16 = 16;

/// What a flow's hints keep above the PSN of its latest response.
mod answered {
    /// How many responses were exempt from sampling.
    pub const EARLY: u8 = 3;
    /// Counts the messages that were answered, up to two, since the responses last went back.
    pub const ONCE: u8 = 1 << 2;
    pub const TWICE: u8 = 2 * ONCE;
    pub const WENT_BACK: u8 = 1 << 4;
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Returns whether the frame is RDMA.
    #[inline(always)]
    pub(super) fn transport(&mut self, flows: &mut impl Flows<E::Counters>) -> bool {
        match self.read_transport() {
            Ok(shape) => {
                self.packet(shape, flows);
                true
            }
            Err(is_rdma) => is_rdma,
        }
    }

    /// Fills in the record. Where it cannot, it counts why, and says whether the frame is RDMA all the same.
    #[inline(always)]
    pub(super) fn read_transport(&mut self) -> Result<&'static Shape, bool> {
        let (at, length) = (self.scratch.offsets.transport_at, self.scratch.offsets.transport_length);
        let Some(bth) = Bth::read(self.frame, at) else {
            let is_cut = self.scratch.offsets.cut != 0 && length >= Bth::SIZE + ICRC_SIZE;
            return Err(if is_cut { self.count_cut() } else { self.count_malformed() });
        };
        let shape = Opcode(bth.opcode).shape();
        let overhead = u32::from(shape.payload) + u32::from(bth.pad) + ICRC_SIZE;
        if bth.version != 0 || length < overhead {
            return Err(self.count_malformed());
        }

        let record = &mut self.scratch.record;
        (record.opcode, record.psn, record.payload) =
            (bth.opcode, Psn::new(bth.psn), (length - overhead) as u16);
        (record.source_port, record.partition_key) = (self.scratch.offsets.source_port, bth.partition_key);
        record.flags = u16::from(bth.ack_request) * TransportRecord::ACK_REQUESTED;
        record.head.traffic_class |= u8::from(bth.fecn) * CONGESTION_EXPERIENCED;
        if self.read_extensions(shape).is_none() {
            if self.scratch.offsets.cut == 0 {
                return Err(self.count_malformed());
            }
            self.scratch.record.flags |= TransportRecord::CUT;
            self.count_cut();
        }
        Ok(shape)
    }

    #[inline(always)]
    fn count_malformed(&mut self) -> bool {
        self.scratch.totals.malformed += 1;
        false
    }

    #[inline(always)]
    fn count_cut(&mut self) -> bool {
        self.scratch.totals.cut += 1;
        true
    }

    /// Reads what the record needs of the extension headers. None if the frame ends among them.
    #[inline(always)]
    fn read_extensions(&mut self, shape: &Shape) -> Option<()> {
        let (frame, record) = (self.frame, &mut self.scratch.record);
        (record.remote_address, record.atomic_data, record.compare) = (0, 0, 0);
        (record.rkey, record.dma_length, record.syndrome) = (0, 0, 0);
        self.scratch.distinguisher = 0;
        if u32::from(shape.payload) == Bth::SIZE {
            return Some(());
        }
        let at = |offset| self.scratch.offsets.transport_at + u32::from(offset);
        if shape.reth != 0 {
            let reth = Reth::read(frame, at(shape.reth))?;
            (record.remote_address, record.rkey, record.dma_length) =
                (reth.remote_address, reth.rkey, reth.length);
            self.scratch.distinguisher = reth.length.into();
        } else if shape.aeth != 0 {
            let aeth = Aeth::read(frame, at(shape.aeth))?;
            (record.syndrome, self.scratch.distinguisher) = (aeth.syndrome, aeth.msn.into());
            if shape.atomic_ack_eth != 0 {
                record.atomic_data = AtomicAckEth::read(frame, at(shape.atomic_ack_eth))?.original;
            }
        } else if shape.atomic_eth != 0 {
            let atomic = AtomicEth::read(frame, at(shape.atomic_eth))?;
            (record.remote_address, record.rkey) = (atomic.remote_address, atomic.rkey);
            (record.atomic_data, record.compare) = (atomic.operand, atomic.compare);
        } else if shape.deth != 0 {
            self.scratch.distinguisher = Deth::read(frame, at(shape.deth))?.source_qp.into();
        }
        frame.bytes::<4>(at(shape.payload) - 4).map(drop)
    }

    #[inline(always)]
    fn packet(&mut self, shape: &Shape, flows: &mut impl Flows<E::Counters>) {
        let Some(flow) = &flows.find_or_add(self.scratch.fingerprint, &self.scratch.record.head.key) else {
            return;
        };
        let record = &self.scratch.record;
        let identity = identity(
            self.scratch.distinguisher,
            record.source_port,
            record.payload,
            record.syndrome,
            record.opcode,
        );
        if !self.count_frame(flow, serial(record.psn, shape), identity) {
            return;
        }
        count_mark::<E>(&self.scratch.record, shape, &flow.body.counters);
        match shape.role {
            Role::Reliable if is_tracked::<E>(flow) => {
                if self.request(shape, flow) && self.locate_command(shape, E::load(&flow.head.hints.storage))
                {
                    E::enter(self, Stage::Storage, flows);
                }
            }
            Role::Unreliable if self.scratch.record.head.key.id <= GENERAL_SERVICES_QP && shape.deth != 0 => {
                E::enter(self, Stage::Management, flows);
            }
            Role::Reliable | Role::Unreliable => self.count_operation(shape, &flow.body.counters),
            Role::Response => {
                self.response(shape, flow);
                if self.locate_command(shape, E::load(&flow.head.hints.storage)) {
                    E::enter(self, Stage::Storage, flows);
                }
            }
            Role::CongestionNotice => E::count(&flow.body.counters, Counter::CNPS, 1),
            Role::Unknown => self.scratch.totals.unknown_opcodes += 1,
        }
    }

    /// Whether the payload may start with a storage protocol's header. If so, it notes where that is.
    #[inline(always)]
    fn locate_command(&mut self, shape: &Shape, memory: u8) -> bool {
        let (record, at) =
            (&self.scratch.record, self.scratch.offsets.transport_at + u32::from(shape.payload));
        let is_send = shape.role == Role::Reliable && shape.operation == Operation::Send;
        if !shape.first
            || record.payload == 0
            || !self.may_be_storage(memory, is_send, at, record.payload.into())
        {
            return false;
        }
        self.scratch.storage.located = Located {
            at,
            position: record.psn.get(),
            available: record.payload,
            length: record.payload,
            is_send: is_send.into(),
            is_whole: shape.last.into(),
            is_first_send: is_send.into(),
            awaits_ack: (record.has(TransportRecord::ACK_REQUESTED) || !shape.last).into(),
        };
        true
    }

    /// A message counts at its first frame, so one that never gets to its last counts too.
    #[inline(always)]
    pub(super) fn count_operation(&self, shape: &Shape, counters: &E::Counters) {
        if shape.first {
            E::count_chosen(counters, Counter::operations(shape.operation), 1);
        }
        if let Some(bytes) = Counter::operation_bytes(shape.operation) {
            let record = &self.scratch.record;
            let length =
                if shape.operation == Operation::Read { record.dma_length } else { record.payload.into() };
            E::count_chosen(counters, bytes, length.into());
        }
    }

    /// Returns whether the request is new.
    #[inline(always)]
    fn request(&mut self, shape: &Shape, flow: &Flow<'_, impl Lock<Value: State>, E::Counters>) -> bool {
        let Some(makes_record) = self.admit(shape, flow) else {
            // Without the PSNs, a new request cannot be told from a retransmission.
            self.scratch.totals.contended += 1;
            return false;
        };
        if self.scratch.record.has(TransportRecord::REPEAT) {
            if !self.is_certain_resend() {
                return false;
            }
            E::count(&flow.body.counters, Counter::RETRANSMITTED, 1);
            self.may_cause_repeats();
        } else {
            self.count_operation(shape, &flow.body.counters);
        }
        if makes_record {
            self.make_record();
        }
        !self.scratch.record.has(TransportRecord::REPEAT)
    }

    /// Returns whether the request makes a record. None if the flow's lock cannot be had.
    #[inline(always)]
    fn admit(
        &mut self,
        shape: &Shape,
        flow: &Flow<'_, impl Lock<Value: State>, E::Counters>,
    ) -> Option<bool> {
        let mut guard = flow.body.state.lock();
        let state = &mut **guard.as_mut()?;
        end_run::<E, _>(flow, psns(state));
        let (is_read, now) = (shape.operation == Operation::Read, self.scratch.sighting.now);
        if !psns(state).admit_in_order(&self.scratch.record, is_read, now) {
            if !E::enter_locked(self, LockedStage::FirstRequest, &flow.body.counters, state.whole()) {
                E::enter_locked(self, LockedStage::OutOfOrder, &flow.body.counters, state.whole());
            } else if self.scratch.record.has(TransportRecord::RESTART) {
                E::store(&flow.head.hints.responses, 0);
                E::store(&flow.head.hints.storage, 0);
            }
        }
        if shape.last && !self.scratch.record.has(TransportRecord::REPEAT) && psns(state).count_message() {
            E::enter_locked(self, LockedStage::SecondMessage, &flow.body.counters, state.whole());
        }
        let (record, tracker) = (&self.scratch.record, psns(state));
        if !shape.last {
            tracker.learn_mtu(record.payload);
            self.begin_run(shape, flow.head, tracker);
        }
        let mut is_exempt = record.has(TransportRecord::REWIND | TransportRecord::RESTART);
        let makes_record = shape.first || shape.last || is_exempt;
        if makes_record && tracker.early_records < EARLY_RECORDS {
            tracker.early_records += 1;
            is_exempt = true;
        }
        Some(makes_record && self.sample(shape, flow, is_exempt))
    }

    /// Under the lock. Returns whether the request makes a record. A new message that makes none is counted instead.
    #[inline(always)]
    fn sample<L>(&mut self, shape: &Shape, flow: &Flow<'_, L, E::Counters>, is_exempt: bool) -> bool {
        let record = &mut self.scratch.record;
        let sampler = Sampler::new(&self.env, &record.head.key);
        if !sampler.is_active() {
            return true;
        }
        let is_kept = is_exempt || sampler.keeps(record.psn.get() / PSNS_PER_BLOCK);
        record.flags |= TransportRecord::SAMPLED | (u16::from(!is_kept) * TransportRecord::ONLY_FOR_WAITS);
        let Some(purpose) =
            Purpose::of(shape, record.payload).filter(|_| !record.has(TransportRecord::REPEAT))
        else {
            return is_kept;
        };
        let (before, now) =
            (Unrecorded(E::load(&flow.body.unrecorded)), sampler.quantum(self.env.rough_now()));
        let is_due = is_kept || !before.has_quantum_of(now);
        // With its first frame, a message shows the port's rate.
        if !shape.last {
            return is_due;
        }
        let counted = before.with_one_more(purpose).filter(|_| !is_due);
        (record.unrecorded, record.quantum_ns) = (now.with_counts_of(before), sampler.quantum_ns());
        E::store(&flow.body.unrecorded, counted.unwrap_or(now).0);
        counted.is_none()
    }

    #[inline(always)]
    fn response<L>(&mut self, shape: &Shape, flow: &Flow<'_, L, E::Counters>) {
        self.may_cause_repeats();
        let record = &mut self.scratch.record;
        // If the capture cut off the AETH, an ACK cannot be told from a NAK.
        if shape.aeth == 0
            || (record.has(TransportRecord::CUT) && Opcode(record.opcode).code() == Opcode::ACKNOWLEDGE)
        {
            return;
        }
        let nak = count_nak::<E>(record, &flow.body.counters);
        if !is_tracked::<E>(flow) {
            return;
        }

        // A NAK, and the first frame of a read response, acknowledge only the PSNs before their own.
        let reach = record.psn.plus(if nak.is_some() || !shape.last { -1 } else { 0 });
        // No lock: two responses that race name the same predecessor, but then either one gives the
        // same latency.
        let before = E::load(&flow.head.hints.responses);
        let (mut seen, progress) = ((before >> PSN_BITS) as u8, reach.since(Psn::new(before)));
        let early = seen & answered::EARLY;
        if early != 0 && progress as u32 > RESTART_DISTANCE {
            seen = answered::WENT_BACK;
        }
        let is_answer = nak.is_none() && shape.last && (progress != 0 || early == 0);
        let is_counted = is_answer && seen & answered::TWICE == 0;
        seen += u8::from(is_counted) * answered::ONCE;
        let counted = if nak.is_some() { early.max(1) } else { (early + 1).min(EARLY_RECORDS) };
        E::store(
            &flow.head.hints.responses,
            u32::from(seen & !answered::EARLY | counted) << PSN_BITS | reach.get(),
        );
        if is_counted && seen & answered::TWICE != 0 {
            self.scratch.sighting.went_back = seen & answered::WENT_BACK;
            E::enter(self, Stage::SecondAnswer, &mut NoFlows);
        }
        let record = &mut self.scratch.record;
        record.previous = Psn::new(before);
        if early == 0 {
            record.flags |= TransportRecord::FIRST_RESPONSE;
        }
        let sampler = Sampler::new(&self.env, &record.head.key);
        if nak.is_none() && early >= EARLY_RECORDS && sampler.is_active() {
            let from =
                if record.psn.since(record.previous) > 0 { record.previous.plus(1) } else { record.psn };
            let now = (self.env.rough_now() >> 24) as u16;
            if now.wrapping_sub(E::load(&flow.head.hints.response_recorded_at)) < SIGN_OF_LIFE
                && !sampler.keeps_any(from.get() / PSNS_PER_BLOCK, record.psn.get() / PSNS_PER_BLOCK)
            {
                return;
            }
            E::store(&flow.head.hints.response_recorded_at, now);
        }
        self.scratch.record.flags |= u16::from(sampler.is_active()) * TransportRecord::SAMPLED;
        self.make_record();
    }

    #[inline(always)]
    fn make_record(&mut self) {
        _ = if E::HAS_VERIFIER { E::enter(self, Stage::Record, &mut NoFlows) } else { self.send_transport() };
    }

    #[inline(always)]
    pub(super) fn send_transport(&mut self) -> bool {
        let ring = if Nak::from_syndrome(self.scratch.record.syndrome).is_some() {
            Ring::Rare
        } else {
            Ring::Timing
        };
        self.keep_headers(true);
        self.scratch.record.macs = self.macs();
        self.stamp();
        self.scratch.record.set_kind();
        let sent = self.env.send_whole(ring, &self.scratch.record);
        self.scratch.totals.lost[ring as usize] += u64::from(!sent);
        sent
    }

    #[inline(always)]
    pub(super) fn management(&mut self, flows: &mut impl Flows<E::Counters>) -> Option<()> {
        let shape = Opcode(self.scratch.record.opcode).shape();
        let (frame, at) = (self.frame, self.scratch.offsets.transport_at + u32::from(shape.payload));
        let length = u32::from(self.scratch.record.payload);
        let mad = Mad::read(frame, at).filter(|_| length >= Mad::SIZE)?;
        let deth_at = self.scratch.offsets.transport_at + u32::from(shape.deth);
        let source_qp = Deth::unpack(&frame.bytes(deth_at)?).source_qp;
        let attribute = if mad.class == mad::class::CONNECTION_MANAGER { mad.attribute } else { 0 };

        self.keep_headers(true);
        let sent = self.send(Ring::Rare, |record: &mut MadRecord, _| {
            record.source_qp = source_qp;
            record.captured = frame.copy(at, length, &mut record.bytes);
        });

        let own_qp_at = match attribute {
            cm::attribute::REQ => OwnQp::IN_REQ,
            cm::attribute::REP => OwnQp::IN_REP,
            cm::attribute::REJ => {
                self.scratch.totals.reject_frames += 1;
                self.scratch.totals.lost_rejects += u64::from(!sent);
                return None;
            }
            _ => return None,
        };
        // The sender's QP starts afresh, whatever PSNs it has been sent before.
        let own = OwnQp::unpack(&frame.bytes(at + Mad::SIZE + own_qp_at)?);
        let towards_sender = self.scratch.record.head.key.opposite(own.qp);
        let flow = &flows.find(towards_sender.fingerprint(self.env.settings().seed))?;
        E::store(&flow.head.hints.responses, 0);
        E::store(&flow.head.hints.storage, 0);
        let Some(mut state) = flow.body.state.lock() else {
            self.scratch.totals.contended += 1;
            return None;
        };
        end_run::<E, _>(flow, psns(&mut *state));
        psns(&mut *state).forget();
        Some(())
    }

    /// Where the headers end. A connection manager's message is all header, private data included.
    #[inline(always)]
    pub(super) fn transport_headers_end(&self) -> u32 {
        let (record, shape) = (&self.scratch.record, Opcode(self.scratch.record.opcode).shape());
        let end = self.scratch.offsets.transport_at + u32::from(shape.payload);
        if shape.deth == 0 || record.head.key.id > GENERAL_SERVICES_QP {
            return end;
        }
        let is_cm = self
            .frame
            .bytes(end)
            .is_some_and(|mad| Mad::unpack(&mad).class == mad::class::CONNECTION_MANAGER);
        end + if is_cm { MAD_SIZE as u32 } else { Mad::SIZE + Rmpp::SIZE }
    }
}

/// Puts a flow's frames side by side in the memory of recent ones.
#[inline(always)]
pub(super) fn serial(psn: Psn, shape: &Shape) -> u32 {
    2 * psn.get() + u32::from(shape.role == Role::Response)
}

#[inline(always)]
pub(super) fn count_mark<E: Env>(record: &TransportRecord, shape: &Shape, counters: &E::Counters) {
    if record.head.traffic_class & 3 == CONGESTION_EXPERIENCED {
        let is_response = shape.role == Role::Response;
        E::count_chosen(
            counters,
            if is_response { Counter::MARKED_RESPONSES } else { Counter::MARKED_REQUESTS },
            1,
        );
    }
}

#[inline(always)]
pub(super) fn count_nak<E: Env>(record: &TransportRecord, counters: &E::Counters) -> Option<Nak> {
    let nak = Nak::from_syndrome(record.syndrome)?;
    E::count_chosen(counters, Counter::naks(nak), 1);
    Some(nak)
}

#[inline(always)]
fn psns(state: &mut impl State) -> &mut PsnTracker {
    bytemuck::must_cast_mut(state.start())
}
