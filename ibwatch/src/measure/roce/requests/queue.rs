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
    pub fn insert(&mut self, index: usize, request: Request) {
        if index == self.len() {
            self.requests.push(request);
        } else {
            self.requests.insert(self.start + index, request);
        }
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<Request> {
        let first = *self.first()?;
        self.start += 1;
        if self.start == self.requests.len() {
            self.requests.clear();
            self.start = 0;
        } else if self.start > self.len() {
            self.close_up();
        }
        Some(first)
    }

    pub fn shrink(&mut self) {
        self.close_up();
        self.requests.shrink_to_fit();
    }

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
