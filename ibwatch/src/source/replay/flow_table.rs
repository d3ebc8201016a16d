//! The parser's flows in user space.

use std::{
    cell::{Cell, RefCell, RefMut},
    mem::offset_of,
    ops::{Deref, DerefMut},
};

use ibwatch_common::{
    layout::{Flow, FlowHead, FlowKey, FlowState, STATE_WORDS, WholeFlow, tag},
    parser::{Flows, Lock},
};

use crate::model::{ChangeSet, Expiry, Input, Moment, Sink, Slot, Span, Table, TurnedAway};

pub struct FlowTable {
    /// By fingerprint.
    slots: Table<u64, Entry>,
    /// For the flows that found no room.
    untracked: Entry,
    uncollected: ChangeSet,
    /// Since the last expiry.
    active: ChangeSet,
}

/// The table, as the parser has it for one frame.
pub struct Counting<'a> {
    pub table: &'a mut FlowTable,
    pub now: Moment,
    /// Of the flow that was counted on last.
    pub slot: &'a Cell<Option<Slot>>,
}

/// The fewer bytes a kind of frame needs, the nearer to the start they are.
#[repr(C)]
struct Entry {
    /// The latest frame, and the first that has not been collected.
    last: Moment,
    flow: WholeFlow<PackedState>,
    first: Option<Moment>,
}

impl Entry {
    fn new(tag: u64, key: FlowKey) -> Self {
        Self { last: Moment::default(), flow: WholeFlow::new(tag, key), first: None }
    }

    fn collect(&mut self, slot: Option<Slot>, sink: Sink<'_>) {
        let counters = self.flow.take_counters();
        if let Some(first) = self.first.take().filter(|_| !counters.is_zero()) {
            sink(Input::Counts(&self.flow.body.key.get(), &counters, Span { first, last: self.last }, slot));
        }
    }
}

impl FlowTable {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: Table::new(TurnedAway::default(), capacity),
            untracked: Entry::new(tag::UNTRACKED, FlowKey::default()),
            uncollected: ChangeSet::default(),
            active: ChangeSet::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The slot that is likely to be the flow's.
    #[inline]
    pub fn guess(&self, fingerprint: u64) -> Option<Slot> {
        self.slots.guess(&fingerprint).map(|index| index as Slot)
    }

    /// Starts to fetch as much of a slot as a frame touches.
    #[inline]
    pub fn prefetch(&self, slot: Slot, is_request: bool, is_middle: bool) {
        const BODY: usize = offset_of!(Entry, flow.body);
        /// Its counts of bytes, and of packets.
        const RESPONSE: usize = BODY + 36;
        match (is_request, is_middle) {
            (true, true) => self.slots.prefetch(slot as usize, BODY),
            (true, false) => self.slots.prefetch(slot as usize, offset_of!(Entry, flow.body.key)),
            (false, _) => self.slots.prefetch(slot as usize, RESPONSE),
        }
    }

    pub fn collect(&mut self, sink: Sink<'_>) {
        self.untracked.collect(None, sink);
        for index in self.uncollected.take() {
            self.slots[index].collect(Some(index as Slot), sink);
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
    /// The flow in a slot, which is about to count the frame.
    #[inline]
    fn count_on(&mut self, index: Option<usize>) -> Flow<'_, PackedState> {
        let FlowTable { slots, untracked, uncollected, .. } = self.table;
        let entry = index.map_or(untracked, |index| &mut slots[index]);
        // The set is asked first, since `first` lies in a cache line that no frame needs.
        if index.is_none_or(|index| uncollected.mark_anew(index)) {
            entry.first.get_or_insert(self.now);
        }
        entry.last = self.now;
        self.slot.set(index.map(|index| index as Slot));
        entry.flow.parts()
    }
}

impl Flows for Counting<'_> {
    type Lock = PackedState;

    fn find(&mut self, fingerprint: u64) -> Option<Flow<'_, PackedState>> {
        Some(self.table.slots.get(&fingerprint)?.flow.parts())
    }

    #[inline]
    fn find_head(&mut self, fingerprint: u64) -> Option<&FlowHead> {
        let index = self.table.slots.find(&fingerprint)?;
        Some(self.count_on(Some(index)).head)
    }

    #[inline]
    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<Flow<'_, PackedState>> {
        let new = || Entry::new(fingerprint, *key);
        let index = self.table.slots.find_or_add(&fingerprint, self.now.steady, new);
        Some(self.count_on(index))
    }
}

/// A reliable flow that has skipped no PSN has zeros after so many words of its state.
const USUAL_WORDS: usize = 10;

/// A [`FlowState`] whose rest takes no memory while it is zero.
#[derive(Default)]
pub struct PackedState(RefCell<Packed>);

#[derive(Default)]
struct Packed {
    start: [u32; USUAL_WORDS],
    rest: Option<Box<[u32; STATE_WORDS - USUAL_WORDS]>>,
}

struct Unpacked<'a> {
    state: FlowState,
    home: RefMut<'a, Packed>,
}

impl Lock<FlowState> for PackedState {
    #[inline]
    fn try_lock(&self) -> Option<impl DerefMut<Target = FlowState>> {
        let (home, mut state) = (self.0.try_borrow_mut().ok()?, FlowState::default());
        let (start, rest) = state.0.split_at_mut(USUAL_WORDS);
        start.copy_from_slice(&home.start);
        home.rest.iter().for_each(|words| rest.copy_from_slice(&**words));
        Some(Unpacked { state, home })
    }
}

impl Drop for Unpacked<'_> {
    #[inline]
    fn drop(&mut self) {
        let (start, rest) = self.state.0.split_at(USUAL_WORDS);
        self.home.start.copy_from_slice(start);
        if self.home.rest.is_some() || rest.iter().fold(0, |any, word| any | word) != 0 {
            self.home.rest.get_or_insert_with(bytemuck::zeroed_box).copy_from_slice(rest);
        }
    }
}

impl Deref for Unpacked<'_> {
    type Target = FlowState;

    fn deref(&self) -> &FlowState {
        &self.state
    }
}

impl DerefMut for Unpacked<'_> {
    fn deref_mut(&mut self) -> &mut FlowState {
        &mut self.state
    }
}
