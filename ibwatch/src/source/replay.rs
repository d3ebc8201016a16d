//! The step, run in user space over ordinary collections.

use foldhash::HashMap;
use ibwatch_common::{
    layout::{FLOW_SLOTS, Flow, FlowKey, Ring, Sent, Settings, Totals},
    step::{Arrival, Env, Flows, Scratch, Step, Tables, Verdict},
    wire::{Frame, iwarp::HEADERS_LIMIT},
};
use slab::Slab;

use super::Consumer;
use crate::analysis::{Analysis, Clock, Moment, time::idle_limit};

pub struct Replay {
    settings: Settings,
    scratch: Box<Scratch>,
    tables: Box<Tables>,
    flows: FlowTable,
}

impl Replay {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Settings { fine_clock: 1, keep_every_frame: 1, ..settings },
            scratch: bytemuck::zeroed_box(),
            tables: bytemuck::zeroed_box(),
            flows: FlowTable {
                slots: Slab::new(),
                index: HashMap::default(),
                untracked: Flow::new(Flow::UNTRACKED, FlowKey::default()),
            },
        }
    }

    /// `time` is on the steady scale of `clock`, and never 0.
    pub fn frame(
        &mut self,
        frame: impl Frame,
        arrival: Arrival,
        time: u64,
        clock: Clock,
        consumer: &mut dyn Consumer,
    ) -> Verdict {
        let env = Surroundings { settings: &self.settings, time, clock, consumer };
        Step { frame, env, scratch: &mut self.scratch, tables: &mut self.tables }
            .run(arrival, &mut self.flows)
    }

    pub fn totals(&self) -> Totals {
        self.scratch.totals
    }

    /// What the step found out about the latest RDMA frame.
    pub fn latest(&self) -> &Scratch {
        &self.scratch
    }

    /// Hands on the flows' counters, and forgets the flows that have been idle too long.
    pub fn collect(&mut self, analysis: &mut Analysis, now: Moment) {
        let FlowTable { slots, index, untracked } = &mut self.flows;
        let limit = idle_limit(slots.len());
        let mut collect = |flow: &mut Flow| {
            let counters = std::mem::take(&mut flow.counters);
            !counters.is_zero() && {
                analysis.count(&flow.key, &counters, now);
                true
            }
        };
        collect(untracked);
        slots.retain(|_, slot| {
            if collect(&mut slot.flow) || slot.last_active == 0 {
                slot.last_active = now.steady;
            }
            now.steady.saturating_sub(slot.last_active) <= limit
                || index.remove(&slot.flow.fingerprint).is_none()
        });
    }
}

struct Slot {
    flow: Flow,
    last_active: u64,
}

struct FlowTable {
    slots: Slab<Slot>,
    index: HashMap<u64, usize>,
    untracked: Flow,
}

impl Flows for FlowTable {
    fn find(&mut self, fingerprint: u64) -> Option<&mut Flow> {
        Some(&mut self.slots[*self.index.get(&fingerprint)?].flow)
    }

    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<&mut Flow> {
        let slot = match self.index.get(&fingerprint) {
            Some(&slot) => slot,
            None if self.slots.len() >= FLOW_SLOTS => return Some(&mut self.untracked),
            None => {
                let slot = self.slots.insert(Slot { flow: Flow::new(fingerprint, *key), last_active: 0 });
                self.index.insert(fingerprint, slot);
                slot
            }
        };
        Some(&mut self.slots[slot].flow)
    }
}

struct Surroundings<'a> {
    settings: &'a Settings,
    time: u64,
    clock: Clock,
    consumer: &'a mut dyn Consumer,
}

impl Env for Surroundings<'_> {
    fn settings(&self) -> &Settings {
        self.settings
    }

    fn now(&self) -> u64 {
        self.time
    }

    fn rough_now(&self) -> u64 {
        self.time
    }

    fn add(counter: &mut u64, amount: u64) {
        *counter = counter.wrapping_add(amount);
    }

    fn lock(_: &mut u32) -> bool {
        true
    }

    fn unlock(_: &mut u32) {}

    fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
        (1..limit).any(|_| !body())
    }

    fn send<R: Sent>(&mut self, _: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let mut record = R::zeroed();
        fill(&mut record);
        self.consumer.record(record.as_record(), self.clock);
        true
    }

    fn note_fpdu(&mut self, headers: &[u8; HEADERS_LIMIT]) {
        self.consumer.fpdu(headers);
    }
}
