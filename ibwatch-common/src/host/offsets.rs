//! Where the running kernel keeps what the host probe reads.

use bytemuck::{Pod, Zeroable};

/// Byte offsets into the running kernel's structures, fixed when the probe is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    /// Of a function's first arguments in `pt_regs`. With these, one object serves every architecture.
    pub arguments: [u32; 4],
    pub result: u32,
    pub device_name: u32,
    pub device_driver: u32,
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
    pub qp_cqs: [u32; 2],
    pub async_qp: u32,
    pub async_kind: u32,

    pub task_leader: u32,
    pub task_pid: u32,
    pub task_name: u32,
    pub task_status: u32,
    pub task_signal: u32,
    pub task_memory: u32,
    pub memory_pinned: u32,
    pub signal_limits: u32,
    pub signal_flags: u32,
    pub signal_live: u32,
    pub signal_status: u32,

    pub attr_state: u32,
    pub attr_mtu: u32,
    pub attr_remote_qp: u32,
    pub attr_ah: u32,
    pub attr_timeout: u32,
    pub attr_retries: u32,
    pub attr_send_psn: u32,
    pub attr_receive_psn: u32,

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

    /// Of the trace events `cm_event_handler`, `cm_send_req`, `cm_send_rtu` and `cm_id_destroy`.
    pub traced: [TraceOffsets; 4],
    pub rxe: RxeOffsets,
    pub mlx5: Mlx5Offsets,
}

/// The fields of a trace event of `rdma_cm`, which need no BTF. Zero for one that it lacks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TraceOffsets {
    pub id: u32,
    pub local: u32,
    pub remote: u32,
    pub qp: u32,
    pub event: u32,
    pub status: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RxeOffsets {
    /// Whether the offsets are known, and whether the queues are to be read.
    pub is_known: u32,
    pub is_inspected: u32,
    pub state: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub send_queue: u32,
    pub receive_queue: u32,
    pub cq_queue: u32,
    pub queue_buffer: u32,
    pub queue_mask: u32,
    pub queue_shift: u32,
    pub queue_mapping: u32,
    pub mapping_offset: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Mlx5Offsets {
    /// Whether the offsets are known, and the queues are to be read.
    pub is_inspected: u32,
    /// The bits of an address within its page.
    pub page_mask: u32,
    pub buffer: u32,
    pub send_start: u32,
    pub send_blocks: u32,
    pub cq_mask: u32,
    pub cq_entry_size: u32,
    pub cq_memory: u32,
    pub memory_address: u32,
    pub cq_doorbell: u32,
    pub qp_doorbell: u32,
    pub doorbell_page: u32,
    pub doorbell_dma: u32,
    pub page_address: u32,
}
