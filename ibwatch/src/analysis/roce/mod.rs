//! The reliable transport of RoCE and InfiniBand: joins responses to their requests.

mod health;
mod pairing;
mod requests;
mod source_ports;

use health::Health;
pub use health::Silence;
use ibwatch_common::{
    layout::{FlowKey, TransportRecord},
    wire::{
        Opcode, Operation, Role,
        transport::{Nak, rnr_wait_us},
    },
};
use pairing::{Basis, Matchmaker, Standing};
use requests::{Request, Requests, Response};

use super::{
    Atomic, End, Hex, Moment, Refusal, What,
    flows::{FlowId, Flows},
    results::Results,
};

/// How many requests may be pending on all flows together. Past it, each new one displaces its flow's oldest.
const PENDING_LIMIT: usize = 1 << 18;

/// What a flow keeps for the reliable transport.
#[derive(Default)]
pub struct State {
    requests: Requests,
    pub health: Health,
    standing: Standing,
    /// The connection has restarted, and this flow's first request of the new one is yet to come.
    restart_expected: bool,
}

#[derive(Default)]
pub struct Roce {
    matchmaker: Matchmaker,
    pending: usize,
}

impl Roce {
    pub fn record(&mut self, flows: &mut Flows, results: &mut Results, record: &TransportRecord, at: Moment) {
        let Some(id) = flows.touch(&record.head.key, at) else { return };
        if record.has(TransportRecord::RESTART) {
            self.restart(flows, id);
        }
        let shape = Opcode(record.opcode).shape();
        let traits = &mut flows[id].traits;
        traits.note(&record.head);
        traits.source_port = record.source_port;
        traits.largest_payload = traits.largest_payload.max(record.payload);
        if !shape.last {
            traits.mtu = Some(record.payload);
        }
        if shape.role == Role::Response {
            self.response(flows, results, id, Response::new(record, at));
        } else {
            self.request(flows, results, id, record, at);
        }
    }

    /// The connection manager has named both QPs.
    pub fn connect(&mut self, flows: &mut Flows, keys: [FlowKey; 2], path_mtu: Option<u16>, now: Moment) {
        let [Some(one), Some(other)] = keys.map(|key| flows.touch(&key, now)) else { return };
        for id in [one, other] {
            self.end_connection(flows, id);
        }
        for id in [one, other] {
            flows[id].traits.agreed_mtu = path_mtu;
        }
        self.matchmaker.pair(flows, one, other, Basis::Handshake);
    }

    /// Settles the pairing of each flow whose opposite the host's QP table `names`.
    pub fn confirm(
        &mut self,
        flows: &mut Flows,
        results: &mut Results,
        names: impl Fn(&FlowKey) -> Option<FlowKey>,
    ) {
        let released = self.matchmaker.confirm(flows, names);
        self.deliver(flows, results, released);
    }

    /// When the oldest response came that still waits to be paired.
    pub fn holding_since(&self) -> Option<u64> {
        self.matchmaker.holding_since()
    }

    /// Pairs on the best evidence the flows whose responses have waited long enough by `now`, or all.
    pub fn release_held(&mut self, flows: &mut Flows, results: &mut Results, now: Option<Moment>) {
        let released = self.matchmaker.settle_overdue(flows, now);
        self.deliver(flows, results, released);
    }

    /// Drops all that is pending on a flow.
    pub fn forget(&mut self, flows: &mut Flows, id: FlowId) {
        self.matchmaker.forget(flows, id);
        self.pending -= std::mem::take(&mut flows[id].roce).requests.len();
    }

    fn end_connection(&mut self, flows: &mut Flows, id: FlowId) {
        for id in [Some(id), flows[id].partner].into_iter().flatten() {
            self.forget(flows, id);
        }
        flows.end_connection(id);
    }

    /// The step has noticed that the flow's QP number belongs to a new connection.
    fn restart(&mut self, flows: &mut Flows, id: FlowId) {
        if flows[id].roce.restart_expected {
            return;
        }
        let partner = flows[id].partner;
        self.end_connection(flows, id);
        if let Some(partner) = partner {
            flows[partner].roce.restart_expected = true;
        }
    }

    fn request(
        &mut self,
        flows: &mut Flows,
        results: &mut Results,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
    ) {
        let flow = &mut flows[id];
        let (state, paired) = (&mut flow.roce, flow.partner.is_some());
        state.restart_expected = false;
        if record.has(TransportRecord::REPEAT) {
            let request = state.requests.mark_resent(record.psn);
            state.health.resent(record, request, at, flow.traits.mtu);
            return;
        }

        state.health.requested(record.psn, paired, &mut flow.fresh);
        self.pending -= state.requests.len();
        results.pending_dropped += state.requests.add(record, at, self.pending >= PENDING_LIMIT);
        self.pending += state.requests.len();
        if paired && !record.has(TransportRecord::SAMPLED) {
            flow.traits.note_pipeline(state.requests.depth());
        }
        self.matchmaker.requested(flows, id);
    }

    fn response(&mut self, flows: &mut Flows, results: &mut Results, id: FlowId, response: Response) {
        if self.matchmaker.is_settled(flows, id, &response) {
            self.answer(flows, results, id, &response);
        } else {
            let released = self.matchmaker.hold(flows, id, response);
            self.deliver(flows, results, released);
        }
    }

    fn deliver(&mut self, flows: &mut Flows, results: &mut Results, mut released: Vec<(FlowId, Response)>) {
        released.sort_by_key(|(_, response)| response.at.steady);
        for (id, response) in released {
            self.answer(flows, results, id, &response);
        }
    }

    /// Applies a response that came on flow `id` to the requests of its partner, if it has one.
    fn answer(&mut self, flows: &mut Flows, results: &mut Results, id: FlowId, response: &Response) {
        let [responder, requester] = flows.ends(&flows[id]);
        let (partner, responder_mtu) = (flows[id].partner, flows[id].traits.mtu);
        let mut refused = None;
        if let Some(partner) = partner {
            let selected = flows.is_selected(&flows[id], &results.qps);
            let flow = &mut flows[partner];
            let State { requests, health, .. } = &mut flow.roce;
            self.pending -= requests.len();
            flow.traits.note_pipeline(requests.answer(response, |request, is_first_to_cover| {
                health.completed(request, response.payload);
                if selected {
                    let timed = is_first_to_cover && request.is_timed && !request.resent;
                    let latency = timed
                        .then(|| results.time(&mut flow.fresh, request.operation, request.sent, response.at));
                    if let Some(atomic) = atomic(request, response, [requester, responder], latency.flatten())
                    {
                        results.atomic(&mut flow.fresh, atomic, response.at);
                    }
                }
            }));
            self.pending += requests.len();
            let request = response.nak.and_then(|_| requests.containing(response.psn));
            refused = request.map(|request| (request.refused(), health.unproven_mtu(request, responder_mtu)));
            health.answered(response, request, &mut flow.fresh);
        }

        if let Some(kind) = response.nak {
            let refusal = Refusal {
                from: responder,
                to: requester,
                kind,
                psn: response.psn.get(),
                wait_ns: (kind == Nak::Rnr).then(|| 1000 * u64::from(rnr_wait_us(response.syndrome))),
                request: refused.map(|(request, _)| request),
                unproven_mtu: refused.and_then(|(_, mtu)| mtu),
            };
            results.emit(response.at, What::Nak(refusal));
        }
    }
}

fn atomic(request: &Request, response: &Response, ends: [End; 2], latency_ns: Option<u64>) -> Option<Atomic> {
    if !request.operation.is_atomic() || request.is_cut || response.is_cut {
        return None;
    }
    let original = response.original;
    let swapped = (request.operation == Operation::CmpSwap).then_some(original == request.compare);
    Some(Atomic {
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
