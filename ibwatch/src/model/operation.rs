//! A single operation or command that was timed.

use super::{End, Timestamp};

/// The quickest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimedOperation {
    pub duration_ns: u64,
    pub start: Timestamp,
    /// The requester and the responder.
    pub ends: [End; 2],
    /// `rdma`, or the protocol of a command.
    pub layer: &'static str,
    pub name: &'static str,
}

impl TimedOperation {
    pub fn end(&self) -> Timestamp {
        self.start.after(self.duration_ns)
    }
}
