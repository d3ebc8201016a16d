//! What the parser needs from its surroundings: BPF maps and helpers, or ordinary collections.

use core::cell::RefCell;

use super::{
    context::{LockedStage, Parser, Stage},
    lock::Lock,
    openings::Openings,
    reliable::{BITMAPS, Bitmap, Pool},
    tables::{Parked, Tables},
};
use crate::{
    layout::{Counter, Flow, FlowHead, FlowKey, FlowState, Ring, Sent, Settings, Shared, State, tag},
    wire::{Frame, iwarp::HEADERS_LIMIT},
};

pub trait Env: Sized {
    /// Those of one flow.
    type Counters;

    /// Without one, the stages that most frames take need no call.
    const HAS_VERIFIER: bool = false;

    fn settings(&self) -> &Settings;

    fn tables(&self) -> &Tables;

    /// `index` is below [`PARKING_SLOTS`](super::PARKING_SLOTS). A slot starts as zeros.
    fn parking_slot(&self, index: usize) -> &impl Lock<Value = Parked>;

    /// `index` is below [`BITMAPS`]. A bitmap starts as zeros.
    fn bitmap(&self, index: usize) -> &impl Lock<Value = Bitmap>;

    /// `index` is below [`OPENING_BUCKETS`](super::OPENING_BUCKETS). A bucket starts as zeros.
    fn openings(&self, index: usize) -> &impl Lock<Value = Openings>;

    /// The frame's time in nanoseconds.
    fn now(&self) -> u64;

    /// Cheap enough for every frame, but from another origin and in steps of up to 10 ms.
    fn rough_now(&self) -> u64;

    /// Of that class of host pairs, one record in 2^level is kept.
    #[inline(always)]
    fn sampling_level(&self, _class: u8) -> u8 {
        0
    }

    /// Hides what the compiler knows of an index, so that it keeps the mask or check that the verifier needs.
    #[inline(always)]
    fn opaque(index: usize) -> usize {
        index
    }

    fn count(counters: &Self::Counters, counter: Counter, amount: u64);

    /// The same for a counter that is chosen at run time.
    #[inline(always)]
    fn count_chosen(counters: &Self::Counters, counter: Counter, amount: u64) {
        Self::count(counters, counter, amount);
    }

    /// Returns what the word held. It is replaced only if that was `expected`, or nothing was. The defaults of this
    /// and the next two are for one thread.
    #[inline(always)]
    fn exchange(word: &Shared<u64>, expected: Option<u64>, new: u64) -> u64 {
        let held = word.0.get();
        word.0.set(if expected.is_none_or(|expected| expected == held) { new } else { held });
        held
    }

    #[inline(always)]
    fn load<T: Copy>(word: &Shared<T>) -> T {
        word.0.get()
    }

    #[inline(always)]
    fn store<T: Copy>(word: &Shared<T>, value: T) {
        word.0.set(value);
    }

    #[inline(always)]
    fn enter(
        parser: &mut Parser<'_, impl Frame, Self>,
        stage: Stage,
        flows: &mut impl Flows<Self::Counters>,
    ) -> bool {
        parser.run_stage(stage, flows)
    }

    #[inline(always)]
    fn enter_locked(
        parser: &mut Parser<'_, impl Frame, Self>,
        which: LockedStage,
        counters: &Self::Counters,
        state: &mut FlowState,
    ) -> bool {
        parser.run_locked_stage(which, counters, state)
    }

    /// Calls `body` until it returns false, at most `limit` times. Returns whether it did.
    fn repeat(limit: u32, body: impl FnMut() -> bool) -> bool;

    /// Has `fill` write every field of a record in `ring`. Returns false if the ring is full.
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool;

    /// The same for a record that is whole already, which a replay need not copy.
    #[inline(always)]
    fn send_whole<R: Sent>(&mut self, ring: Ring, record: &R) -> bool {
        self.send(ring, |sent: &mut R| *sent = *record)
    }

    /// Told of the headers of every FPDU, so that a dissector can follow the stream.
    #[inline(always)]
    fn note_fpdu(&mut self, _headers: &[u8; HEADERS_LIMIT]) {}
}

impl<E: Env> Pool for E {
    #[inline(always)]
    fn lend(&self, index: usize) -> &impl Lock<Value = Bitmap> {
        self.bitmap(index % BITMAPS)
    }
}

/// False for the slot that all flows share once the table is full.
#[inline(always)]
pub(super) fn is_tracked<E: Env>(flow: &Flow<'_, impl Sized, E::Counters>) -> bool {
    E::load(&flow.head.tag) != tag::UNTRACKED
}

/// `C` are the counters of one.
pub trait Flows<C> {
    type Lock: Lock<Value: State>;

    fn find(&mut self, fingerprint: u64) -> Option<Flow<'_, Self::Lock, C>>;

    /// For a frame that may be counted in its flow's run.
    fn find_head(&mut self, fingerprint: u64) -> Option<&FlowHead>;

    /// Where there is no room for a new flow, this is the one slot whose key is zero.
    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<Flow<'_, Self::Lock, C>>;
}

/// For a stage that needs no flow.
pub(super) struct NoFlows;

impl<C> Flows<C> for NoFlows {
    type Lock = RefCell<FlowState>;

    #[inline(always)]
    fn find(&mut self, _: u64) -> Option<Flow<'_, Self::Lock, C>> {
        None
    }

    #[inline(always)]
    fn find_head(&mut self, _: u64) -> Option<&FlowHead> {
        None
    }

    #[inline(always)]
    fn find_or_add(&mut self, _: u64, _: &FlowKey) -> Option<Flow<'_, Self::Lock, C>> {
        None
    }
}
