//! Gathers a replay's records in small batches, and fetches the state that a batch will need before it is handed on. It
//! changes no result.

use ibwatch_common::{
    layout::{Record, TransportRecord},
    wire::{Opcode, Role},
};

use super::{Measure, flows::FlowId};
use crate::model::{CACHED_FLOWS, Input, Moment, Slot};

/// The state of so many records fits the nearest cache.
const BATCH: usize = 32;

/// Dropping it hands on the records that wait, and nothing else can look at `measure` until then.
pub struct Intake<'a> {
    measure: &'a mut Measure,
    waiting: Vec<Waiting>,
}

struct Waiting {
    record: TransportRecord,
    at: Moment,
    slot: Slot,
    is_request: bool,
    /// A guess, which is first the record's own flow and then the requester's.
    flow: FlowId,
}

impl<'a> Intake<'a> {
    pub fn new(measure: &'a mut Measure) -> Self {
        Self { measure, waiting: Vec::new() }
    }

    #[inline]
    pub fn take(&mut self, input: Input<'_>) {
        match input {
            Input::Record(Record::Transport(record), at, Some(slot)) => self.transport(record, at, slot),
            other => {
                if !self.waiting.is_empty() {
                    self.pass_on();
                }
                self.measure.take(other);
            }
        }
    }

    #[inline]
    fn transport(&mut self, record: &TransportRecord, at: Moment, slot: Slot) {
        // Flows expire only at a tick, so no record waits while they are few.
        if self.measure.flows.len() <= CACHED_FLOWS {
            return self.measure.transport(record, at, Some(slot));
        }
        let is_request = Opcode(record.opcode).shape().role != Role::Response;
        self.waiting.push(Waiting { record: *record, at, slot, is_request, flow: 0 });
        if self.waiting.len() == BATCH {
            self.pass_on();
        }
    }

    /// Each round finds its state through what the round before has fetched. Within one, the records wait for memory together.
    fn fetch(&mut self) {
        let Measure { flows, roce, totals, .. } = &*self.measure;
        for Waiting { slot, flow, .. } in &mut self.waiting {
            *flow = flows.guess(*slot);
            flows.prefetch(*flow);
        }
        for Waiting { flow, is_request, .. } in &mut self.waiting {
            if !*is_request {
                *flow = flows.partner_if_any(*flow).unwrap_or(*flow);
            }
        }
        for &Waiting { flow, is_request, .. } in &self.waiting {
            roce.prefetch(flow);
            if is_request { totals.paths.prefetch(flow) } else { totals.connections.prefetch(flow) }
        }
        for &Waiting { flow, is_request, .. } in &self.waiting {
            if is_request { totals.paths.prefetch_waits(flow) } else { roce.prefetch_oldest_request(flow) }
        }
    }

    fn pass_on(&mut self) {
        self.fetch();
        for Waiting { record, at, slot, .. } in &self.waiting {
            self.measure.transport(record, *at, Some(*slot));
        }
        self.waiting.clear();
    }
}

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        // After a panic, `measure` is in no state to go on.
        if !std::thread::panicking() {
            self.pass_on();
        }
    }
}
