//! The QPs of one process on one device, and which of them have moved.

use ibwatch_common::host::{Queues, driver};

use super::{driver::Driver, mlx5::Mlx5, rxe::Rxe};
use crate::{
    model::host::{Indices, PostedRequest},
    source::host::memory::ProcessMemory,
};

/// A request takes a system call of its own, so only this many are read again in a sample, in turn.
const REQUESTS_PER_SAMPLE: usize = 4;

pub struct OwnedQueues {
    memory: ProcessMemory,
    driver: Box<dyn Driver>,
    qps: Vec<Queues>,
    /// For each of those.
    known: Vec<Known>,
    turn: usize,
}

#[derive(Clone, Copy, Default)]
struct Known {
    indices: Indices,
    request: Option<(PostedRequest, bool)>,
}

impl OwnedQueues {
    pub fn new(pid: u32, driver: u32) -> Self {
        let driver: Box<dyn Driver> =
            if driver == driver::RXE { Box::new(Rxe) } else { Box::<Mlx5>::default() };
        Self { memory: ProcessMemory(pid), driver, qps: Vec::new(), known: Vec::new(), turn: 0 }
    }

    pub fn count(&self) -> usize {
        self.qps.len()
    }

    pub fn add(&mut self, queues: Queues) {
        self.remove(queues.qp);
        self.qps.push(queues);
        self.known.push(Known::default());
    }

    pub fn remove(&mut self, qp: u32) {
        if let Some(place) = self.qps.iter().position(|queues| queues.qp == qp) {
            self.qps.swap_remove(place);
            self.known.swap_remove(place);
        }
    }

    /// Returns the QPs that have moved, or can no longer be read.
    pub fn sample(&mut self, now: u64) -> Vec<(u32, Indices)> {
        let (progress, first) =
            (self.driver.progress(self.memory, &self.qps, now), self.turn.min(self.qps.len()));
        let (mut moved, mut requests) = (Vec::new(), 0);
        for place in (first..self.qps.len()).chain(0..first) {
            let (qp, known) = (&self.qps[place], &mut self.known[place]);
            let [mut send, receive] = progress[place].unwrap_or_default();
            let has_posted = (send.posted, send.mask) != (known.indices.send.posted, known.indices.send.mask);
            if has_posted && (known.request.is_none() || requests < REQUESTS_PER_SAMPLE) {
                known.request =
                    progress[place].and_then(|_| self.driver.request(self.memory, qp, send.posted));
                (requests, self.turn) = (requests + 1, place + 1);
            }
            send.completed.take_if(|_| known.request.is_none_or(|(_, is_signalled)| !is_signalled));
            let indices = Indices { send, receive, request: known.request.map(|(request, _)| request) };
            moved.extend(
                (std::mem::replace(&mut known.indices, indices) != indices).then_some((qp.qp, indices)),
            );
        }
        moved
    }
}
