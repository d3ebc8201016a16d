//! State that a part of the analysis keeps for each flow.

use std::ops::{Index, IndexMut};

use super::FlowId;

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
pub struct Sparse<T> {
    places: PerFlow<u32>,
    /// The first stays the default, for the flows that have none.
    states: Vec<T>,
    vacant: Vec<u32>,
}

impl<T: Default> Default for Sparse<T> {
    fn default() -> Self {
        Self { places: PerFlow::default(), states: vec![T::default()], vacant: Vec::new() }
    }
}

impl<T: Default> Sparse<T> {
    pub fn take(&mut self, id: FlowId) -> Option<T> {
        let place = Some(self.places.take(id)).filter(|&place| place != 0)?;
        self.vacant.push(place);
        Some(std::mem::take(&mut self.states[place as usize]))
    }

    #[cold]
    fn start(&mut self, id: FlowId) -> u32 {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.states.push(T::default());
            self.states.len() as u32 - 1
        });
        self.places[id] = place;
        place
    }
}

impl<T> Index<FlowId> for Sparse<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: FlowId) -> &T {
        &self.states[self.places[id] as usize]
    }
}

impl<T: Default> IndexMut<FlowId> for Sparse<T> {
    #[inline]
    fn index_mut(&mut self, id: FlowId) -> &mut T {
        let place = match self.places[id] {
            0 => self.start(id),
            place => place,
        };
        &mut self.states[place as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_that_is_used_again_starts_afresh() {
        let mut states = Sparse::<u8>::default();
        (states[7], states[3]) = (70, 30);
        assert_eq!([states.take(7), states.take(7), states.take(100)], [Some(70), None, None]);
        states[5] += 1;
        assert_eq!([3, 5, 7, 100].map(|id| states[id]), [30, 1, 0, 0]);
        assert_eq!(states.states.len(), 3);
    }
}
