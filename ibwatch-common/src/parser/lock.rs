//! The only way to change what CPUs share and is larger than a word.

use core::{cell::RefCell, ops::DerefMut};

/// Lends its value to one holder at a time, until the guard is dropped.
pub trait Lock {
    type Value;

    /// None if another holds it.
    fn try_lock(&self) -> Option<impl DerefMut<Target = Self::Value>>;

    /// None after waiting for as long as traffic may be held up.
    #[inline(always)]
    fn lock(&self) -> Option<impl DerefMut<Target = Self::Value>> {
        self.try_lock()
    }
}

/// For one thread.
impl<T> Lock for RefCell<T> {
    type Value = T;

    #[inline(always)]
    fn try_lock(&self) -> Option<impl DerefMut<Target = T>> {
        self.try_borrow_mut().ok()
    }
}
