//! The parser's surroundings in the kernel.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::{bpf_jiffies64, bpf_ktime_get_ns},
};
use ibwatch_common::{
    layout::{Counter, FlowState, Ring, Sent, Settings, Shared, SharedCounters},
    parser::{
        BITMAPS, Bitmap, Env, Flows, Lock, LockedStage, OPENING_BUCKETS, Openings, PARKING_SLOTS, Parked,
        Parser, Scratch, Stage, Tables,
    },
    wire::Frame,
};

use super::{
    atomic,
    frame::{Context, Packet},
    maps::{self, settings},
    verifier::{opaque, repeat},
};

/// A context for which the parser's stages exist as global functions.
pub trait Stages: Context + Sized {
    fn enter(packet: Packet<Self>, stage: Stage, scratch: &mut Scratch) -> bool;

    fn enter_locked(
        packet: Packet<Self>,
        which: LockedStage,
        scratch: &mut Scratch,
        counters: &SharedCounters,
        state: &mut FlowState,
    ) -> bool;
}

pub struct Kernel<C>(Packet<C>);

#[inline(always)]
pub fn parser_for<C>(frame: Packet<C>, scratch: &mut Scratch) -> Parser<'_, Packet<C>, Kernel<C>> {
    Parser { frame, env: Kernel(frame), scratch }
}

impl<C: Stages> Env for Kernel<C> {
    type Counters = SharedCounters;

    const HAS_VERIFIER: bool = true;

    #[inline(always)]
    fn settings(&self) -> &Settings {
        settings()
    }

    #[inline(always)]
    fn tables(&self) -> &Tables {
        &maps::TABLES.0
    }

    #[inline(always)]
    fn parking_slot(&self, index: usize) -> &impl Lock<Value = Parked> {
        &maps::PARKING[opaque(index) % PARKING_SLOTS]
    }

    #[inline(always)]
    fn bitmap(&self, index: usize) -> &impl Lock<Value = Bitmap> {
        &maps::POOL[opaque(index) % BITMAPS]
    }

    #[inline(always)]
    fn openings(&self, index: usize) -> &impl Lock<Value = Openings> {
        &maps::OPENINGS[opaque(index) % OPENING_BUCKETS]
    }

    #[inline(always)]
    fn opaque(index: usize) -> usize {
        opaque(index)
    }

    #[inline(always)]
    fn enter(
        parser: &mut Parser<'_, impl Frame, Self>,
        stage: Stage,
        _: &mut impl Flows<SharedCounters>,
    ) -> bool {
        C::enter(parser.env.0, stage, parser.scratch)
    }

    #[inline(always)]
    fn enter_locked(
        parser: &mut Parser<'_, impl Frame, Self>,
        which: LockedStage,
        counters: &SharedCounters,
        state: &mut FlowState,
    ) -> bool {
        C::enter_locked(parser.env.0, which, parser.scratch, counters, state)
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        // SAFETY: the helper has no arguments and no preconditions.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn rough_now(&self) -> u64 {
        // SAFETY: as above. The verifier turns the call into one load.
        unsafe { bpf_jiffies64() }.wrapping_mul(settings().tick_ns)
    }

    #[inline(always)]
    fn sampling_level(&self, class: u8) -> u8 {
        maps::sampling_level(class)
    }

    #[inline(always)]
    fn count(counters: &SharedCounters, counter: Counter, amount: u64) {
        count_at(counters, counter.slot(), amount, |index| index);
    }

    #[inline(always)]
    fn count_chosen(counters: &SharedCounters, counter: Counter, amount: u64) {
        count_at(counters, counter.slot(), amount, opaque);
    }

    #[inline(always)]
    fn exchange(word: &Shared<u64>, expected: Option<u64>, new: u64) -> u64 {
        match expected {
            Some(expected) => atomic::compare_exchange(word, expected, new),
            None => atomic::swap(word, new),
        }
    }

    #[inline(always)]
    fn load<T: Copy>(word: &Shared<T>) -> T {
        atomic::load(word)
    }

    #[inline(always)]
    fn store<T: Copy>(word: &Shared<T>, value: T) {
        atomic::store(word, value);
    }

    #[inline(always)]
    fn repeat(limit: u32, body: impl FnMut() -> bool) -> bool {
        repeat(limit, body)
    }

    /// User space polls the rings: a wake-up would cost more than the rest of the parser.
    #[inline(always)]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let ring = if ring == Ring::Rare { &maps::RARE } else { &maps::TIMING };
        let Some(mut entry) = ring.reserve::<R>(0) else { return false };
        // SAFETY: a reserved entry is this program's alone. It holds zeros or old records, and any
        // bytes are a valid `R`.
        fill(unsafe { entry.assume_init_mut() });
        entry.submit(BPF_RB_NO_WAKEUP.into());
        true
    }
}

#[inline(always)]
fn count_at(counters: &SharedCounters, slot: usize, amount: u64, index: impl Fn(usize) -> usize) {
    if slot < Counter::WIDE {
        if let Some(count) = counters.wide.get(index(slot)) {
            atomic::add(count, amount);
        }
    } else if let Some(count) = counters.narrow.get(index(slot - Counter::WIDE)) {
        atomic::add(count, amount as u32);
    }
}
