//! iWARP: joins read and atomic responses to their requests. Sends and writes get no response.

mod atomics;
mod reads;
mod terminate;

use atomics::Atomics;
use ibwatch_common::{
    layout::{FpduRecord, MpaRecord},
    wire::{
        Header, Operation,
        iwarp::{AtomicRequest, AtomicResponse, Fpdu, ReadRequest, Tagged, opcode},
    },
};
use reads::Reads;
pub use terminate::explain as explain_terminate;

use super::{Moment, What, flows::Flows, results::Results};

/// How many reads, and how many atomics, a flow may have pending; the oldest gives way. A NIC serves
/// no more than a few hundred at once.
const PENDING_LIMIT: usize = 1024;

/// The requests that a flow has made.
#[derive(Default)]
pub struct State {
    reads: Reads,
    atomics: Atomics,
}

pub fn mpa(flows: &mut Flows, record: &MpaRecord, at: Moment) {
    let keys = [record.head.key, record.head.key.reversed()];
    let Some(frame) = record.frame() else { return keys.iter().for_each(|key| flows.close(key, at)) };
    if !frame.is_reply()
        && let Some(id) = flows.find(&keys[0])
    {
        // The ports have been used before.
        flows.end_connection(id);
    }
    if let [Some(one), Some(other)] = keys.map(|key| flows.touch(&key, at)) {
        flows.pair(one, other);
        flows[one].traits.note(&record.head);
        (flows[one].refused, flows[other].refused) = (frame.reject, frame.reject);
    }
}

pub fn fpdu(flows: &mut Flows, results: &mut Results, record: &FpduRecord, at: Moment) {
    let (Some(id), Some(fpdu)) = (flows.touch(&record.head.key, at), Fpdu::read(record.headers(), 0)) else {
        return;
    };
    flows[id].traits.note(&record.head);
    let (headers, body) = (record.headers(), Fpdu::UNTAGGED_DATA);
    let [sender, receiver] = flows.ends(&flows[id]);
    if fpdu.opcode == opcode::TERMINATE {
        if let Some(terminate) = terminate::explain(headers, sender, receiver) {
            results.emit(at, What::Terminate(terminate));
        }
        return;
    }
    if !flows.is_selected(&flows[id], &results.qps) {
        return;
    }

    let is_request = matches!(fpdu.opcode, opcode::READ_REQUEST | opcode::ATOMIC_REQUEST);
    let Some(requester) = (if is_request { Some(id) } else { flows[id].partner }) else { return };
    let flow = &mut flows[requester];
    let state = flow.iwarp.get_or_insert_default();
    match fpdu.opcode {
        opcode::READ_REQUEST => {
            let request = ReadRequest::read(headers, body).unwrap_or_default();
            results.pending_dropped += u64::from(state.reads.add(record, &request, at));
        }
        opcode::ATOMIC_REQUEST => {
            let request = AtomicRequest::read(headers, body).unwrap_or_default();
            results.pending_dropped += u64::from(state.atomics.add(request, at));
        }
        opcode::READ_RESPONSE => {
            let sink = Tagged::read(headers, Fpdu::SIZE).unwrap_or_default();
            let end = sink.offset.wrapping_add(fpdu.data_length().into());
            if record.sampled == 0 {
                flow.traits.note_pipeline(state.reads.len() + state.atomics.len());
            }
            if let Some(sent) = state.reads.answer(record, (sink.stag, end)) {
                results.time(&mut flow.fresh, Operation::Read, sent, at);
            }
        }
        _ => {
            let response = AtomicResponse::read(headers, body).unwrap_or_default();
            if record.sampled == 0 {
                flow.traits.note_pipeline(state.reads.len() + state.atomics.len());
            }
            if let Some((mut atomic, sent)) = state.atomics.answer(&response, receiver, sender) {
                atomic.latency_ns = results.time(&mut flow.fresh, atomic.op, sent, at);
                results.atomic(&mut flow.fresh, atomic, at);
            }
        }
    }
}
