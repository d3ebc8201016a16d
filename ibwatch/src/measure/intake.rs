//! Holds each record of a replay back for a few more, and meanwhile fetches the state that it will need. It changes no result.

use ibwatch_common::{
    layout::{Record, TransportRecord},
    wire::{Opcode, Role},
};

use super::{Measure, flows::FlowId};
use crate::model::{CACHED_FLOWS, Input, Moment, Slot};

/// Each round of fetching finds its state through what the round before has fetched. So many records pass between two.
const DISTANCE: usize = 5;
const DEPTH: usize = 3 * DISTANCE + 1;

/// Dropping it hands on the records that wait, and nothing else can look at `measure` until then.
pub struct Intake<'a> {
    measure: &'a mut Measure,
    /// A ring.
    waiting: [Waiting; DEPTH],
    taken: usize,
    passed_on: usize,
}

#[derive(Clone, Copy, Default)]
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
        Self { measure, waiting: Default::default(), taken: 0, passed_on: 0 }
    }

    #[inline]
    pub fn take(&mut self, input: Input<'_>) {
        let Input::Record(Record::Transport(record), at, Some(slot)) = input else {
            self.pass_on(0);
            return self.measure.take(input);
        };
        let newest = &mut self.waiting[self.taken % DEPTH];
        (newest.record, newest.at, newest.slot) = (*record, at, slot);
        if self.measure.flows.len() > CACHED_FLOWS {
            self.fetch(Opcode(record.opcode).shape().role != Role::Response);
        }
        self.taken += 1;
        self.pass_on(DEPTH - 1);
    }

    #[inline]
    fn pass_on(&mut self, left: usize) {
        while self.taken - self.passed_on > left {
            let Waiting { record, at, slot, .. } = &self.waiting[self.passed_on % DEPTH];
            self.measure.transport(record, *at, Some(*slot));
            self.passed_on += 1;
        }
    }

    /// One round for each of three records. `is_request` is of the newest.
    #[inline]
    fn fetch(&mut self, is_request: bool) {
        let Measure { flows, roce, totals, .. } = &*self.measure;
        let [first, second, third] = [0, 1, 2].map(|round| (self.taken + DEPTH - round * DISTANCE) % DEPTH);

        let newest = &mut self.waiting[first];
        (newest.flow, newest.is_request) = (flows.guess(newest.slot), is_request);
        flows.prefetch(newest.flow);
        if is_request {
            roce.prefetch_place(newest.flow);
            totals.paths.prefetch_place(newest.flow);
        }

        let Waiting { flow, is_request, .. } = &mut self.waiting[second];
        if *is_request {
            roce.prefetch(*flow);
            totals.paths.prefetch(*flow);
        } else if let Some(requester) = flows.partner_if_any(*flow) {
            *flow = requester;
            roce.prefetch_place(requester);
            totals.connections.prefetch(requester);
        }

        let Waiting { flow, is_request, .. } = self.waiting[third];
        if is_request { totals.paths.prefetch_waits(flow) } else { roce.prefetch(flow) }
    }
}

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        // After a panic, `measure` is in no state to go on.
        if !std::thread::panicking() {
            self.pass_on(0);
        }
    }
}
