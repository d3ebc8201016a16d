//! State that a part of the analysis keeps for each flow.

use std::ops::{Index, IndexMut};

use super::FlowId;
use crate::model::prefetch;

/// A flow that has no state yet has the default. It is bounded by the flow table.
#[derive(Default)]
pub struct PerFlow<T> {
    states: Vec<T>,
    default: T,
}

impl<T: Default> PerFlow<T> {
    pub fn take(&mut self, id: FlowId) -> T {
        self.states.get_mut(id).map(std::mem::take).unwrap_or_default()
    }

    /// Flows that have expired are among them.
    pub fn iter(&self) -> impl Iterator<Item = (FlowId, &T)> {
        self.states.iter().enumerate()
    }

    #[cold]
    fn grow(&mut self, id: FlowId) {
        self.states.resize_with(id + 1, T::default);
    }
}

impl<T> Index<FlowId> for PerFlow<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: FlowId) -> &T {
        self.states.get(id).unwrap_or(&self.default)
    }
}

impl<T: Default> IndexMut<FlowId> for PerFlow<T> {
    #[inline]
    fn index_mut(&mut self, id: FlowId) -> &mut T {
        if id >= self.states.len() {
            self.grow(id);
        }
        &mut self.states[id]
    }
}

/// The same for a large state that many flows never need. It is made when it is first changed.
#[derive(Default)]
pub struct Sparse<T> {
    states: PerFlow<Option<Box<T>>>,
    default: T,
}

impl<T: Default> Sparse<T> {
    pub fn take(&mut self, id: FlowId) -> Option<Box<T>> {
        self.states.take(id)
    }

    /// Starts to fetch the pointer to a flow's state.
    #[inline]
    pub fn prefetch_place(&self, id: FlowId) {
        prefetch(&self.states[id], 1);
    }
}

impl<T> Index<FlowId> for Sparse<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: FlowId) -> &T {
        self.states[id].as_deref().unwrap_or(&self.default)
    }
}

impl<T: Default> IndexMut<FlowId> for Sparse<T> {
    #[inline]
    fn index_mut(&mut self, id: FlowId) -> &mut T {
        match &mut self.states[id] {
            Some(state) => state,
            absent => start(absent),
        }
    }
}

#[cold]
fn start<T: Default>(state: &mut Option<Box<T>>) -> &mut T {
    state.get_or_insert_default()
}
