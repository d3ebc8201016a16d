//! The parser's flows in user space.

use std::{
    cell::{Cell, RefCell},
    mem::offset_of,
};

use ibwatch_common::{
    layout::{Flow, FlowHead, FlowKey, WholeFlow, tag},
    parser::Flows,
    wire::{Role, Shape},
};

use super::packed_state::PackedState;
use crate::model::{
    CACHED_FLOWS, ChangeSet, Clock, Expiry, Hint, Input, Instant, PackedCounters, Sink, Slot, Span, Table,
    TurnedAway,
};

pub type Counts = RefCell<PackedCounters>;
type StateCell = RefCell<PackedState>;

/// Four for each flow that stays in the cache, so that few share one.
const HINTS: usize = 4 * CACHED_FLOWS;

pub struct FlowTable {
    /// By fingerprint.
    slots: Table<u64, Entry>,
    /// By the fingerprint's lowest bits: where such a flow was last found, or a look ahead expects it.
    hints: Vec<Hint>,
    /// For the flows that found no room.
    untracked: Entry,
    uncollected: ChangeSet,
    /// Since the last expiry.
    active: ChangeSet,
    /// Of all frames that have not been collected.
    clock: Clock,
}

/// The table, as the parser has it for one frame.
pub struct Counting<'a> {
    pub table: &'a mut FlowTable,
    pub now: Instant,
    /// Of the flow that was counted on last.
    pub slot: &'a Cell<Option<Slot>>,
}

/// The fewer bytes a kind of frame needs, the nearer to the start they are.
#[repr(C)]
struct Entry {
    /// The first and the last of the frames that have not been collected.
    first: Option<Instant>,
    last: Instant,
    flow: WholeFlow<StateCell, Counts>,
}

impl Entry {
    fn new(tag: u64, key: FlowKey) -> Self {
        Self { first: None, last: Instant::default(), flow: WholeFlow::new(tag, key) }
    }

    #[inline]
    fn collect(&mut self, slot: Option<Slot>, clock: Clock, sink: Sink<'_>) {
        let counters = self
            .flow
            .take_counters(|counts, counter, amount| counts.borrow_mut().add(counter, amount))
            .into_inner();
        if let Some(first) = self.first.take().filter(|_| !counters.is_zero()) {
            let [first, last] = [first, self.last].map(|time| clock.at(time.nanos()));
            sink(Input::Counts(&self.flow.body.key.get(), &counters, Span { first, last }, slot));
        }
    }
}

impl FlowTable {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: Table::new(TurnedAway::default(), capacity),
            hints: vec![Hint::default(); HINTS],
            untracked: Entry::new(tag::UNTRACKED, FlowKey::default()),
            uncollected: ChangeSet::default(),
            active: ChangeSet::default(),
            clock: Clock::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Returns the slot in which a flow seems to be, and tries that first when its frame comes.
    #[inline]
    pub fn expect(&mut self, fingerprint: u64) -> Slot {
        let hint = self.slots.guess(&fingerprint);
        self.hints[fingerprint as usize % HINTS] = hint;
        hint.index() as Slot
    }

    /// Starts to fetch as much of a slot as such a frame touches.
    #[inline]
    pub fn prefetch(&self, slot: Slot, shape: &Shape) {
        const BODY: usize = offset_of!(Entry, flow.body);
        const RESPONSE: usize = offset_of!(Entry, flow.body.unrecorded);
        match (shape.role, shape.first || shape.last) {
            (Role::Response, _) => self.slots.prefetch(slot as usize, RESPONSE),
            (_, false) => self.slots.prefetch(slot as usize, BODY),
            (_, true) => self.slots.prefetch(slot as usize, offset_of!(Entry, flow.body.key)),
        }
    }

    /// Before a frame is counted. The slots keep only steady times, so they are collected whenever the clock changes.
    #[inline]
    pub fn set_clock(&mut self, clock: Clock, sink: Sink<'_>) {
        if clock != self.clock {
            self.collect(sink);
            self.clock = clock;
        }
    }

    pub fn collect(&mut self, sink: Sink<'_>) {
        self.untracked.collect(None, self.clock, sink);
        for index in self.uncollected.take() {
            self.slots[index].collect(Some(index as Slot), self.clock, sink);
            self.active.mark(index);
        }
    }

    pub fn expire(&mut self, now: u64, expiry: Expiry<'_>) {
        let Self { slots, active, .. } = self;
        active.take().into_iter().for_each(|index| slots.touch(index, now));
        let idle: Vec<_> =
            slots.oldest_first().take_while(|&index| slots.idle(index, now) > expiry.idle).collect();
        for index in idle {
            if (expiry.is_followed)(&slots[index].flow.body.key.get()) {
                // So that it is not looked at again at every tick.
                slots.touch(index, now);
            } else {
                slots.remove_at(index);
            }
        }
    }
}

impl Counting<'_> {
    #[inline(always)]
    fn locate(&mut self, fingerprint: u64) -> Option<usize> {
        self.table.slots.find_at(&mut self.table.hints[fingerprint as usize % HINTS], &fingerprint)
    }

    /// The flow in a slot, which is about to count the frame.
    #[inline(always)]
    fn count_on(&mut self, index: Option<usize>) -> Flow<'_, StateCell, Counts> {
        let FlowTable { slots, untracked, uncollected, .. } = self.table;
        let entry = index.map_or(untracked, |index| &mut slots[index]);
        entry.last = self.now;
        if entry.first.is_none() {
            entry.first = Some(self.now);
            if let Some(index) = index {
                uncollected.mark(index);
            }
        }
        self.slot.set(index.map(|index| index as Slot));
        entry.flow.parts()
    }
}

impl Flows<Counts> for Counting<'_> {
    type Lock = StateCell;

    fn find(&mut self, fingerprint: u64) -> Option<Flow<'_, StateCell, Counts>> {
        Some(self.table.slots.get(&fingerprint)?.flow.parts())
    }

    #[inline]
    fn find_head(&mut self, fingerprint: u64) -> Option<&FlowHead> {
        let index = self.locate(fingerprint)?;
        Some(self.count_on(Some(index)).head)
    }

    #[inline(always)]
    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<Flow<'_, StateCell, Counts>> {
        let new = || Entry::new(fingerprint, *key);
        let index = self
            .locate(fingerprint)
            .or_else(|| self.table.slots.add_if_room(&fingerprint, self.now.nanos(), new));
        Some(self.count_on(index))
    }
}
