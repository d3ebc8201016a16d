//! A queue of requests with room for one in place, since most flows never have more pending.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::request::Request;

#[derive(Default)]
pub struct Queue {
    /// Those before `start` have been taken.
    requests: SmallVec<[Request; 1]>,
    start: usize,
}

impl Queue {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len() - self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, request: Request) {
        self.requests.push(request);
    }

    pub fn insert(&mut self, index: usize, request: Request) {
        self.requests.insert(self.start + index, request);
    }

    /// Takes out so many of the oldest.
    #[inline]
    pub fn discard(&mut self, count: usize) {
        self.start += count;
        if self.start == self.requests.len() {
            self.requests.clear();
            self.start = 0;
        } else if self.start > self.len() {
            self.close_up();
        }
    }

    pub fn shrink(&mut self) {
        self.close_up();
        self.requests.shrink_to_fit();
    }

    #[inline(never)]
    fn close_up(&mut self) {
        self.requests.drain(..std::mem::take(&mut self.start));
    }
}

impl Deref for Queue {
    type Target = [Request];

    #[inline]
    fn deref(&self) -> &[Request] {
        &self.requests[self.start..]
    }
}

impl DerefMut for Queue {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Request] {
        &mut self.requests[self.start..]
    }
}
