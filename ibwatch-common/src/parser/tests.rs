//! A rig that runs the parser, and the parser while another CPU holds a flow's lock.

mod reordering;
mod repeats;
mod restarts;
mod runs;

use alloc::{boxed::Box, collections::BTreeMap, rc::Rc, vec, vec::Vec};
use core::{cell::RefCell, net::Ipv4Addr, ops::DerefMut};

use bytemuck::Zeroable;

use super::{
    Arrival, BITMAPS, Bitmap, Env, Flows, Link, Lock, OPENING_BUCKETS, Openings, PARKING_SLOTS, Parked,
    Parser, Scratch, Tables,
};
use crate::{
    build::{Connection, Handshake, IwarpConnection, Path, TcpSender},
    layout::{
        Counter, Counters, Flow, FlowHead, FlowKey, FlowState, Record, Ring, Sent, Settings, TransportRecord,
        WholeFlow,
    },
    sim::{Frame, SECOND, Scenario, Truth},
    wire::{Operation, Psn, iwarp::opcode, network::Tcp},
};

/// A lock that a test can hold while the parser has the table.
#[derive(Default)]
struct TestLock(Rc<RefCell<FlowState>>);

impl Lock for TestLock {
    type Value = FlowState;

    fn try_lock(&self) -> Option<impl DerefMut<Target = FlowState>> {
        self.0.try_lock()
    }
}

type TestCounters = RefCell<Counters>;
type Table = BTreeMap<u64, WholeFlow<TestLock, TestCounters>>;

impl Flows<TestCounters> for Table {
    type Lock = TestLock;

    fn find(&mut self, fingerprint: u64) -> Option<Flow<'_, TestLock, TestCounters>> {
        self.get(&fingerprint).map(WholeFlow::parts)
    }

    fn find_head(&mut self, fingerprint: u64) -> Option<&FlowHead> {
        Some(&self.get(&fingerprint)?.head)
    }

    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<Flow<'_, TestLock, TestCounters>> {
        Some(self.entry(fingerprint).or_insert_with(|| WholeFlow::new(fingerprint, *key)).parts())
    }
}

struct Memory {
    settings: Settings,
    tables: Box<Tables>,
    parking: Vec<RefCell<Parked>>,
    bitmaps: Vec<RefCell<Bitmap>>,
    openings: Vec<RefCell<Openings>>,
    now: u64,
    records: Vec<TransportRecord>,
}

impl Env for &mut Memory {
    type Counters = TestCounters;

    fn count(counters: &TestCounters, counter: Counter, amount: u64) {
        counters.borrow_mut()[counter] += amount;
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn tables(&self) -> &Tables {
        &self.tables
    }

    fn parking_slot(&self, index: usize) -> &impl Lock<Value = Parked> {
        &self.parking[index]
    }

    fn bitmap(&self, index: usize) -> &impl Lock<Value = Bitmap> {
        &self.bitmaps[index]
    }

    fn openings(&self, index: usize) -> &impl Lock<Value = Openings> {
        &self.openings[index]
    }

    fn now(&self) -> u64 {
        self.now
    }

    fn rough_now(&self) -> u64 {
        self.now - self.now % self.settings.tick_ns.max(1)
    }

    fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
        (1..limit).any(|_| !body())
    }

    fn send<R: Sent>(&mut self, _: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let mut record = R::zeroed();
        fill(&mut record);
        if let Record::Transport(record) = record.as_record() {
            self.records.push(*record);
        }
        true
    }
}

const START: u64 = 1000 * SECOND;

struct Rig {
    memory: Memory,
    scratch: Scratch,
    flows: Table,
}

impl Rig {
    fn new() -> Self {
        let parking = vec![RefCell::new(Parked::zeroed()); PARKING_SLOTS];
        let memory = Memory {
            settings: Settings { fine_clock: 1, ..Settings::default() },
            tables: Box::new(Tables::empty()),
            parking,
            bitmaps: vec![RefCell::new(Bitmap::zeroed()); BITMAPS],
            openings: vec![RefCell::new(Openings::zeroed()); OPENING_BUCKETS],
            now: START,
            records: Vec::new(),
        };
        Self { memory, scratch: Scratch::zeroed(), flows: Table::new() }
    }

    /// With the clock that the probe has without `--mirror`.
    fn live() -> Self {
        let mut rig = Self::new();
        (rig.memory.settings.fine_clock, rig.memory.settings.tick_ns) = (0, 4_000_000);
        rig
    }

    fn play(&mut self, frames: impl IntoIterator<Item = Frame>) -> Counters {
        for frame in frames {
            self.memory.now = START + frame.time;
            self.run(&frame.bytes);
        }
        self.counts()
    }

    fn simulate(&mut self, scenario: &Scenario) -> (Counters, Truth) {
        let mut simulator = scenario.run();
        (self.play(&mut simulator), simulator.finish())
    }

    fn restarts(&self) -> usize {
        self.memory.records.iter().filter(|record| record.has(TransportRecord::RESTART)).count()
    }

    /// Asserts that operations, resends and frames are counted as they happened, with nothing uncertain.
    fn assert_exact(&mut self, scenario: &Scenario) {
        let (counts, truth) = self.simulate(scenario);
        let counted = Operation::ALL.map(|operation| counts[Counter::operations(operation)]);
        let posted = Operation::ALL.map(|operation| truth.of(operation).posted);
        assert_eq!(
            (
                counted,
                counts[Counter::RETRANSMITTED],
                counts[Counter::PACKETS],
                self.scratch.totals.uncertain
            ),
            (posted, truth.retransmitted_seen_twice, truth.frames, 0),
            "{scenario:?}"
        );
    }

    fn run(&mut self, frame: &[u8]) {
        let arrival = Arrival { link: Link::ETHERNET, place: 0, cut: true };
        Parser { frame, env: &mut self.memory, scratch: &mut self.scratch }.run(arrival, &mut self.flows);
    }

    /// Runs a frame while every flow's lock is held, which must leave them held and their state as it was.
    fn run_locked_out(&mut self, frame: &[u8]) {
        let locks: Vec<_> = self.flows.values().map(|flow| Rc::clone(&flow.body.state.0)).collect();
        let held: Vec<_> = locks.iter().map(|lock| lock.borrow_mut()).map(|state| (*state, state)).collect();
        self.run(frame);
        assert!(locks.iter().all(|lock| lock.try_lock().is_none()));
        assert!(held.iter().all(|(before, state)| *before == **state));
    }

    /// Since the last call.
    fn counts(&mut self) -> Counters {
        let mut sum = Counters::default();
        for flow in self.flows.values_mut() {
            sum += &flow.take_counters(<&mut Memory>::count).into_inner();
        }
        sum
    }
}

fn path() -> Path {
    Path::new(Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2))
}

fn send_segment(sender: &mut TcpSender) -> Vec<u8> {
    let fpdu = sender.untagged(opcode::SEND, &[0; 8]);
    sender.segment(&fpdu)
}

const WRITES: Counter = Counter::operations(Operation::Write);
const SENDS: Counter = Counter::operations(Operation::Send);

#[test]
fn a_request_without_the_lock_is_counted_and_reported_but_not_judged() {
    let (mut rig, mut connection) = (Rig::new(), Connection::new(path(), 17, 18));
    let [first, second] = [(); 2].map(|()| connection.send(8).request.remove(0));
    rig.run(&first);
    rig.counts();
    connection.psn = Psn::new(0);
    let resent = connection.send(8).request.remove(0);
    for frame in [second, resent] {
        rig.run_locked_out(&frame);
        let mut expected = Counters::default();
        (expected[Counter::PACKETS], expected[Counter::BYTES]) = (1, frame.len() as u64);
        assert_eq!(rig.counts(), expected);
    }
    assert_eq!((rig.scratch.totals.contended, rig.memory.records.len()), (2, 1));

    rig.run(&connection.send(8).request[0]);
    assert_eq!((rig.counts()[SENDS], rig.scratch.totals.contended), (1, 2));
}

#[test]
fn a_response_needs_no_lock() {
    let (mut rig, mut connection) = (Rig::new(), Connection::new(path(), 17, 18));
    connection.psn = Psn::new(7);
    rig.run(&connection.send(8).response[0]);
    rig.run_locked_out(&connection.send(8).response[0]);
    let [first, second] = rig.memory.records[..] else { panic!("{:?}", rig.memory.records) };
    assert!(first.has(TransportRecord::FIRST_RESPONSE) && !second.has(TransportRecord::FIRST_RESPONSE));
    assert_eq!((second.previous, rig.scratch.totals.contended), (Psn::new(7), 0));
}

#[test]
fn a_handshake_resets_psns_only_under_the_lock() {
    let mut rig = Rig::new();
    rig.run(&Connection::new(path().reversed(), 18, 17).send(8).request[0]);
    rig.run_locked_out(&path().roce(&Handshake::new(17, 18, 4420).req().packet(Psn::new(0))));
    assert_eq!(rig.scratch.totals.contended, 1);
}

#[test]
fn every_segment_is_counted_or_reported() {
    let (mut rig, mut sender) = (Rig::new(), IwarpConnection::new(path(), 40_000, 3100).client);
    let [first, locked_out, late, early, last] = [(); 5].map(|()| send_segment(&mut sender));
    rig.run(&first);
    rig.run_locked_out(&locked_out);
    assert_eq!(rig.scratch.totals.unframed, 1);
    // The late one lies behind the gap that the other left, where the walk never gets to.
    for segment in [early, late, last] {
        rig.run(&segment);
    }
    let counts = rig.counts();
    assert_eq!((counts[Counter::PACKETS], counts[SENDS], rig.scratch.totals.unframed), (5, 3, 2));
}

#[test]
fn a_syn_resets_a_stream_only_under_the_lock() {
    let (mut rig, mut sender) = (Rig::new(), IwarpConnection::new(path(), 40_000, 3100).client);
    rig.run(&send_segment(&mut sender));
    rig.run_locked_out(&sender.segment_with_flags(Tcp::SYN, &[]));
    assert_eq!(rig.scratch.totals.unframed, 1);
}
