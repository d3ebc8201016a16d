//! A spin lock with a bounded wait. The kernel's own allows no calls while it is held.

use core::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
};

use ibwatch_common::{layout::Shared, parser::Lock};

use super::{atomic, verifier::repeat};

/// About half a millisecond. A holder keeps a lock, with soft interrupts off, for some tens of nanoseconds;
/// on iWARP for that long for each FPDU of a packet.
const ATTEMPTS: u32 = 1 << 16;

/// Zeros are a free lock around a value of zeros.
#[repr(C)]
pub struct SpinLock<T> {
    is_held: Shared<u32>,
    value: UnsafeCell<T>,
}

// SAFETY: `is_held` is only changed atomically. The value is reached only through a guard, and
// there is at most one.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: Shared::new(0), value: UnsafeCell::new(value) }
    }
}

// A guard is made only once the lock is taken, since dropping one releases it.
impl<T> Lock for SpinLock<T> {
    type Value = T;

    #[inline(always)]
    fn try_lock(&self) -> Option<impl DerefMut<Target = T>> {
        if take(&self.is_held) { Some(Guard(self)) } else { None }
    }

    #[inline(always)]
    fn lock(&self) -> Option<impl DerefMut<Target = T>> {
        if take(&self.is_held) || wait_for(&self.is_held) { Some(Guard(self)) } else { None }
    }
}

#[inline(always)]
fn take(is_held: &Shared<u32>) -> bool {
    atomic::compare_exchange_32(is_held, 0, 1) == 0
}

#[inline(never)]
fn wait_for(is_held: &Shared<u32>) -> bool {
    // `repeat` cannot tell success on its last turn from running out.
    let mut is_taken = false;
    repeat(ATTEMPTS, || {
        is_taken = take(is_held);
        !is_taken
    });
    is_taken
}

struct Guard<'a, T>(&'a SpinLock<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock, and the reference cannot outlive it.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    /// A plain store would do on x86-64, but not on arm64, and Linux 6.1 has no release store for BPF.
    #[inline(always)]
    fn drop(&mut self) {
        atomic::swap(&self.0.is_held, 0);
    }
}
