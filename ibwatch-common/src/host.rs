//! What the host probe and user space share: the kernel's field offsets going in, records coming out.
//!
//! The probe only copies. What the kernel's numbers mean is left to user space.

use bytemuck::{Pod, Zeroable};

/// Room for some 10,000 records.
pub const RING_SIZE: u32 = 4 << 20;

/// Byte offsets into the running kernel's structures, fixed when the probe is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    /// Of a function's first arguments in `pt_regs`. With these, one object serves every architecture.
    pub arguments: [u32; 4],
    pub device_name: u32,
    pub gid_value: u32,

    pub ah_local_gid: u32,
    pub ah_remote_gid: u32,
    pub ah_remote_lid: u32,
    pub ah_gid_index: u32,
    pub ah_traffic_class: u32,
    pub ah_flags: u32,

    pub qp_device: u32,
    pub qp_number: u32,
    pub qp_type: u32,
    pub qp_port: u32,
    pub qp_local_gid: u32,
    pub qp_task: u32,
    pub qp_module: u32,
    pub task_leader: u32,
    pub task_pid: u32,
    pub task_name: u32,

    pub attr_state: u32,
    pub attr_mtu: u32,
    pub attr_remote_qp: u32,
    pub attr_ah: u32,
    pub attr_timeout: u32,
    pub attr_retries: u32,

    pub id_device: u32,
    pub id_local: u32,
    pub id_remote: u32,
    pub id_qp: u32,
    pub id_cm: u32,
    pub event_kind: u32,
    pub event_status: u32,
    pub event_data: u32,
    pub event_data_length: u32,
    pub event_remote_qp: u32,

    pub cm_device: u32,
    pub cm_service_id: u32,
    pub cm_state: u32,
    pub cm_local_id: u32,
    pub cm_remote_id: u32,
    pub cm_ah: u32,
    pub send_buffer_mad: u32,
}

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
    pub data_length: u32,
    pub local: SocketAddress,
    pub remote: SocketAddress,
    pub path: Path,
    pub device: DeviceName,
    pub data: [u8; 256],
}

/// A QP is about to be modified or destroyed.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct QpRecord {
    pub time: u64,
    pub qp: u32,
    pub qp_type: u32,
    pub port: u32,
    /// Zero if the kernel owns it; `owner` then names the module.
    pub pid: u32,
    /// Which of the attributes below are being set.
    pub mask: u32,
    pub state: u32,
    pub mtu: u32,
    pub remote_qp: u32,
    pub timeout: u8,
    pub retries: u8,
    pub is_destroyed: u8,
    _padding: [u8; 5],
    /// Its `local_gid` is the one in use before this call.
    pub path: Path,
    pub owner: [u8; 16],
    pub device: DeviceName,
}
