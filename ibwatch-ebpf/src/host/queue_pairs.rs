//! QPs as they are set up and destroyed. Nothing else tells whom a QP talks to if it used no connection manager.

use aya_ebpf::{macros::kprobe, programs::ProbeContext};
use ibwatch_common::host::QpRecord;

use crate::kernel::{OFFSETS, Pointer, emit, read_path};

/// Serves `ib_modify_qp_with_udata` too, whose first arguments are the same.
#[kprobe]
pub fn ib_modify_qp(context: ProbeContext) -> u32 {
    let argument = |index| Pointer::argument(&context, index);
    emit(|record: &mut QpRecord, time| {
        let attributes = argument(1);
        record.mask = argument(2).0 as u32;
        attributes.at(&OFFSETS.attr_state).copy_to(&mut record.state);
        attributes.at(&OFFSETS.attr_mtu).copy_to(&mut record.mtu);
        attributes.at(&OFFSETS.attr_remote_qp).copy_to(&mut record.remote_qp);
        attributes.at(&OFFSETS.attr_timeout).copy_to(&mut record.timeout);
        attributes.at(&OFFSETS.attr_retries).copy_to(&mut record.retries);
        read_path(attributes.at(&OFFSETS.attr_ah), &mut record.path);
        read_qp(argument(0), time, record);
    });
    0
}

#[kprobe]
pub fn ib_destroy_qp_user(context: ProbeContext) -> u32 {
    emit(|record: &mut QpRecord, time| {
        record.is_destroyed = 1;
        read_qp(Pointer::argument(&context, 0), time, record);
    });
    0
}

#[inline(always)]
fn read_qp(qp: Pointer, time: u64, record: &mut QpRecord) {
    record.time = time;
    qp.at(&OFFSETS.qp_device).follow().at(&OFFSETS.device_name).copy_to(&mut record.device);
    qp.at(&OFFSETS.qp_number).copy_to(&mut record.qp);
    qp.at(&OFFSETS.qp_type).copy_to(&mut record.qp_type);
    qp.at(&OFFSETS.qp_port).copy_to(&mut record.port);
    qp.at(&OFFSETS.qp_local_gid).follow().at(&OFFSETS.gid_value).copy_to(&mut record.path.local_gid);

    // The caller may be a worker thread, or the kernel cleaning up after the owner.
    let module = qp.at(&OFFSETS.qp_module).follow();
    if module.0 == 0 {
        let process = qp.at(&OFFSETS.qp_task).follow().at(&OFFSETS.task_leader).follow();
        process.at(&OFFSETS.task_pid).copy_to(&mut record.pid);
        process.at(&OFFSETS.task_name).copy_to(&mut record.owner);
    } else {
        module.copy_to(&mut record.owner);
    }
}
