//! Accesses to words that CPUs share, by the kernel's memory model.
//!
//! Version 3 of BPF has no atomic load or store. A volatile one of an aligned word is a single
//! instruction, as in the kernel's `READ_ONCE`. Operations that return a value are full barriers.

use core::intrinsics::{
    self,
    AtomicOrdering::{AcqRel, Acquire, Relaxed},
};

use ibwatch_common::layout::Shared;

/// `T` is an integer of 32 or 64 bits.
#[inline(always)]
pub fn add<T: Copy>(word: &Shared<T>, amount: T) {
    // SAFETY: the pointer is valid and aligned, and every access to a shared word is one of this file's.
    unsafe { intrinsics::atomic_xadd::<_, _, { Relaxed }>(word.as_ptr(), amount) };
}

#[inline(always)]
pub fn load<T: Copy>(word: &Shared<T>) -> T {
    // SAFETY: as in `add`.
    unsafe { word.as_ptr().read_volatile() }
}

#[inline(always)]
pub fn store<T: Copy>(word: &Shared<T>, value: T) {
    // SAFETY: as in `add`.
    unsafe { word.as_ptr().write_volatile(value) }
}

/// This and the next two return what the word held.
#[inline(always)]
pub fn swap<T: Copy>(word: &Shared<T>, new: T) -> T {
    // SAFETY: as in `add`.
    unsafe { intrinsics::atomic_xchg::<_, { AcqRel }>(word.as_ptr(), new) }
}

#[inline(always)]
pub fn compare_exchange_32(word: &Shared<u32>, expected: u32, new: u32) -> u32 {
    // SAFETY: as in `add`.
    unsafe { intrinsics::atomic_cxchg::<_, { AcqRel }, { Acquire }>(word.as_ptr(), expected, new).0 }
}

#[inline(always)]
pub fn compare_exchange(word: &Shared<u64>, expected: u64, new: u64) -> u64 {
    // SAFETY: as in `add`.
    unsafe { intrinsics::atomic_cxchg::<_, { AcqRel }, { Acquire }>(word.as_ptr(), expected, new).0 }
}
