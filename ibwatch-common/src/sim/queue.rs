//! Events in order of time, and at equal times in the order in which they were scheduled.

use alloc::{collections::VecDeque, vec::Vec};
use core::mem;

/// A radix heap. Unlike a binary heap, it moves through memory in order, and a distant timer is
/// not touched until its time draws near.
pub struct Queue<E> {
    now: u64,
    due: VecDeque<E>,
    /// By the highest bit in which an event's time differs from `now`.
    later: [Vec<(u64, E)>; 64],
    /// A bit for each of `later` that holds events.
    occupied: u64,
}

impl<E> Queue<E> {
    pub fn new() -> Self {
        Self { now: 0, due: VecDeque::new(), later: [const { Vec::new() }; 64], occupied: 0 }
    }

    pub fn push(&mut self, time: u64, event: E) {
        debug_assert!(time >= self.now, "an event was scheduled in the past");
        match (time ^ self.now).checked_ilog2() {
            None => self.due.push_back(event),
            Some(bit) => {
                self.later[bit as usize].push((time, event));
                self.occupied |= 1 << bit;
            }
        }
    }

    pub fn pop(&mut self) -> Option<(u64, E)> {
        if self.due.is_empty() && self.occupied != 0 {
            let bit = self.occupied.trailing_zeros() as usize;
            let mut nearest = mem::take(&mut self.later[bit]);
            self.occupied ^= 1 << bit;
            self.now = nearest.iter().map(|&(time, _)| time).min()?;
            for (time, event) in nearest.drain(..) {
                self.push(time, event);
            }
            // Otherwise every bucket would in turn grow to hold all events.
            nearest.shrink_to(4096);
            self.later[bit] = nearest;
        }
        Some((self.now, self.due.pop_front()?))
    }
}

#[cfg(test)]
mod tests {
    use core::iter;

    #[test]
    fn events_come_by_time_and_then_by_arrival() {
        let mut queue = super::Queue::new();
        for (time, event) in [(9, 'c'), (1 << 40, 'f'), (2, 'a'), (9, 'd')] {
            queue.push(time, event);
        }
        assert_eq!(queue.pop(), Some((2, 'a')));
        queue.push(9, 'e');
        queue.push(2, 'b');
        assert!(iter::from_fn(|| queue.pop()).eq([(2, 'b'), (9, 'c'), (9, 'd'), (9, 'e'), (1 << 40, 'f')]));
    }
}
