//! The parser, run in user space over ordinary collections.

use std::{
    cell::{OnceCell, RefCell},
    iter::repeat_with,
};

use bytemuck::Zeroable;
use ibwatch_common::{
    layout::{self, FlowKey, FlowState, Ring, Sent, Settings, Totals},
    parser::{
        Arrival, BITMAPS, Bitmap, Env, Flows, Lock, LoneFrame, OPENING_BUCKETS, Openings, PARKING_SLOTS,
        Parked, Parser, Scratch, Tables, Verdict,
    },
    wire::{Frame, iwarp::HEADERS_LIMIT},
};

use crate::model::{ChangeSet, Clock, Expiry, Input, Moment, Sink, Span, Table, TurnedAway};

/// Up to here, the flows' state stays in the processor's cache, and looking ahead costs more than it saves.
const CACHED_FLOWS: usize = 2048;

type Flow = layout::Flow<RefCell<FlowState>>;

/// Slots with a lock each, which are allocated a page at a time when they are first used.
struct Slots<T>(Box<[OnceCell<Page<T>>]>);

type Page<T> = Box<[RefCell<T>]>;

impl<T: Zeroable> Slots<T> {
    const PER_PAGE: usize = 4096_usize.div_ceil(size_of::<T>());

    fn new(count: usize) -> Self {
        Self(repeat_with(OnceCell::new).take(count.div_ceil(Self::PER_PAGE)).collect())
    }

    fn get(&self, index: usize) -> &RefCell<T> {
        let page = || repeat_with(|| RefCell::new(T::zeroed())).take(Self::PER_PAGE).collect();
        &self.0[index / Self::PER_PAGE].get_or_init(page)[index % Self::PER_PAGE]
    }
}

struct Locked {
    parking: Slots<Parked>,
    bitmaps: Slots<Bitmap>,
    openings: Slots<Openings>,
}

pub struct Replay {
    settings: Settings,
    scratch: Box<Scratch>,
    tables: Box<Tables>,
    locked: Locked,
    flows: FlowTable,
}

impl Replay {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Settings { fine_clock: 1, keep_every_frame: 1, ..settings },
            scratch: bytemuck::zeroed_box(),
            tables: bytemuck::zeroed_box(),
            locked: Locked {
                parking: Slots::new(PARKING_SLOTS),
                bitmaps: Slots::new(BITMAPS),
                openings: Slots::new(OPENING_BUCKETS),
            },
            flows: FlowTable {
                slots: Table::new(TurnedAway::default(), settings.flow_slots as usize),
                untracked: Slot::new(layout::Flow::UNTRACKED, FlowKey::default()),
                uncollected: ChangeSet::default(),
                active: ChangeSet::default(),
                now: Moment::default(),
            },
        }
    }

    /// Whether the frames from here on may be copies that the parser cannot know.
    pub fn suspect_copies(&mut self, are_possible: bool) {
        self.settings.has_unknown_copies = are_possible.into();
    }

    /// `time` is on the steady scale of `clock`, and never 0.
    pub fn frame(
        &mut self,
        frame: impl Frame,
        arrival: Arrival,
        time: u64,
        clock: Clock,
        sink: Sink<'_>,
    ) -> Verdict {
        self.flows.now = clock.at(time);
        let Self { settings, scratch, tables, locked, flows } = self;
        let env = Surroundings { settings, tables, locked, time, clock, sink };
        Parser { frame, env, scratch }.run(arrival, flows)
    }

    /// Looks for a BTH or a TCP header, for [`Self::latest`] to tell of. It counts nothing.
    pub fn find(&mut self, frame: &[u8], arrival: Arrival) -> bool {
        let Self { settings, scratch, tables, locked, flows } = self;
        let env =
            Surroundings { settings, tables, locked, time: 0, clock: Clock::default(), sink: &mut |_| {} };
        Parser { frame, env, scratch }.find(arrival, flows)
    }

    /// Starts to fetch the state of the flows of these frames, which come next.
    pub fn look_ahead<'a>(&mut self, frames: impl Iterator<Item = (&'a [u8], Arrival)>, sink: Sink<'_>) {
        if self.flows.slots.len() <= CACHED_FLOWS {
            return;
        }
        let mut keys = Vec::with_capacity(frames.size_hint().1.unwrap_or_default());
        for (frame, arrival) in frames {
            if self.find(frame, arrival) && keys.last() != Some(&self.scratch.key()) {
                keys.push(self.scratch.key());
            }
        }
        for key in &keys {
            self.flows.slots.prefetch(&key.fingerprint(self.settings.seed));
        }
        sink(Input::Upcoming(&keys));
    }

    /// What a sampled frame counts for. It leaves the flows alone.
    pub fn count_alone(&mut self, frame: &[u8], arrival: Arrival) -> Option<LoneFrame> {
        let Self { settings, scratch, tables, locked, .. } = self;
        let env =
            Surroundings { settings, tables, locked, time: 0, clock: Clock::default(), sink: &mut |_| {} };
        Parser { frame, env, scratch }.count_alone(arrival)
    }

    pub fn totals(&self) -> Totals {
        self.scratch.totals
    }

    /// What the parser found out about the latest RDMA frame.
    pub fn latest(&self) -> &Scratch {
        &self.scratch
    }

    /// Hands on the counters of the flows that have had frames since the last call.
    pub fn collect(&mut self, sink: Sink<'_>) {
        let FlowTable { slots, untracked, uncollected, active, .. } = &mut self.flows;
        untracked.collect(sink);
        for index in uncollected.take() {
            slots[index].collect(sink);
            active.mark(index);
        }
    }

    /// The flows' counters must have been collected.
    pub fn expire(&mut self, now: u64, expiry: Expiry<'_>) {
        let FlowTable { slots, active, .. } = &mut self.flows;
        active.take().into_iter().for_each(|index| slots.touch(index, now));
        let idle: Vec<_> =
            slots.oldest_first().take_while(|&index| slots.idle(index, now) > expiry.idle).collect();
        for index in idle {
            if (expiry.is_followed)(&slots[index].flow.key.get()) {
                // So that it is not looked at again at every tick.
                slots.touch(index, now);
            } else {
                slots.remove_at(index);
            }
        }
    }
}

struct Slot {
    flow: Flow,
    /// The frames that have not been collected.
    seen: Option<Span>,
}

impl Slot {
    fn new(fingerprint: u64, key: FlowKey) -> Self {
        Self { flow: Flow::new(fingerprint, key), seen: None }
    }

    fn collect(&mut self, sink: Sink<'_>) {
        let counters = self.flow.take_counters();
        if let Some(seen) = self.seen.take().filter(|_| !counters.is_zero()) {
            sink(Input::Counts(&self.flow.key.get(), &counters, seen));
        }
    }
}

struct FlowTable {
    /// By fingerprint.
    slots: Table<u64, Slot>,
    untracked: Slot,
    uncollected: ChangeSet,
    /// Since the last expiry.
    active: ChangeSet,
    /// The time of the frame in hand.
    now: Moment,
}

impl FlowTable {
    /// The flow in a slot, which is about to count the frame in hand.
    fn count_on(&mut self, index: Option<usize>) -> &Flow {
        let slot = match index {
            Some(index) => {
                self.uncollected.mark(index);
                &mut self.slots[index]
            }
            None => &mut self.untracked,
        };
        slot.seen.get_or_insert(Span::at(self.now)).last = self.now;
        &slot.flow
    }
}

impl Flows for FlowTable {
    type Lock = RefCell<FlowState>;

    fn find(&mut self, fingerprint: u64) -> Option<&Flow> {
        Some(&self.slots.get(&fingerprint)?.flow)
    }

    fn find_to_count(&mut self, fingerprint: u64) -> Option<&Flow> {
        let index = self.slots.find(&fingerprint)?;
        Some(self.count_on(Some(index)))
    }

    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<&Flow> {
        let index = self.slots.find_or_add(&fingerprint, self.now.steady, || Slot::new(fingerprint, *key));
        Some(self.count_on(index))
    }
}

struct Surroundings<'a> {
    settings: &'a Settings,
    tables: &'a Tables,
    locked: &'a Locked,
    time: u64,
    clock: Clock,
    sink: Sink<'a>,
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

    fn tables(&self) -> &Tables {
        self.tables
    }

    fn parking_slot(&self, index: usize) -> &impl Lock<Parked> {
        self.locked.parking.get(index)
    }

    fn bitmap(&self, index: usize) -> &impl Lock<Bitmap> {
        self.locked.bitmaps.get(index)
    }

    fn openings(&self, index: usize) -> &impl Lock<Openings> {
        self.locked.openings.get(index)
    }

    fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
        (1..limit).any(|_| !body())
    }

    fn send<R: Sent>(&mut self, _: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let mut record = R::zeroed();
        fill(&mut record);
        let record = record.as_record();
        (self.sink)(Input::Record(record, self.clock.of(record.head())));
        true
    }

    fn note_fpdu(&mut self, headers: &[u8; HEADERS_LIMIT]) {
        (self.sink)(Input::Fpdu(headers));
    }
}
