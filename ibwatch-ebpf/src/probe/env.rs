//! The step's surroundings in the kernel.

use core::{
    arch::asm,
    ffi::c_void,
    intrinsics::{self, AtomicOrdering},
    ptr,
};

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::{bpf_jiffies64, bpf_ktime_get_ns, bpf_loop},
};
use ibwatch_common::{
    layout::{Ring, Sent, Settings},
    step::{Env, Flows, Stage, Step},
    wire::Frame,
};

use super::{frame::Packet, maps, stages::Stages};

/// About half a millisecond. A holder keeps a lock, with soft interrupts off, for some tens of nanoseconds;
/// on iWARP for that long for each FPDU of a packet.
const LOCK_ATTEMPTS: u32 = 1 << 16;

/// Filled in by user space before the program is loaded.
#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

pub struct Kernel<C>(pub Packet<C>);

impl<C: Stages> Env for Kernel<C> {
    #[inline(always)]
    fn settings(&self) -> &Settings {
        settings()
    }

    #[inline(always)]
    fn opaque(index: usize) -> usize {
        opaque(index)
    }

    #[inline(always)]
    fn enter(step: &mut Step<'_, impl Frame, Self>, stage: Stage, _: &mut impl Flows) -> bool {
        C::enter(step.env.0, stage)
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
    fn add(counter: &mut u64, amount: u64) {
        // SAFETY: a reference is valid and aligned.
        unsafe { intrinsics::atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(counter, amount) };
    }

    #[inline(always)]
    fn lock(word: &mut u32) -> bool {
        compare_exchange(word, 0, 1) == 0 || wait_for(word)
    }

    #[inline(always)]
    fn unlock(word: &mut u32) {
        // SAFETY: a reference is valid and aligned.
        unsafe { intrinsics::atomic_xchg::<_, { AtomicOrdering::Release }>(word, 0) };
    }

    #[inline(always)]
    fn repeat(limit: u32, body: impl FnMut() -> bool) -> bool {
        repeat(limit, body)
    }

    /// User space polls the rings: a wake-up would cost more than the rest of the step.
    #[inline(always)]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool {
        let ring = if ring == Ring::Rare { &maps::RARE } else { &maps::TIMING };
        let Some(mut entry) = ring.reserve::<R>(0) else { return false };
        // SAFETY: ring memory starts as zeros and then holds old records; any bytes are a valid `R`.
        fill(unsafe { entry.assume_init_mut() });
        entry.submit(BPF_RB_NO_WAKEUP.into());
        true
    }
}

#[inline(never)]
fn wait_for(lock: &mut u32) -> bool {
    // `repeat` cannot tell success on its last turn from running out.
    let mut is_taken = false;
    repeat(LOCK_ATTEMPTS, || {
        is_taken = compare_exchange(lock, 0, 1) == 0;
        !is_taken
    });
    is_taken
}

/// Returns what the word held.
#[inline(always)]
pub fn compare_exchange<W: Copy>(word: &mut W, expected: W, new: W) -> W {
    // SAFETY: a reference is valid and aligned.
    unsafe {
        intrinsics::atomic_cxchg::<_, { AtomicOrdering::Acquire }, { AtomicOrdering::Relaxed }>(
            word, expected, new,
        )
        .0
    }
}

/// The verifier checks the body of `bpf_loop` once or twice, not once for each turn.
#[inline(always)]
fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
    extern "C" fn turn<B: FnMut() -> bool>(_index: u32, body: &mut B) -> i64 {
        i64::from(!body())
    }
    fn turn_of<B: FnMut() -> bool>(_: &B) -> *mut c_void {
        turn::<B> as *mut c_void
    }
    // SAFETY: the helper calls `turn` with the pointer to `body`, which outlives the call.
    let turns = unsafe { bpf_loop(limit, turn_of(&body), ptr::from_mut(&mut body).cast(), 0) };
    turns < i64::from(limit)
}

#[inline(always)]
pub fn settings() -> &'static Settings {
    // SAFETY: it is still the address of `SETTINGS`, though the compiler can no longer assume that
    // they are the zeros above.
    unsafe { &*ptr::with_exposed_provenance(opaque((&raw const SETTINGS).expose_provenance())) }
}

#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: it changes nothing. (An empty statement would get line information that the kernel refuses.)
    unsafe { asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}
