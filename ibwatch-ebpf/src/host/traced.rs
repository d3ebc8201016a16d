//! `rdma_cm` through the fields of its trace events, for a kernel whose RDMA modules have no BTF.

use aya_ebpf::{EbpfContext, macros::tracepoint, programs::TracePointContext};
use ibwatch_common::host::{CmRecord, TraceOffsets, point};

use crate::kernel::{OFFSETS, Pointer, emit, setting};

#[tracepoint]
pub fn traced_event_handler(context: TracePointContext) -> u32 {
    report(&context, point::EVENT, &OFFSETS.traced[0])
}

#[tracepoint]
pub fn traced_send_req(context: TracePointContext) -> u32 {
    report(&context, point::SEND_REQ, &OFFSETS.traced[1])
}

#[tracepoint]
pub fn traced_send_rtu(context: TracePointContext) -> u32 {
    report(&context, point::SEND_RTU, &OFFSETS.traced[2])
}

#[tracepoint]
pub fn traced_id_destroy(context: TracePointContext) -> u32 {
    report(&context, point::DESTROY, &OFFSETS.traced[3])
}

#[inline(always)]
fn report(context: &TracePointContext, point: u32, offsets: &'static TraceOffsets) -> u32 {
    let fields = Pointer(context.as_ptr() as u64);
    emit(|record: &mut CmRecord, time| {
        (record.time, record.point, record.is_traced) = (time, point, 1);
        record.id = fields.at(&offsets.id).get::<u32>().into();
        fields.at(&offsets.local).copy_to(&mut record.local);
        fields.at(&offsets.remote).copy_to(&mut record.remote);
        if setting(&offsets.qp) != 0 {
            fields.at(&offsets.qp).copy_to(&mut record.qp);
        }
        if setting(&offsets.event) != 0 {
            record.event = fields.at(&offsets.event).get::<u64>() as u32;
            fields.at(&offsets.status).copy_to(&mut record.status);
        }
    });
    // Anything else would keep the event from `perf`.
    1
}
