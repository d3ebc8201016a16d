//! The parser, run in user space over ordinary collections.

mod flow_table;
mod look_ahead;
mod packed_state;

use std::{
    cell::{Cell, OnceCell, RefCell},
    iter::repeat_with,
};

use bytemuck::Zeroable;
use flow_table::{Counting, Counts, FlowTable};
use ibwatch_common::{
    layout::{Counter, Ring, Sent, Settings, Totals},
    parser::{
        Arrival, BITMAPS, Bitmap, Env, Lock, LoneFrame, OPENING_BUCKETS, Openings, PARKING_SLOTS, Parked,
        Parser, Scratch, Tables, Verdict, glance,
    },
    wire::{Frame, iwarp::HEADERS_LIMIT},
};

use crate::model::{Clock, Expiry, Input, Instant, Sink, Slot};

/// Slots with a lock each, which are allocated when they are first used.
struct Slots<T>(Vec<OnceCell<Box<RefCell<T>>>>);

impl<T: Zeroable> Slots<T> {
    fn new(count: usize) -> Self {
        Self(repeat_with(OnceCell::new).take(count).collect())
    }

    fn get(&self, index: usize) -> &RefCell<T> {
        self.0[index].get_or_init(|| Box::new(RefCell::new(T::zeroed())))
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
    /// How many of the next frames have been looked ahead to.
    expected: usize,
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
            flows: FlowTable::new(settings.flow_slots as usize),
            expected: 0,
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
        let (Self { settings, scratch, tables, locked, flows, .. }, slot) = (self, &Cell::default());
        flows.set_clock(clock, sink);
        let env = Surroundings { settings, tables, locked, time, clock, slot, sink };
        let mut flows = Counting { table: flows, now: Instant::from_nanos(time), slot };
        Parser { frame, env, scratch }.run(arrival, &mut flows)
    }

    /// See [`glance`].
    #[inline(always)]
    pub fn glance<T>(&self, frame: &[u8], arrival: Arrival, read: impl FnOnce(&Scratch) -> T) -> Option<T> {
        let (Self { settings, tables, locked, .. }, slot) = (self, &Cell::default());
        let (clock, sink) = (Clock::default(), &mut |_: Input<'_>| {});
        glance(frame, arrival, Surroundings { settings, tables, locked, time: 0, clock, slot, sink }, read)
    }

    /// Looks for a BTH or a TCP header, for [`Self::latest`] to tell of. It counts nothing.
    pub fn find(&mut self, frame: &[u8], arrival: Arrival) -> bool {
        self.without_counting(frame, |mut parser, mut flows| parser.find(arrival, &mut flows))
    }

    #[inline]
    fn without_counting<T>(
        &mut self,
        frame: &[u8],
        run: impl FnOnce(Parser<'_, &[u8], Surroundings<'_>>, Counting<'_>) -> T,
    ) -> T {
        let (Self { settings, scratch, tables, locked, flows, .. }, slot) = (self, &Cell::default());
        let (clock, sink) = (Clock::default(), &mut |_: Input<'_>| {});
        let env = Surroundings { settings, tables, locked, time: 0, clock, slot, sink };
        run(Parser { frame, env, scratch }, Counting { table: flows, now: Instant::default(), slot })
    }

    /// What a sampled frame counts for. It leaves the flows alone.
    pub fn count_alone(&mut self, frame: &[u8], arrival: Arrival) -> Option<LoneFrame> {
        self.without_counting(frame, |mut parser, _| {
            parser.count_alone(arrival, |counts| counts.into_inner().unpack())
        })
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
        self.flows.collect(sink);
    }

    /// Frees the flows' memory. Their counters must have been collected.
    pub fn forget_flows(&mut self) {
        self.flows = FlowTable::new(self.settings.flow_slots as usize);
    }

    /// The flows' counters must have been collected.
    pub fn expire(&mut self, now: u64, expiry: Expiry<'_>) {
        self.flows.expire(now, expiry);
    }
}

struct Surroundings<'a> {
    settings: &'a Settings,
    tables: &'a Tables,
    locked: &'a Locked,
    time: u64,
    clock: Clock,
    slot: &'a Cell<Option<Slot>>,
    sink: Sink<'a>,
}

impl Env for Surroundings<'_> {
    type Counters = Counts;

    #[inline(always)]
    fn count(counts: &Counts, counter: Counter, amount: u64) {
        counts.borrow_mut().add(counter, amount);
    }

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

    fn parking_slot(&self, index: usize) -> &impl Lock<Value = Parked> {
        self.locked.parking.get(index)
    }

    fn bitmap(&self, index: usize) -> &impl Lock<Value = Bitmap> {
        self.locked.bitmaps.get(index)
    }

    fn openings(&self, index: usize) -> &impl Lock<Value = Openings> {
        self.locked.openings.get(index)
    }

    fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
        (1..limit).any(|_| !body())
    }

    #[inline]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let mut record = R::zeroed();
        fill(&mut record);
        self.send_whole(ring, &record)
    }

    #[inline(always)]
    fn send_whole<R: Sent>(&mut self, _: Ring, record: &R) -> bool {
        (self.sink)(Input::Record(record.as_record(), &self.clock, self.slot.get()));
        true
    }

    fn note_fpdu(&mut self, headers: &[u8; HEADERS_LIMIT]) {
        (self.sink)(Input::Fpdu(headers));
    }
}
