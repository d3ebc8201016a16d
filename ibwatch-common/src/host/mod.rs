//! What the host probe and user space share: the kernel's field offsets going in, records coming out,
//! and the search of a QP's queues, which both of them make.
//!
//! Apart from that search the probe only copies. What the kernel's numbers mean is left to user space.

mod offsets;
mod queues;
mod records;

pub use offsets::{Mlx5Offsets, Offsets, RxeOffsets, TraceOffsets};
pub use queues::{Completion, Memory, Queues, Ring, SEARCH_LIMIT, driver};
pub use records::{
    CmRecord, ContextRecord, DeviceName, ExitRecord, Path, QpRecord, SocketAddress, VerbRecord, mask,
    occasion, point, verb,
};

/// Room for some 10,000 records.
pub const RING_SIZE: u32 = 4 << 20;
