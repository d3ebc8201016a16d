//! The bounded queue, which counts what it has no room for.

use std::collections::VecDeque;

use super::TurnedAway;

/// The latest of what has been pushed. The oldest gives way.
pub struct Queue<T> {
    capacity: usize,
    items: VecDeque<T>,
    pub turned_away: TurnedAway,
}

impl<T> Queue<T> {
    pub fn new(turned_away: TurnedAway, capacity: usize) -> Self {
        Self { capacity, items: VecDeque::new(), turned_away }
    }

    pub fn push(&mut self, item: T) {
        if self.items.len() >= self.capacity {
            self.items.pop_front();
            self.turned_away.add(1);
        }
        self.items.push_back(item);
    }

    pub fn pop_if(&mut self, is_due: impl FnOnce(&T) -> bool) -> Option<T> {
        self.items.pop_front_if(|oldest| is_due(oldest))
    }

    /// The oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.items.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_keeps_the_latest_and_counts_the_rest() {
        let mut queue = Queue::new(TurnedAway::default(), 3);
        (0..10).for_each(|item| queue.push(item));
        assert!(queue.iter().eq(&[7, 8, 9]));
        assert_eq!(queue.turned_away.count(), 7);
    }
}
