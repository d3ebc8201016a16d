//! The parser, run in user space over ordinary collections.

mod counts;
mod flow_table;
mod packed_state;

use std::{
    cell::{Cell, OnceCell, RefCell},
    iter::repeat_with,
};

use bytemuck::Zeroable;
use counts::Counts;
use flow_table::{Counting, FlowTable};
use ibwatch_common::{
    layout::{Counter, Ring, Sent, Settings, Totals},
    parser::{
        Arrival, BITMAPS, Bitmap, Env, Lock, LoneFrame, Named, OPENING_BUCKETS, Openings, PARKING_SLOTS,
        Parked, Parser, Scratch, Tables, Verdict,
    },
    wire::{Frame, iwarp::HEADERS_LIMIT},
};

use crate::model::{CACHED_FLOWS, Clock, Expiry, Hint, Input, Instant, Sink, Slot, prefetch};

/// So many frames are named at a time.
const GROUP: usize = 32;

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
    /// The frames that come next, from `next` on, and where their flows seem to be.
    ahead: Vec<(Option<Named>, Hint)>,
    next: usize,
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
            ahead: Vec::new(),
            next: 0,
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
        let (Self { settings, scratch, tables, locked, flows, ahead, next }, slot) = (self, &Cell::default());
        flows.set_clock(clock, sink);
        let env = Surroundings { settings, tables, locked, time, clock, slot, sink };
        let (named, hint) = ahead.get(*next).and_then(|(named, hint)| Some((named.as_ref()?, *hint))).unzip();
        *next += 1;
        let mut flows = Counting { table: flows, now: Instant::from_nanos(time), hint, slot };
        Parser { frame, env, scratch }.run_from(named, arrival, &mut flows)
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
        run(
            Parser { frame, env, scratch },
            Counting { table: flows, now: Instant::default(), hint: None, slot },
        )
    }

    /// Where there are many flows, names the next frames and starts to fetch their state. `upcoming` gives the frames that
    /// [`Self::frame`] will get.
    #[inline]
    pub fn look_ahead<'a, I: Iterator<Item = (&'a [u8], Arrival)>>(
        &mut self,
        now: u64,
        upcoming: impl FnOnce() -> I,
    ) {
        if self.flows.len() > CACHED_FLOWS && self.next >= self.ahead.len() {
            self.name_ahead(now, upcoming().take(GROUP));
        }
    }

    #[inline(never)]
    pub fn name_ahead<'a>(&mut self, now: u64, frames: impl Iterator<Item = (&'a [u8], Arrival)>) {
        let mut ahead = std::mem::take(&mut self.ahead);
        ahead.clear();
        ahead.extend(frames.map(|(frame, arrival)| {
            (self.without_counting(frame, |mut parser, _| parser.name_ahead(arrival)), Hint::default())
        }));
        (self.ahead, self.next) = (ahead, 0);
        // In a loop of their own, the look-ups wait for memory together.
        for (named, hint) in &mut self.ahead {
            let Some(named) = named else { continue };
            *hint = self.flows.guess(named.fingerprint);
            self.flows.prefetch(*hint, named.shape());
            prefetch(named.recent_entry(&self.tables), 1);
        }
        for named in self.ahead.iter().filter_map(|(named, _)| named.as_ref()) {
            named.displacement(&self.tables, now).into_iter().flatten().for_each(|place| prefetch(place, 1));
        }
    }

    /// What a sampled frame counts for. It leaves the flows alone.
    pub fn count_alone(&mut self, frame: &[u8], arrival: Arrival) -> Option<LoneFrame> {
        self.without_counting(frame, |mut parser, _| parser.count_alone(arrival))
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
        counts.add(counter, amount);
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

    #[inline]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let mut record = R::zeroed();
        fill(&mut record);
        self.send_whole(ring, &record)
    }

    #[inline(always)]
    fn send_whole<R: Sent>(&mut self, _: Ring, record: &R) -> bool {
        let record = record.as_record();
        (self.sink)(Input::Record(record, self.clock.of(record.head()), self.slot.get()));
        true
    }

    fn note_fpdu(&mut self, headers: &[u8; HEADERS_LIMIT]) {
        (self.sink)(Input::Fpdu(headers));
    }
}
