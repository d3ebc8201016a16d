//! The two connection managers: `rdma_cm`, which knows IP addresses and serves iWARP too, and
//! `ib_cm` below it, which sends some rejects of its own accord.

use aya_ebpf::{
    macros::{kprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext},
};
use ibwatch_common::host::{CmRecord, point};

use crate::kernel::{OFFSETS, Pointer, emit, read_path};

#[raw_tracepoint]
pub fn cm_event_handler(context: RawTracePointContext) -> u32 {
    let event = Pointer(context.arg(1));
    of_rdma_cm(point::EVENT, Pointer(context.arg(0)), |record| {
        event.at(&OFFSETS.event_kind).copy_to(&mut record.event);
        event.at(&OFFSETS.event_status).copy_to(&mut record.status);
        event.at(&OFFSETS.event_remote_qp).copy_to(&mut record.remote_qp);
        read_data(event.at(&OFFSETS.event_data).follow(), event.at(&OFFSETS.event_data_length).get(), record);
    })
}

#[raw_tracepoint]
pub fn cm_send_req(context: RawTracePointContext) -> u32 {
    of_rdma_cm(point::SEND_REQ, Pointer(context.arg(0)), |_| {})
}

#[raw_tracepoint]
pub fn cm_send_rtu(context: RawTracePointContext) -> u32 {
    of_rdma_cm(point::SEND_RTU, Pointer(context.arg(0)), |_| {})
}

#[raw_tracepoint]
pub fn cm_id_destroy(context: RawTracePointContext) -> u32 {
    of_rdma_cm(point::DESTROY, Pointer(context.arg(0)), |_| {})
}

/// The tracepoint in this function has neither the reason nor the private data, and misses iWARP.
#[kprobe]
pub fn rdma_reject(context: ProbeContext) -> u32 {
    let argument = |index| Pointer::argument(&context, index);
    of_rdma_cm(point::REJECT, argument(0), |record| {
        record.status = (argument(3).0 as u8).into();
        read_data(argument(1), argument(2).0 as u8, record);
    })
}

#[raw_tracepoint]
pub fn icm_send_rej(context: RawTracePointContext) -> u32 {
    of_ib_cm(point::SEND_REJ, Pointer(context.arg(0)), context.arg::<u64>(1) as i32)
}

#[raw_tracepoint]
pub fn icm_no_listener_err(context: RawTracePointContext) -> u32 {
    of_ib_cm(point::NO_LISTENER, Pointer(context.arg(0)), 0)
}

/// `icm_no_listener_err` also fires for a repeated request and for a stale connection. Only the
/// datagram says whether a REJ went out, and why.
#[kprobe]
pub fn ib_post_send_mad(context: ProbeContext) -> u32 {
    const CONNECTION_MANAGER: u8 = 0x07;
    const REJ: [u8; 2] = [0x00, 0x12];
    let mad: [u8; 36] = Pointer::argument(&context, 0).at(&OFFSETS.send_buffer_mad).follow().get();
    if mad[1] == CONNECTION_MANAGER && [mad[16], mad[17]] == REJ {
        emit(|record: &mut CmRecord, time| {
            (record.time, record.point) = (time, point::POST_REJ);
            record.remote_id = [mad[28], mad[29], mad[30], mad[31]];
            record.status = u16::from_be_bytes([mad[34], mad[35]]).into();
        });
    }
    0
}

/// `id` is an `rdma_id_private`, which starts with its `rdma_cm_id`.
#[inline(always)]
fn of_rdma_cm(point: u32, id: Pointer, complete: impl FnOnce(&mut CmRecord)) -> u32 {
    emit(|record: &mut CmRecord, time| {
        (record.time, record.point, record.id) = (time, point, id.0);
        id.at(&OFFSETS.id_device).follow().at(&OFFSETS.device_name).copy_to(&mut record.device);
        id.at(&OFFSETS.id_local).copy_to(&mut record.local);
        id.at(&OFFSETS.id_remote).copy_to(&mut record.remote);
        id.at(&OFFSETS.id_qp).copy_to(&mut record.qp);
        read_ids(id.at(&OFFSETS.id_cm).follow(), record);
        complete(record);
    });
    0
}

/// `cm` is a `cm_id_private`, which starts with its `ib_cm_id`.
#[inline(always)]
fn of_ib_cm(point: u32, cm: Pointer, reason: i32) -> u32 {
    emit(|record: &mut CmRecord, time| {
        (record.time, record.point, record.status) = (time, point, reason);
        cm.at(&OFFSETS.cm_device).follow().at(&OFFSETS.device_name).copy_to(&mut record.device);
        cm.at(&OFFSETS.cm_state).copy_to(&mut record.event);
        read_ids(cm, record);
        read_path(cm.at(&OFFSETS.cm_ah), &mut record.path);
    });
    0
}

#[inline(always)]
fn read_ids(cm: Pointer, record: &mut CmRecord) {
    cm.at(&OFFSETS.cm_service_id).copy_to(&mut record.service_id);
    cm.at(&OFFSETS.cm_local_id).copy_to(&mut record.local_id);
    cm.at(&OFFSETS.cm_remote_id).copy_to(&mut record.remote_id);
}

#[inline(always)]
fn read_data(data: Pointer, length: u8, record: &mut CmRecord) {
    record.data_length = length.into();
    data.fill(&mut record.data[..length.into()]);
}
