//! Applies a response to the requests of its flow's partner, and emits what comes of it.

use ibwatch_common::wire::{
    Address, Opcode, Operation, Psn,
    transport::{Nak, rnr_wait_us},
};

use super::{
    Roce,
    health::Context,
    reads::LatestRead,
    requests::{Request, Response},
    state::FlowState,
};
use crate::{
    measure::flows::{Emission, Emissions, FlowId, Flows, Progress},
    model::{Atomic, Event, EventKind, Hex, NakContext, NakEvent, PairedBy, RefusedRequest, Span},
};

impl Roce {
    /// `id` is the flow that the response came on.
    #[inline(always)]
    pub(super) fn answer(&mut self, flows: &mut Flows, id: FlowId, response: &Response, out: &mut Emissions) {
        // Before the NAK takes the requests that it covers out of the count.
        let nak = response.nak.map(|kind| self.nak_event(flows, id, kind, response));
        if let Some(pairing) = flows.pairing(id) {
            self.complete(flows, flows.key(id).source, pairing, response, out);
        }
        if let Some(event) = nak {
            out.push(Emission::Event(event));
        }
    }

    #[inline]
    fn complete(
        &mut self,
        flows: &mut Flows,
        responder: Address,
        (flow, by): (FlowId, PairedBy),
        response: &Response,
        out: &mut Emissions,
    ) {
        let FlowState { requests, health, habit, latest_read, .. } = &mut self.states[flow];
        let is_guessed = by == PairedBy::Order;
        health.catch_up(response.at.steady, &mut Context { flow, is_paired: true, is_guessed, out });
        let (was_answered, largest) = (health.has_been_answered(), health.sizes.largest());

        if flows.carries_commands(flow) {
            let (previous, reach) = (response.previous.map(Psn::get), response.reach().get());
            let is_news = !response.is_sampled && response.nak.is_none() && previous != Some(reach);
            let covers_unseen =
                is_news && response.code == Opcode::ACKNOWLEDGE && requests.answerable(response).is_none();
            let progress = Progress::Acknowledged { previous, reach, at: response.at, covers_unseen };
            out.push(Emission::Progress(flow, progress));
        }

        let is_ahead = requests.latest_psn().is_some_and(|latest| response.psn.since(latest) > 0);
        if is_ahead && !response.is_sampled && response.code == Opcode::ACKNOWLEDGE && response.nak.is_none()
        {
            out.push(Emission::AcknowledgedUnseen(flow));
        }

        let others = self.pending - requests.len();
        let depth = requests.answer(
            response,
            #[inline(always)]
            |request, is_first_to_cover| {
                health.sizes.accepted(request);
                self.regions.note_accepted(responder, request);
                let span = Span { first: request.sent, last: response.at };
                // A message is counted at its first frame, and none is timed that was not counted.
                let is_counted = request.has_first || request.is_sampled;
                let is_timed = is_first_to_cover && is_counted && request.is_timed && !request.resent;
                if is_timed {
                    let is_named = response.nak.is_none() && response.psn == request.last_psn;
                    self.latencies.add((flow, habit), request.operation, span, is_named, out);
                }
                if request.operation == Operation::Read {
                    complete_read(flows, flow, latest_read, request, response, out);
                } else if request.operation.is_atomic() && !request.is_cut && !response.is_cut {
                    let latency = span.last.since(span.first).filter(|_| is_timed);
                    let atomic = atomic(request, response, flows, flow, latency);
                    out.push(Emission::Atomic { flow, atomic, at: response.at });
                }
            },
        );
        self.pending = others + requests.len();
        requests.spare_if_empty(&mut self.spares);
        if depth != 0 {
            flows.profile_mut(flow).note_pipeline(depth);
        }
        if response.nak.is_some() {
            requests.expect_resend(response.psn);
        }
        if let Some(begun) = requests.begun_by(response.reach()) {
            health.sizes.accepted(begun);
        }
        health.answered(response, requests, &mut Context { flow, is_paired: true, is_guessed, out });

        let payload = health.sizes.largest();
        if response.nak.is_none() && (!was_answered || payload > largest) {
            out.extend(health.opened().map(|opened| Emission::Working { flow, opened, payload }));
        }
        if health.is_recovering() {
            self.recovering.mark(flow);
        }
        if self.latencies.are_too_many() {
            self.latencies.judge(response.at, |id| self.states[id].habit, out);
        }
    }

    #[cold]
    fn nak_event(&self, flows: &Flows, id: FlowId, kind: Nak, response: &Response) -> Box<Event> {
        Box::new(Event { at: response.at, kind: EventKind::Nak(self.nak(flows, id, kind, response)) })
    }

    fn nak(&self, flows: &Flows, id: FlowId, kind: Nak, response: &Response) -> NakEvent {
        let [from, to] = flows.ends(id);
        let wait_ns = (kind == Nak::Rnr).then(|| 1000 * u64::from(rnr_wait_us(response.syndrome)));
        let (psn, context) = (response.psn.get(), NakContext::default());
        let nak = NakEvent { from, to, kind, psn, wait_ns, request: None, context };
        let Some(state) = flows.partner(id).map(|flow| &self.states[flow]) else { return nak };
        let context = NakContext { has_no_rnr_retries: state.has_no_rnr_retries, ..context };
        let Some(request) = state.requests.containing(response.psn) else {
            return NakEvent { context, ..nak };
        };

        let takes_a_slot = kind == Nak::InvalidRequest && !request.operation.is_acknowledged();
        let context = NakContext {
            // A NAK in mid-message shows that full frames were accepted.
            unproven_mtu: (state.health.sizes.unproven_mtu(request, flows.profile(id).mtu))
                .filter(|_| !request.has_first || response.psn == request.first_psn),
            needs_no_buffer: request.needs_no_buffer(),
            outstanding: takes_a_slot.then(|| state.requests.depth_at(response.psn) as u16),
            agreed_read_depth: state.agreed_read_depth,
            key_use: self
                .regions
                .compare(from.address, request)
                .filter(|_| kind == Nak::Access && !flows.is_guessed(id)),
            ..context
        };
        let mut request = request.refused();
        if flows.is_guessed(id) {
            // Flows in lockstep make like requests, but each to its own memory.
            request = RefusedRequest { rkey: None, remote_address: None, ..request };
        }
        NakEvent { request: Some(request), context, ..nak }
    }
}

#[inline(never)]
fn complete_read(
    flows: &mut Flows,
    flow: FlowId,
    latest: &mut Option<Box<LatestRead>>,
    request: &Request,
    response: &Response,
    out: &mut Emissions,
) {
    if flows.carries_commands(flow) {
        let span = Span { first: request.sent, last: response.at };
        out.push(Emission::Progress(flow, Progress::Read((request.rkey, request.remote_address), span)));
    }
    let read = LatestRead::new(request, response, latest.as_deref(), flows.profile_mut(flow));
    **latest.get_or_insert_with(|| Box::new(read)) = read;
}

#[inline(never)]
fn atomic(
    request: &Request,
    response: &Response,
    flows: &Flows,
    flow: FlowId,
    latency_ns: Option<u64>,
) -> Box<Atomic> {
    let (original, ends) = (response.original, flows.ends(flow));
    let swapped = (request.operation == Operation::CmpSwap).then_some(original == request.compare);
    Box::new(Atomic {
        requester: ends[0],
        responder: ends[1],
        op: request.operation,
        rkey: request.rkey,
        remote_address: Hex(request.remote_address),
        operand: Hex(request.operand),
        operand_mask: None,
        compare: swapped.map(|_| Hex(request.compare)),
        compare_mask: None,
        original: Hex(original),
        result: Hex(match swapped {
            None => original.wrapping_add(request.operand),
            Some(true) => request.operand,
            Some(false) => original,
        }),
        swapped,
        latency_ns,
    })
}
