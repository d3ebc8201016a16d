//! What the host probe reports. Each kind of record has a size of its own, by which it is told apart.

use bytemuck::{Pod, Zeroable};

use super::{Completion, Queues};

/// Where in the kernel a [`CmRecord`] was made.
pub mod point {
    /// `rdma_cm` tells an application of an event.
    pub const EVENT: u32 = 1;
    pub const SEND_REQ: u32 = 2;
    pub const SEND_RTU: u32 = 3;
    pub const DESTROY: u32 = 4;
    /// An application rejects.
    pub const REJECT: u32 = 5;
    /// `ib_cm`, the layer below, rejects on behalf of a connection.
    pub const SEND_REJ: u32 = 6;
    /// `ib_cm` has found no taker for a request. If it sent a REJ, that has just been posted.
    pub const NO_LISTENER: u32 = 7;
    pub const POST_REJ: u32 = 8;
}

/// The kernel's names end with a zero.
pub type DeviceName = [u8; 64];
/// A `sockaddr_in`, a `sockaddr_in6`, or as much of a `sockaddr_ib` as ends with its GID.
pub type SocketAddress = [u8; 24];

/// An address vector.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Path {
    pub local_gid: [u8; 16],
    pub remote_gid: [u8; 16],
    pub remote_lid: u16,
    pub gid_index: u8,
    pub traffic_class: u8,
    pub flags: u8,
    _padding: [u8; 3],
}

/// A step of a connection manager. What its [`point`] does not know is zero.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CmRecord {
    pub time: u64,
    /// The same for all steps of one end of a connection.
    pub id: u64,
    pub service_id: [u8; 8],
    pub point: u32,
    /// `rdma_cm`'s event, or `ib_cm`'s state.
    pub event: u32,
    /// For a reject, its reason.
    pub status: i32,
    pub qp: u32,
    pub remote_qp: u32,
    pub local_id: [u8; 4],
    pub remote_id: [u8; 4],
    pub data_length: u16,
    /// It comes from a trace event's fields, which name no device. `id` is then unique only on that device.
    pub is_traced: u16,
    pub local: SocketAddress,
    pub remote: SocketAddress,
    pub path: Path,
    pub device: DeviceName,
    pub data: [u8; 256],
}

/// Why a [`QpRecord`] was made.
pub mod occasion {
    /// It is about to be modified, or destroyed.
    pub const MODIFY: u8 = 1;
    pub const DESTROY: u8 = 2;
    pub const MODIFY_FAILED: u8 = 3;
    /// Its driver has been asked about it, for the first time or in a new state.
    pub const QUERY: u8 = 4;
    pub const ASYNC_EVENT: u8 = 5;
    /// Its owner is exiting, and it has a failed completion.
    pub const EXIT: u8 = 6;
}

/// `enum ib_qp_attr_mask`.
pub mod mask {
    pub const STATE: u32 = 1 << 0;
    pub const PATH: u32 = 1 << 7;
    pub const MTU: u32 = 1 << 8;
    pub const TIMEOUT: u32 = 1 << 9;
    pub const RETRIES: u32 = 1 << 10;
    pub const RECEIVE_PSN: u32 = 1 << 12;
    pub const SEND_PSN: u32 = 1 << 16;
    pub const REMOTE_QP: u32 = 1 << 20;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct QpRecord {
    pub time: u64,
    pub qp: u32,
    pub qp_type: u32,
    pub port: u32,
    /// Zero if the kernel owns it; `owner` then names the module.
    pub pid: u32,
    /// Which of the attributes below are given.
    pub mask: u32,
    pub state: u32,
    pub mtu: u32,
    pub remote_qp: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    /// What the call returned, or the asynchronous event.
    pub code: i32,
    pub timeout: u8,
    pub retries: u8,
    pub occasion: u8,
    _padding: u8,
    /// Its `local_gid` is the one in use before this call.
    pub path: Path,
    /// Only where the owner is to be inspected.
    pub queues: Queues,
    pub completion: Completion,
    pub owner: [u8; 16],
    pub device: DeviceName,
}

/// The last thread of a process is exiting.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ExitRecord {
    pub time: u64,
    pub pid: u32,
    /// As `wait` gives it.
    pub status: i32,
}

/// What a process has asked for, in a [`VerbRecord`].
pub mod verb {
    pub const REGISTER_MEMORY: u32 = 0;
    pub const CREATE_CQ: u32 = 1;
    pub const CREATE_QP: u32 = 2;
}

/// A verb has failed, or has succeeded for the first time since it failed in that process.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct VerbRecord {
    pub time: u64,
    /// The bytes that could not be pinned; zero if the verb has failed otherwise.
    pub unpinned_bytes: u64,
    pub pinned_pages: u64,
    pub locked_memory_limit: u64,
    pub pid: u32,
    pub verb: u32,
    pub result: i32,
    _padding: u32,
    pub owner: [u8; 16],
}

/// What mlx5's firmware has answered to a query of a QP.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ContextRecord {
    pub qp: u32,
    /// The start of `mlx5_ifc_qpc_bits`, as far as the counters of its queues.
    pub context: [u8; 192],
}
