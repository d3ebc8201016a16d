//! Which entries of a table have changed, so that work is done for those and not for all.

/// A set of small indices, in the order in which they were first marked.
#[derive(Default)]
pub struct ChangeSet {
    indices: Vec<usize>,
    is_marked: Vec<bool>,
}

impl ChangeSet {
    /// It is called several times for each frame, and mostly finds the index marked.
    #[inline]
    pub fn mark(&mut self, index: usize) {
        if self.is_marked.get(index) != Some(&true) {
            self.add(index);
        }
    }

    #[inline(never)]
    fn add(&mut self, index: usize) {
        if index >= self.is_marked.len() {
            self.is_marked.resize(index + 1, false);
        }
        self.is_marked[index] = true;
        self.indices.push(index);
    }

    /// Entries that have been removed since are still among them.
    pub fn marked(&self) -> &[usize] {
        &self.indices
    }

    pub fn take(&mut self) -> Vec<usize> {
        self.indices.iter().for_each(|&index| self.is_marked[index] = false);
        std::mem::take(&mut self.indices)
    }
}
