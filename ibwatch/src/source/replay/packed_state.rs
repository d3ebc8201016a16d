//! A flow's state in a replay, where most flows need only its first words.

use std::{
    cell::{RefCell, RefMut},
    ops::{Deref, DerefMut},
};

use bytemuck::{Pod, Zeroable};
use ibwatch_common::{
    layout::{FlowState, STATE_WORDS},
    parser::Lock,
};

/// A reliable flow that has skipped no PSN has zeros after so many words of its state.
const USUAL_WORDS: usize = 10;

type Rest = [u32; STATE_WORDS - USUAL_WORDS];

/// A [`FlowState`] whose rest takes no memory while it is zero.
#[derive(Default)]
pub struct PackedState(RefCell<Packed>);

#[derive(Default)]
struct Packed {
    start: [u32; USUAL_WORDS],
    rest: Option<Box<Rest>>,
}

impl Packed {
    #[cold]
    fn keep(&mut self, rest: &Rest) {
        **self.rest.get_or_insert_with(bytemuck::zeroed_box) = *rest;
    }
}

struct Unpacked<'a> {
    state: Halves,
    home: RefMut<'a, Packed>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Halves([u32; USUAL_WORDS], Rest);

impl Lock<FlowState> for PackedState {
    #[inline]
    fn try_lock(&self) -> Option<impl DerefMut<Target = FlowState>> {
        let home = self.0.try_borrow_mut().ok()?;
        Some(Unpacked { state: Halves(home.start, *home.rest.as_deref().unwrap_or(&[0; _])), home })
    }
}

impl Drop for Unpacked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Halves(start, rest) = &self.state;
        self.home.start = *start;
        if self.home.rest.is_some() || rest.iter().fold(0, |any, word| any | word) != 0 {
            self.home.keep(rest);
        }
    }
}

impl Deref for Unpacked<'_> {
    type Target = FlowState;

    fn deref(&self) -> &FlowState {
        bytemuck::must_cast_ref(&self.state)
    }
}

impl DerefMut for Unpacked<'_> {
    fn deref_mut(&mut self) -> &mut FlowState {
        bytemuck::must_cast_mut(&mut self.state)
    }
}
