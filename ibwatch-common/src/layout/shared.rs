use core::cell::Cell;

use bytemuck::Zeroable;

/// An integer that CPUs share without a lock. The atomics of `core` do not compile for BPF, so it is
/// read and written through the parser's `Env`, which makes each access indivisible.
#[repr(transparent)]
#[derive(Zeroable)]
pub struct Shared<T>(pub(crate) Cell<T>);

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    #[inline(always)]
    pub const fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}
