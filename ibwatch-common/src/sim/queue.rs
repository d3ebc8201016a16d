//! Events in order of time, and at equal times in the order in which they were scheduled.

use alloc::{collections::BinaryHeap, vec::Vec};
use core::cmp::Reverse;

pub struct Queue<E> {
    /// A time, a serial number and a slot. Events stay out of the heap, which moves its entries a lot.
    heap: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<E>,
    free: Vec<usize>,
    serial: u64,
}

impl<E: Copy> Queue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), serial: 0 }
    }

    pub fn push(&mut self, time: u64, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(event);
            self.slots.len() - 1
        });
        self.slots[slot] = event;
        self.serial += 1;
        self.heap.push(Reverse((time, self.serial, slot)));
    }

    pub fn pop(&mut self) -> Option<(u64, E)> {
        let Reverse((time, _, slot)) = self.heap.pop()?;
        self.free.push(slot);
        Some((time, self.slots[slot]))
    }
}
