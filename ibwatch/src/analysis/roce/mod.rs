//! The reliable transport of RoCE and InfiniBand: joins responses to their requests.

mod health;
mod pairing;
mod requests;
mod source_ports;
mod state;
#[cfg(test)]
mod testing;

use ibwatch_common::{
    layout::{FlowKey, TransportRecord},
    wire::{
        Opcode, Operation, Role,
        transport::{Nak, rnr_wait_us},
    },
};
use pairing::{Basis, QpPairer};
use requests::{Request, Response};
use state::FlowState;

use super::flows::{Emission, FlowId, Flows, PerFlow, Profile};
use crate::model::{
    Atomic, ChangeSet, End, Event, EventKind, Hex, Limit, Moment, NakEvent, Span, time::SECOND,
};

/// How many requests may be pending on all flows together. Past it, each new one displaces its flow's oldest.
const PENDING_LIMIT: usize = 1 << 18;
/// A requester that has not resent for this long has given up. The longest timeout in use is 17 s.
const GIVEN_UP: u64 = 20 * SECOND;

#[derive(Default)]
pub struct Roce {
    states: PerFlow<FlowState>,
    pairer: QpPairer,
    /// Flows whose profile may have changed since it was last emitted.
    changed: ChangeSet,
    /// Flows that have resent, or been silent, since the last tick.
    resending: ChangeSet,
    pending: usize,
    pending_dropped: u64,
}

impl Roce {
    pub fn record(
        &mut self,
        flows: &mut Flows,
        record: &TransportRecord,
        at: Moment,
        out: &mut Vec<Emission>,
    ) {
        let Some(id) = flows.touch(&record.head.key, at) else { return };
        if record.has(TransportRecord::RESTART) {
            self.restart(flows, id, out);
        }
        let (shape, profile) = (Opcode(record.opcode).shape(), &mut self.states[id].profile);
        profile.note(&record.head);
        profile.source_port = record.source_port;
        if !shape.last {
            profile.mtu = Some(record.payload);
        }
        self.changed.mark(id);
        if shape.role == Role::Response {
            self.response(flows, id, Response::new(record, at), out);
        } else {
            self.request(flows, id, record, at, out);
        }
    }

    /// The connection manager has named both QPs.
    pub fn connect(
        &mut self,
        flows: &mut Flows,
        keys: [FlowKey; 2],
        path_mtu: Option<u16>,
        now: Moment,
        out: &mut Vec<Emission>,
    ) {
        let [Some(one), Some(other)] = keys.map(|key| flows.touch(&key, now)) else { return };
        for id in [one, other] {
            self.end_connection(flows, id, out);
        }
        for id in [one, other] {
            self.states[id].profile.agreed_mtu = path_mtu;
            self.changed.mark(id);
        }
        self.pairer.pair(flows, &self.states, one, other, Basis::Handshake);
    }

    /// The host's QP table has named both QPs.
    pub fn confirm(&mut self, flows: &mut Flows, pair: [FlowId; 2], out: &mut Vec<Emission>) {
        let released = self.pairer.confirm(flows, &self.states, pair);
        self.deliver(flows, released, out);
    }

    /// When the oldest response came that still waits to be paired.
    pub fn holding_since(&self) -> Option<u64> {
        self.pairer.holding_since()
    }

    /// Pairs on the best evidence the flows whose responses have waited long enough by `now`, or all.
    pub fn release_held(&mut self, flows: &mut Flows, now: Option<Moment>, out: &mut Vec<Emission>) {
        let released = self.pairer.settle_overdue(flows, &self.states, now);
        self.deliver(flows, released, out);
    }

    pub fn emit_profiles(&mut self, out: &mut Vec<Emission>) {
        // The ID of one that has expired may belong to another transport by now.
        let is_known = |profile: &Profile| profile.records != 0 || profile.agreed_mtu.is_some();
        let changed = self.changed.take().into_iter().filter(|&id| is_known(&self.states[id].profile));
        out.extend(changed.map(|id| self.profile(id)));
    }

    /// Tells which flows are silent, and which no longer are.
    pub fn tick(&mut self, now: Moment, out: &mut Vec<Emission>) {
        for id in self.resending.take() {
            let FlowState { health, silent_at, .. } = &mut self.states[id];
            if let Some(silence) = health.silence().filter(|silence| now.age_of(silence.latest) <= GIVEN_UP) {
                *silent_at = Some(silence.psn);
                out.push(Emission::Silent(id, silence));
                self.resending.mark(id);
            } else if silent_at.take_if(|psn| health.has_got_past(*psn)).is_some() {
                out.push(Emission::Answered(id));
            }
        }
    }

    /// Drops all that is pending on a flow and its partner.
    pub fn end_connection(&mut self, flows: &mut Flows, id: FlowId, out: &mut Vec<Emission>) {
        for id in flows.with_partner(id) {
            out.push(self.profile(id));
            self.pairer.forget(flows, id);
            self.pending -= self.states.take(id).requests.len();
        }
        flows.end_connection(id, out);
    }

    pub fn turned_away(&self) -> (Limit, u64) {
        (Limit::PendingOperations, self.pending_dropped)
    }

    fn profile(&self, id: FlowId) -> Emission {
        let state = &self.states[id];
        Emission::Profile(id, Profile { is_recovering: state.health.is_recovering(), ..state.profile })
    }

    /// The step has noticed that the flow's QP number belongs to a new connection.
    fn restart(&mut self, flows: &mut Flows, id: FlowId, out: &mut Vec<Emission>) {
        if self.states[id].restart_expected {
            return;
        }
        let partner = flows.partner(id);
        self.end_connection(flows, id, out);
        if let Some(partner) = partner {
            self.states[partner].restart_expected = true;
        }
    }

    fn request(
        &mut self,
        flows: &mut Flows,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
        out: &mut Vec<Emission>,
    ) {
        let (state, paired) = (&mut self.states[id], flows.partner(id).is_some());
        state.restart_expected = false;
        if record.has(TransportRecord::REPEAT) || state.silent_at.is_some() {
            self.resending.mark(id);
        }
        if record.has(TransportRecord::REPEAT) {
            let request = state.requests.mark_resent(record.psn);
            state.health.resent(record, request, at, state.profile.mtu);
            return;
        }

        out.extend(state.health.requested(record.psn, paired).map(|stall| Emission::Stalled(id, stall)));
        self.pending -= state.requests.len();
        self.pending_dropped += state.requests.add(record, at, self.pending >= PENDING_LIMIT);
        self.pending += state.requests.len();
        if paired && !record.has(TransportRecord::SAMPLED) {
            state.profile.note_pipeline(state.requests.depth());
        }
        self.pairer.requested(flows, &self.states, id);
    }

    fn response(&mut self, flows: &mut Flows, id: FlowId, response: Response, out: &mut Vec<Emission>) {
        if self.pairer.is_settled(flows, &self.states, id, &response) {
            self.answer(flows, id, &response, out);
        } else {
            let released = self.pairer.hold(flows, &self.states, id, response);
            self.deliver(flows, released, out);
        }
    }

    fn deliver(&mut self, flows: &Flows, mut released: Vec<(FlowId, Response)>, out: &mut Vec<Emission>) {
        released.sort_by_key(|(_, response)| response.at.steady);
        for (id, response) in released {
            self.answer(flows, id, &response, out);
        }
    }

    /// Applies a response that came on flow `id` to the requests of its partner, if it has one.
    fn answer(&mut self, flows: &Flows, id: FlowId, response: &Response, out: &mut Vec<Emission>) {
        let mut refused = None;
        if let Some(flow) = flows.partner(id) {
            let responder_mtu = self.states[id].profile.mtu;
            let FlowState { requests, health, profile, silent_at, .. } = &mut self.states[flow];
            self.pending -= requests.len();
            profile.note_pipeline(requests.answer(response, |request, is_first_to_cover| {
                health.completed(request, response.payload);
                let span = Span { first: request.sent, last: response.at };
                let is_timed = is_first_to_cover && request.is_timed && !request.resent;
                if is_timed {
                    out.push(Emission::Completed { flow, operation: request.operation, span });
                }
                if request.operation.is_atomic() && !request.is_cut && !response.is_cut {
                    let latency = span.last.since(span.first).filter(|_| is_timed);
                    let atomic = atomic(request, response, flows.ends(flow), latency);
                    out.push(Emission::Atomic { flow, atomic, at: response.at });
                }
            }));
            self.pending += requests.len();
            let request = response.nak.and_then(|_| requests.containing(response.psn));
            refused = request.map(|request| (request.refused(), health.unproven_mtu(request, responder_mtu)));
            health.answered(response, request, |stall| out.push(Emission::Stalled(flow, stall)));
            if silent_at.is_some() {
                self.resending.mark(flow);
            }
            self.changed.mark(flow);
        }

        if let Some(kind) = response.nak {
            let [from, to] = flows.ends(id);
            let nak = NakEvent {
                from,
                to,
                kind,
                psn: response.psn.get(),
                wait_ns: (kind == Nak::Rnr).then(|| 1000 * u64::from(rnr_wait_us(response.syndrome))),
                request: refused.map(|(request, _)| request),
                unproven_mtu: refused.and_then(|(_, mtu)| mtu),
            };
            out.push(Emission::Event(Event { at: response.at, kind: EventKind::Nak(nak) }));
        }
    }
}

fn atomic(request: &Request, response: &Response, ends: [End; 2], latency_ns: Option<u64>) -> Atomic {
    let original = response.original;
    let swapped = (request.operation == Operation::CmpSwap).then_some(original == request.compare);
    Atomic {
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
    }
}
