//! iWARP: joins read and atomic responses to their requests. Sends and writes get no response.

mod atomics;
mod reads;
mod silence;

use atomics::Atomics;
use ibwatch_common::{
    layout::{Counters, FpduRecord, MpaRecord, TcpAckRecord},
    wire::{
        Header, Operation,
        iwarp::{AtomicRequest, AtomicResponse, Fpdu, ReadRequest, Tagged, opcode},
    },
};
use reads::Reads;
use silence::Silence;

use super::flows::{Completion, Emission, Emissions, FlowId, Flows, PerFlow, Progress, Waiting};
use crate::model::{ChangeSet, Event, EventKind, Moment, PairedBy, Span, Terminate};

/// How many reads, and how many atomics, a flow may have pending; the oldest gives way. A NIC serves
/// no more than a few hundred at once.
const PENDING_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Iwarp {
    states: PerFlow<Option<Box<FlowState>>>,
    /// Flows that have had frames since the last tick.
    counted: ChangeSet,
    pub pending_dropped: u64,
}

#[derive(Default)]
struct FlowState {
    reads: Reads,
    atomics: Atomics,
    silence: Silence,
}

impl Iwarp {
    pub fn mpa(&mut self, flows: &mut Flows, record: &MpaRecord, at: Moment, out: &mut Emissions) {
        let keys = [record.head.key, record.head.key.reversed()];
        let Some(frame) = record.frame() else { return keys.iter().for_each(|key| flows.close(key)) };
        if !frame.is_reply()
            && let Some(id) = flows.find(&keys[0])
        {
            // The ports have been used before.
            self.end_connection(flows, id, out);
        }
        if let [Some(one), Some(other)] = keys.map(|key| flows.touch(&key, at)) {
            flows.pair(one, other, PairedBy::Handshake);
            flows.profile_mut(one).note(&record.head);
            for id in [one, other] {
                flows.set_rejected(id, frame.reject);
            }
        }
    }

    pub fn fpdu(&mut self, flows: &mut Flows, record: &FpduRecord, at: Moment, out: &mut Emissions) {
        let (headers, body) = (record.headers(), Fpdu::UNTAGGED_DATA);
        let (Some(id), Some(fpdu)) = (flows.touch(&record.head.key, at), Fpdu::read(headers, 0)) else {
            return;
        };
        flows.profile_mut(id).note(&record.head);
        let [sender, receiver] = flows.ends(id);
        match (fpdu.opcode, flows.partner(id)) {
            (opcode::TERMINATE, _) => {
                let terminate = Terminate::parse(headers, sender, receiver);
                out.extend(terminate.map(|terminate| {
                    Emission::Event(Box::new(Event { at, kind: EventKind::Terminate(terminate) }))
                }));
            }
            (opcode::READ_REQUEST, _) => {
                let request = ReadRequest::read(headers, body).unwrap_or_default();
                self.pending_dropped += u64::from(self.state(id).reads.add(record, &request, at));
            }
            (opcode::ATOMIC_REQUEST, _) => {
                let request = AtomicRequest::read(headers, body).unwrap_or_default();
                self.pending_dropped += u64::from(self.state(id).atomics.add(request, at));
            }
            (opcode::READ_RESPONSE, Some(flow)) => {
                let sink = Tagged::read(headers, Fpdu::SIZE).unwrap_or_default();
                let end = sink.offset.wrapping_add(fpdu.data_length().into());
                if let Some((first, source)) =
                    self.requester(flows, flow, record).reads.answer(record, (sink.stag, end))
                {
                    let span = Span { first, last: at };
                    out.completions.push(Completion { flow, operation: Operation::Read, span });
                    if flows.carries_commands(flow) {
                        out.push(Emission::Progress(flow, Progress::Read(source, span)));
                    }
                }
            }
            (opcode::ATOMIC_RESPONSE, Some(flow)) => {
                let response = AtomicResponse::read(headers, body).unwrap_or_default();
                if let Some((mut atomic, first)) =
                    self.requester(flows, flow, record).atomics.answer(&response, receiver, sender)
                {
                    atomic.latency_ns = at.since(first);
                    out.completions.push(Completion {
                        flow,
                        operation: atomic.op,
                        span: Span { first, last: at },
                    });
                    out.push(Emission::Atomic { flow, atomic: Box::new(atomic), at });
                }
            }
            _ => {}
        }
    }

    pub fn tcp_ack(flows: &Flows, record: &TcpAckRecord, at: Moment, out: &mut Emissions) {
        let (previous, reach) = (Some(record.previous), record.acknowledged);
        let progress = Progress::Acknowledged { previous, reach, at, covers_unseen: false };
        out.extend(flows.find(&record.head.key.reversed()).map(|flow| Emission::Progress(flow, progress)));
    }

    pub fn count(&mut self, id: FlowId, counters: &Counters, seen: Span) {
        self.states[id].get_or_insert_default().silence.count(counters, seen);
        self.counted.mark(id);
    }

    pub fn tick(&mut self, flows: &Flows, out: &mut Emissions) {
        let counted = self.counted.take().into_iter().filter(|&id| self.states[id].is_some());
        let mut ids: Vec<_> = counted.flat_map(|id| flows.with_partner(id)).collect();
        ids.sort_unstable();
        ids.dedup();
        let of_partner = |&id: &FlowId| Some(self.states[flows.partner(id)?].as_ref()?.silence.activity());
        let activities: Vec<_> = ids.iter().map(|id| of_partner(id).unwrap_or_default()).collect();
        for (id, activity) in ids.into_iter().zip(activities) {
            let silence = &mut self.states[id].get_or_insert_default().silence;
            let was_retrying = silence.retries().is_some();
            silence.tick(activity);
            if was_retrying || silence.retries().is_some() {
                out.push(Emission::Retrying(id, silence.retries().map(Box::new)));
            }
        }
    }

    pub fn waiting(&self, id: FlowId) -> Waiting {
        self.states[id]
            .as_ref()
            .and_then(|state| state.silence.retries())
            .map_or(Waiting::No, |_| Waiting::Yes)
    }

    /// Drops all that is pending on a flow and its partner.
    pub fn end_connection(&mut self, flows: &mut Flows, id: FlowId, out: &mut Emissions) {
        for id in flows.with_partner(id) {
            self.states.take(id);
        }
        flows.end_connection(id, out);
    }

    fn state(&mut self, id: FlowId) -> &mut FlowState {
        self.states[id].get_or_insert_default()
    }

    /// The state of the flow that `response` answers.
    fn requester(&mut self, flows: &mut Flows, id: FlowId, response: &FpduRecord) -> &mut FlowState {
        let state = self.state(id);
        if response.sampled == 0 {
            flows.profile_mut(id).note_pipeline(state.reads.len() + state.atomics.len());
        }
        state
    }
}
