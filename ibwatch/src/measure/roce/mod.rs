//! The reliable transport of RoCE and InfiniBand: joins responses to their requests.

mod answers;
mod health;
mod latencies;
mod message;
mod pairing;
mod reads;
mod regions;
mod requests;
mod state;
#[cfg(test)]
mod testing;

use ibwatch_common::{
    layout::{FlowKey, TransportRecord, Unrecorded},
    wire::{Opcode, Operation, Role},
};
use latencies::Latencies;
use pairing::{QpPairer, Released};
use regions::Regions;
use requests::{Request, Response, Spares};
use state::{FlowState, States};

use super::flows::{Agreed, Emission, Emissions, FlowId, Flows, Progress, Waiting};
use crate::model::{ChangeSet, Moment, PackedCounters, PairedBy, prefetch};

/// How many requests may be pending on all flows together. Past it, each new one displaces its flow's oldest.
const PENDING_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct Roce {
    states: States,
    spares: Spares,
    pairer: QpPairer,
    latencies: Latencies,
    regions: Regions,
    /// Flows whose recovery the next tick has to look at.
    recovering: ChangeSet,
    pending: usize,
    pub pending_dropped: u64,
}

impl Roce {
    #[inline]
    pub fn record(
        &mut self,
        flows: &mut Flows,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
        out: &mut Emissions,
    ) {
        if record.has(TransportRecord::ONLY_FOR_WAITS) {
            return self.states[id].messages.add(id, record, at, out);
        } else if record.has(TransportRecord::RESTART) {
            self.restart(flows, id, out);
        }
        let (shape, profile) = (Opcode(record.opcode).shape(), flows.profile_mut(id));
        profile.note(&record.head);
        profile.source_port = record.source_port;
        if !shape.last {
            profile.mtu = Some(record.payload);
        }
        if shape.role == Role::Response {
            return self.response(flows, id, record, at, out);
        } else if record.has(TransportRecord::REWIND) && self.states[id].health.had_given_up(at) {
            // The job runs again. With no answer to its first run, the parser cannot tell.
            self.end_connection(flows, id, out);
        } else if record.has(TransportRecord::REPEAT) {
            return self.resend(flows, id, record, at, out);
        }
        self.request(flows, id, record, at, out);
    }

    #[inline]
    pub fn prefetch(&self, id: FlowId) {
        prefetch(&self.states[id], usize::MAX);
    }

    #[inline]
    pub fn prefetch_oldest_request(&self, id: FlowId) {
        self.states[id].requests.iter().take(1).for_each(|request| prefetch(request, usize::MAX));
    }

    pub fn count(&mut self, counters: &PackedCounters) {
        self.latencies.count(counters);
    }

    pub fn count_unrecorded(&mut self, flows: &Flows, key: &FlowKey, found: Unrecorded, out: &mut Emissions) {
        if let Some(id) = flows.find(key) {
            self.states[id].messages.count_unrecorded(id, found, out);
        }
    }

    /// Frees the flows' state, when no more records will come.
    pub fn forget_flows(&mut self) {
        *self = Self { pending_dropped: self.pending_dropped, ..Self::default() };
    }

    /// It has resent something that it is still waiting for.
    pub fn is_recovering(&self, id: FlowId) -> bool {
        self.states[id].health.is_recovering()
    }

    /// When a flow that is not resending was last answered.
    pub fn last_success(&self, id: FlowId) -> Option<Moment> {
        Some(&self.states[id].health).filter(|health| !health.is_recovering())?.last_answer()
    }

    /// The connection manager has named both QPs, and the terms of each flow.
    pub fn connect(
        &mut self,
        flows: &mut Flows,
        keys: [FlowKey; 2],
        terms: [Agreed; 2],
        now: Moment,
        out: &mut Emissions,
    ) {
        let [Some(one), Some(other)] = keys.map(|key| flows.touch(&key, now)) else { return };
        for id in [one, other] {
            self.end_connection(flows, id, out);
        }
        for (id, terms) in [one, other].into_iter().zip(terms) {
            let state = &mut self.states[id];
            (flows.profile_mut(id).agreed_mtu, state.agreed_read_depth) = (terms.path_mtu, terms.read_depth);
            state.has_no_rnr_retries = terms.rnr_retries == Some(0);
        }
        self.pairer.pair(flows, &self.states, [one, other], PairedBy::Handshake);
    }

    /// The host's QP table has named both QPs.
    pub fn confirm(&mut self, flows: &mut Flows, pair: [FlowId; 2], out: &mut Emissions) {
        if !matches!(flows.paired_by(pair[0]), Some(PairedBy::Handshake | PairedBy::Host)) {
            let released = self.pairer.pair(flows, &self.states, pair, PairedBy::Host);
            self.deliver(flows, released, out);
        }
    }

    /// When the oldest response came that still waits to be paired.
    pub fn holding_since(&self) -> Option<u64> {
        self.pairer.holding_since()
    }

    pub fn waiting(&self, flows: &Flows, id: FlowId) -> Waiting {
        let FlowState { requests, health, .. } = &self.states[id];
        match flows.partner(id) {
            _ if health.is_recovering() => Waiting::Yes,
            _ if !requests.awaits_response() => Waiting::No,
            Some(_) => Waiting::Yes,
            None => Waiting::Perhaps,
        }
    }

    /// Pairs on the best evidence the flows whose responses have waited long enough by `now`, or all.
    pub fn release_held(&mut self, flows: &mut Flows, now: Option<Moment>, out: &mut Emissions) {
        let released = self.pairer.settle_overdue(flows, &self.states, now);
        self.deliver(flows, released, out);
    }

    /// Pairs a flow now, on the best evidence, if responses around it are being held.
    pub fn release_around(&mut self, flows: &mut Flows, id: FlowId, out: &mut Emissions) {
        let released = self.pairer.settle_around(flows, &self.states, id);
        self.deliver(flows, released, out);
    }

    /// With `is_last`, nothing is left to wait for.
    pub fn tick(&mut self, flows: &Flows, now: Moment, is_last: bool, out: &mut Emissions) {
        self.latencies.tick(now);
        self.latencies.judge(now, |id| self.states[id].habit, out);
        for id in self.recovering.take() {
            if self.review(flows, id, (!is_last).then_some(now), out) {
                self.recovering.mark(id);
            }
        }
    }

    /// Drops all that is pending on a flow and its partner.
    pub fn end_connection(&mut self, flows: &mut Flows, id: FlowId, out: &mut Emissions) {
        self.release_around(flows, id, out);
        for id in flows.with_partner(id) {
            self.review(flows, id, None, out);
            self.pairer.forget(flows, id);
            self.pending -= self.states.take(id).map_or(0, |state| state.requests.len());
        }
        flows.end_connection(id, out);
    }

    /// Emits how a flow's recovery stands. Returns whether it needs another look, even without a frame.
    fn review(&mut self, flows: &Flows, id: FlowId, now: Option<Moment>, out: &mut Emissions) -> bool {
        if !self.states[id].health.is_recovering() {
            return false;
        }
        let has_crossed = flows.paired_by(id) == Some(PairedBy::Handshake)
            || flows.partner(id).is_some_and(|partner| self.states[partner].health.has_been_answered());
        let FlowState { health, is_retrying, .. } = &mut self.states[id];
        let context = &mut context(flows, id, out);
        health.catch_up(self.pairer.holding_for(flows, id).unwrap_or(u64::MAX), context);
        let is_undecided = health.tick(now, context);
        let retries = health.retries(has_crossed);
        if std::mem::replace(is_retrying, retries.is_some()) || retries.is_some() {
            out.push(Emission::Retrying(id, retries.map(Box::new)));
        }
        is_undecided
    }

    /// The parser has noticed that the flow's QP number belongs to a new connection.
    #[cold]
    fn restart(&mut self, flows: &mut Flows, id: FlowId, out: &mut Emissions) {
        if self.states[id].restart_expected {
            return;
        }
        let partner = flows.partner(id);
        self.end_connection(flows, id, out);
        if let Some(partner) = partner {
            self.states[partner].restart_expected = true;
        }
    }

    #[inline]
    fn request(
        &mut self,
        flows: &mut Flows,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
        out: &mut Emissions,
    ) {
        let (state, paired_by) = (&mut self.states[id], flows.paired_by(id));
        let is_late = state.requests.latest_psn().is_some_and(|latest| record.psn.since(latest) < 0);
        if is_late {
            self.pairer.went_back(flows, id, &state.health, &Request::new(record, at));
        }
        state.messages.add(id, record, at, out);
        let shape = Opcode(record.opcode).shape();
        // Under sampling, the two ends might be those of different writes.
        let is_write_end = shape.operation == Operation::Write && shape.first != shape.last;
        if is_write_end && !record.has(TransportRecord::SAMPLED) && flows.carries_commands(id) {
            let began = Progress::WriteBegan((record.rkey, record.remote_address), at);
            out.push(Emission::Progress(id, if shape.first { began } else { Progress::WriteEnded(at) }));
        }
        state.restart_expected = false;
        state.health.requested(record.psn, at, is_late);
        if state.health.is_recovering() {
            self.recovering.mark(id);
        }
        if let Some(read) = state.latest_read.as_ref().filter(|_| paired_by != Some(PairedBy::Order)) {
            out.extend(
                read.reused_by(&Request::new(record, at))
                    .map(|reuse| Emission::PsnReused(id, Box::new(reuse))),
            );
        }

        let others = self.pending - state.requests.len();
        self.pending_dropped += state.requests.add(record, at, others >= PENDING_LIMIT, &mut self.spares);
        self.pending = others + state.requests.len();
        if let depth @ 1.. = state.requests.depth()
            && paired_by.is_some()
            && !record.has(TransportRecord::SAMPLED)
            && !self.pairer.is_held(flows, id)
        {
            flows.profile_mut(id).note_pipeline(depth);
        }
        self.pairer.requested(flows, id);
    }

    #[cold]
    fn resend(
        &mut self,
        flows: &Flows,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
        out: &mut Emissions,
    ) {
        let (FlowState { requests, health, restart_expected, has_no_rnr_retries, .. }, profile) =
            (&mut self.states[id], flows.profile(id));
        *restart_expected = false;
        if health.has_had_rnr_nak() && std::mem::take(has_no_rnr_retries) {
            out.push(Emission::RetriedAfterRnr(id));
        }
        let pending = requests.mark_resent(record.psn, at);
        if record.has(TransportRecord::REWIND) {
            health.rewound(
                record,
                pending,
                at,
                profile.mtu.or(profile.agreed_mtu),
                &mut context(flows, id, out),
            );
            self.recovering.mark(id);
            self.pairer.went_back(flows, id, health, &Request::new(record, at));
        }
    }

    #[inline]
    fn response(
        &mut self,
        flows: &mut Flows,
        id: FlowId,
        record: &TransportRecord,
        at: Moment,
        out: &mut Emissions,
    ) {
        let response = Response::new(record, at);
        if let Some(pairing @ (requester, _)) = flows.pairing(id) {
            let FlowState { health, requests, .. } = &mut self.states[requester];
            health.note_response(record);
            if self.pairer.is_settled(flows, id, pairing, requests, &response) {
                return self.answer(flows, id, &response, out);
            }
        }
        let released = self.pairer.hold(flows, &self.states, id, response);
        self.deliver(flows, released, out);
    }

    fn deliver(&mut self, flows: &mut Flows, mut released: Released, out: &mut Emissions) {
        released.sort_by_key(|(_, response)| response.at.steady);
        for (id, response) in &released {
            self.answer(flows, *id, response, out);
        }
        for requester in released.into_iter().filter_map(|(id, _)| flows.partner(id)) {
            self.states[requester].requests.shrink();
        }
    }
}

fn context<'a>(flows: &Flows, flow: FlowId, out: &'a mut Emissions) -> health::Context<'a> {
    health::Context {
        flow,
        is_paired: flows.partner(flow).is_some(),
        is_guessed: flows.is_guessed(flow),
        out,
    }
}
