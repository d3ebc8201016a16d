//! A host's part in a uniform workload: when it may begin its next step.

use alloc::vec::Vec;

use super::scenario::Workload;

#[derive(Default)]
pub struct Rank {
    /// Connections.
    pub outgoing: Vec<usize>,
    pub incoming: Vec<usize>,
    /// Whether a period has passed since it began its last step.
    pub due: bool,
    /// Steps begun.
    steps: u64,
    /// Connections that have yet to post, or to deliver, the messages of its last step.
    awaited: usize,
}

impl Rank {
    /// Begins a step if it can. `delivered` counts the messages that have arrived on a connection.
    pub fn begin_step(&mut self, workload: &Workload, delivered: impl Fn(usize) -> u64) -> bool {
        if !self.due || self.steps == workload.steps || self.awaited > 0 {
            return false;
        }
        (self.steps, self.due) = (self.steps + 1, false);
        if workload.collective {
            let behind = self.incoming.iter().filter(|&&id| delivered(id) < self.steps * workload.messages);
            self.awaited = self.outgoing.len() + behind.count();
        }
        true
    }

    pub fn posted(&mut self, workload: &Workload) {
        self.awaited -= usize::from(workload.collective);
    }

    /// The count of messages that have arrived on a connection went from `before` to `after`.
    pub fn delivered(&mut self, workload: &Workload, before: u64, after: u64) {
        let needed = self.steps * workload.messages;
        self.awaited -= usize::from(workload.collective && before < needed && needed <= after);
    }
}
