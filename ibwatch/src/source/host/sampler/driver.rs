//! What sampling needs of a driver.

use ibwatch_common::host::Queues;

use crate::{
    model::host::{PostedRequest, Progress},
    source::host::memory::ProcessMemory,
};

/// One serves the QPs of one process on one device.
pub trait Driver: Send {
    /// For each QP, how far its send queue and its receive queue have come. It is called 100 times a second.
    fn progress(&mut self, memory: ProcessMemory, qps: &[Queues], now: u64) -> Vec<Option<[Progress; 2]>>;

    /// The latest of so many requests, and whether its completion will show. None if that entry makes no sense.
    fn request(&self, memory: ProcessMemory, qp: &Queues, posted: u32) -> Option<(PostedRequest, bool)>;
}
