//! Finds a QP's failed completion in its queues.
//!
//! Polling does not erase a completion, and a QP makes only flushes after its first error, so that one
//! is still there afterwards. The queues are their owner's to write: an entry counts only if it names
//! the QP, and only headers are read.

mod mlx5;
mod rxe;

use bytemuck::{Pod, Zeroable};

use crate::wire::Operation;

/// How many entries of a ring are searched, around the one that is to be consumed next.
pub const SEARCH_LIMIT: u32 = 1024;

/// `enum rdma_driver_id`, for the drivers whose queues are known.
pub mod driver {
    pub const MLX5: u32 = 1;
    pub const RXE: u32 = 14;
}

/// Where the queues lie: the kernel, the calling process, or another one.
pub trait Memory: Copy {
    /// Zeros where it cannot be read.
    fn read<T: Pod>(self, address: u64) -> T;

    /// Calls `step` with each number below `count`, until it returns true.
    fn repeat(self, count: u32, mut step: impl FnMut(u32) -> bool) {
        let _ = (0..count).any(&mut step);
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Ring {
    /// In its owner's memory on mlx5, and in the kernel's on rxe.
    pub address: u64,
    /// On mlx5, the address of its doorbell record. On rxe, the offset at which the owner maps the ring.
    pub link: u64,
    /// One less than the number of entries, which is a power of two.
    pub mask: u32,
    pub entry_size: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Queues {
    /// Zero if they are not known.
    pub driver: u32,
    pub qp: u32,
    pub send: Ring,
    /// On rxe only, since mlx5 counts its receives in the doorbell record of `send`.
    pub receive: Ring,
    /// The CQs of its sends and its receives.
    pub completions: [Ring; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Completion {
    pub remote_address: u64,
    pub rkey: u32,
    pub length: u32,
    pub vendor_error: u32,
    /// Its place in the CQ, which tells a second sighting from a second failure.
    pub entry: u32,
    /// `enum ibv_wc_status`. Zero if there is no failed completion.
    pub status: u32,
    /// One more than the request's [`Operation`]; zero if that is unknown.
    operation: u16,
    pub is_receive: u16,
}

/// How a driver lays out its queues.
trait Layout {
    /// The index of the entry that is to be consumed next.
    fn consumer(memory: impl Memory, cq: Ring) -> u32;

    /// Whether the entry is a failure of this QP, other than a flush.
    fn is_failure(memory: impl Memory, cq: Ring, index: u32, qp: u32) -> bool;

    /// Decodes such an entry, and its request if the send queue still has that.
    fn decode(memory: impl Memory, queues: &Queues, cq: Ring, index: u32, completion: &mut Completion);
}

impl Queues {
    /// Searches `limit` entries of each CQ. It leaves `completion` alone if none has failed.
    #[inline(always)]
    pub fn find_failure(&self, memory: impl Memory, limit: u32, completion: &mut Completion) {
        match self.driver {
            driver::MLX5 => self.find::<mlx5::Mlx5>(memory, limit, completion),
            driver::RXE => self.find::<rxe::Rxe>(memory, limit, completion),
            _ => {}
        }
    }

    #[inline(always)]
    fn find<L: Layout>(&self, memory: impl Memory, limit: u32, completion: &mut Completion) {
        let ([sends, receives], qp) = (self.completions, self.qp);
        let search = |cq: Ring| {
            let is_failure = move |index| L::is_failure(memory, cq, index, qp);
            cq.search(memory, L::consumer(memory, cq), limit, is_failure).map(|index| (cq, index))
        };
        let found =
            search(sends).or_else(|| (receives.address != sends.address).then(|| search(receives))?);
        if let Some((cq, index)) = found {
            completion.entry = index;
            L::decode(memory, self, cq, index, completion);
        }
    }
}

impl Ring {
    /// The address of an entry, behind a header of `start` bytes.
    #[inline(always)]
    pub fn entry(self, start: u64, index: u32) -> u64 {
        self.address
            .wrapping_add(start)
            .wrapping_add(u64::from(index & self.mask) * u64::from(self.entry_size))
    }

    /// The wanted entry that is nearest to `centre`, on either side: it may not have been consumed yet.
    #[inline(always)]
    fn search(
        self,
        memory: impl Memory,
        centre: u32,
        limit: u32,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        const NONE: u32 = u32::MAX;
        let mut found = NONE;
        let count = if self.address == 0 { 0 } else { limit.min(self.mask.saturating_add(1)) };
        memory.repeat(count, |step| {
            let index = centre.wrapping_add(if step % 2 == 0 { !(step / 2) } else { step / 2 }) & self.mask;
            if is_wanted(index) {
                found = index;
            }
            found != NONE
        });
        (found != NONE).then_some(found)
    }
}

impl Completion {
    pub fn operation(&self) -> Option<Operation> {
        Operation::ALL.get(usize::from(self.operation).checked_sub(1)?).copied()
    }

    #[inline(always)]
    fn set_operation(&mut self, operation: Operation) {
        self.operation = operation as u16 + 1;
    }
}
