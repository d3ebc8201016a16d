//! The parser, run in user space over ordinary collections.

mod flow_table;

use std::{
    cell::{OnceCell, RefCell},
    iter::repeat_with,
};

use bytemuck::Zeroable;
use flow_table::FlowTable;
use ibwatch_common::{
    layout::{FlowKey, Ring, Sent, Settings, Totals, Transport},
    parser::{
        Arrival, BITMAPS, Bitmap, Env, Lock, LoneFrame, OPENING_BUCKETS, Openings, PARKING_SLOTS, Parked,
        Parser, Scratch, Tables, Verdict,
    },
    wire::{Frame, Opcode, Role, iwarp::HEADERS_LIMIT},
};

use crate::model::{Clock, Expiry, Input, Sink};

/// Up to here, the flows' state stays in the processor's cache, and looking ahead costs more than it saves.
const CACHED_FLOWS: usize = 2048;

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
    /// Both are empty between calls.
    wanted: Vec<(u64, usize)>,
    upcoming: Vec<(FlowKey, bool)>,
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
            wanted: Vec::new(),
            upcoming: Vec::new(),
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
        let Self { settings, scratch, tables, locked, flows, .. } = self;
        let env = Surroundings { settings, tables, locked, time, clock, sink };
        Parser { frame, env, scratch }.run(arrival, flows)
    }

    /// Looks for a BTH or a TCP header, for [`Self::latest`] to tell of. It counts nothing.
    pub fn find(&mut self, frame: &[u8], arrival: Arrival) -> bool {
        let Self { settings, scratch, tables, locked, flows, .. } = self;
        let env =
            Surroundings { settings, tables, locked, time: 0, clock: Clock::default(), sink: &mut |_| {} };
        Parser { frame, env, scratch }.find(arrival, flows)
    }

    /// Starts to fetch the state of the flows of these frames, which come next.
    pub fn look_ahead<'a>(&mut self, frames: impl Iterator<Item = (&'a [u8], Arrival)>, sink: Sink<'_>) {
        if self.flows.len() <= CACHED_FLOWS {
            return;
        }
        for (frame, arrival) in frames {
            if !self.find(frame, arrival) {
                continue;
            }
            let (key, (at, _)) = (self.scratch.key(), self.scratch.transport());
            let opcode = frame.get(at as usize).filter(|_| key.transport() == Some(Transport::Bth));
            let shape = Opcode(opcode.copied().unwrap_or(Opcode::WRITE_ONLY)).shape();
            let (is_request, is_middle) = (shape.role != Role::Response, !shape.first && !shape.last);
            self.wanted.push((self.scratch.fingerprint(), FlowTable::bytes_needed(is_request, is_middle)));
            if !is_middle {
                self.upcoming.push((key, is_request));
            }
        }
        // In a loop of their own, the look-ups wait for memory together.
        self.wanted.drain(..).for_each(|(fingerprint, bytes)| self.flows.prefetch(fingerprint, bytes));
        sink(Input::Upcoming(&self.upcoming));
        self.upcoming.clear();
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
        self.flows.collect(sink);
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
