//! A queue of requests. Most flows have none pending most of the time, and then their queues have no memory.

use std::ops::{Deref, DerefMut};

use super::request::Request;

/// A queue with room for more belongs to a flow that keeps many requests under way, and stays with it.
const SPARE_CAPACITY: usize = 4;

#[derive(Default)]
pub struct Queue {
    /// Those before `start` have been taken.
    requests: Vec<Request>,
    start: u32,
}

/// The memory of queues that have become empty. The latest is used first, since it is still in the cache.
#[derive(Default)]
pub struct Spares(Vec<Vec<Request>>);

impl Queue {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len() - self.start as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, request: Request, spares: &mut Spares) {
        if self.requests.capacity() == 0 {
            self.requests = spares.0.pop().unwrap_or_else(|| Vec::with_capacity(1));
        }
        self.requests.push(request);
    }

    pub fn insert(&mut self, index: usize, request: Request) {
        // Left to itself, a vector would go from one to four.
        if self.requests.capacity() == 1 {
            self.requests.reserve_exact(1);
        }
        self.requests.insert(self.start as usize + index, request);
    }

    /// Takes out so many of the oldest.
    #[inline]
    pub fn discard(&mut self, count: usize) {
        self.start += count as u32;
        if self.is_empty() {
            self.requests.clear();
            self.start = 0;
        } else if self.start as usize > self.len() {
            self.close_up();
        }
    }

    #[inline]
    pub fn spare_if_empty(&mut self, spares: &mut Spares) {
        if self.requests.is_empty() && (1..=SPARE_CAPACITY).contains(&self.requests.capacity()) {
            spares.0.push(std::mem::take(&mut self.requests));
        }
    }

    pub fn shrink(&mut self) {
        self.close_up();
        self.requests.shrink_to_fit();
    }

    #[inline(never)]
    fn close_up(&mut self) {
        self.requests.drain(..std::mem::take(&mut self.start) as usize);
    }
}

impl Deref for Queue {
    type Target = [Request];

    #[inline]
    fn deref(&self) -> &[Request] {
        &self.requests[self.start as usize..]
    }
}

impl DerefMut for Queue {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Request] {
        &mut self.requests[self.start as usize..]
    }
}
