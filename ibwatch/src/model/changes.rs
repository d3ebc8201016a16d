//! Which entries of a table have changed, so that work is done for those and not for all.

use fixedbitset::FixedBitSet;

/// A set of small indices. They come out in rising order, which is how their entries lie in memory.
#[derive(Default)]
pub struct ChangeSet(FixedBitSet);

impl ChangeSet {
    #[inline]
    pub fn mark(&mut self, index: usize) {
        self.mark_anew(index);
    }

    /// Returns whether it was not marked yet.
    #[inline]
    pub fn mark_anew(&mut self, index: usize) -> bool {
        if index >= self.0.len() {
            self.0.grow(2 * index + 1);
        }
        !self.0.put(index)
    }

    pub fn is_marked(&self, index: usize) -> bool {
        self.0.contains(index)
    }

    /// Returns whether it was marked.
    pub fn unmark(&mut self, index: usize) -> bool {
        let was_marked = self.is_marked(index);
        if was_marked {
            self.0.remove(index);
        }
        was_marked
    }

    /// Entries that have been removed since are still among them.
    pub fn marked(&self) -> impl Iterator<Item = usize> {
        self.0.ones()
    }

    pub fn take(&mut self) -> Vec<usize> {
        let indices = self.marked().collect();
        self.0.clear();
        indices
    }
}
