//! Fills in the record of a QP.

use ibwatch_common::host::QpRecord;

use crate::kernel::{OFFSETS, Pointer, read_path};

#[inline(always)]
pub fn driver(qp: Pointer) -> u32 {
    qp.at(&OFFSETS.qp_device).follow().at(&OFFSETS.device_driver).get()
}

/// The leader of the process that made the QP; null if a module did. The caller need not be that
/// process: it may be a worker thread, or the kernel cleaning up.
#[inline(always)]
pub fn owner(qp: Pointer) -> Pointer {
    if qp.at(&OFFSETS.qp_module).follow().0 == 0 {
        qp.at(&OFFSETS.qp_task).follow().at(&OFFSETS.task_leader).follow()
    } else {
        Pointer(0)
    }
}

/// Comes last, since it knows the GID better than the attributes do.
#[inline(always)]
pub fn read_qp(qp: Pointer, occasion: u8, time: u64, record: &mut QpRecord) {
    (record.time, record.occasion) = (time, occasion);
    qp.at(&OFFSETS.qp_device).follow().at(&OFFSETS.device_name).copy_to(&mut record.device);
    qp.at(&OFFSETS.qp_number).copy_to(&mut record.qp);
    qp.at(&OFFSETS.qp_type).copy_to(&mut record.qp_type);
    qp.at(&OFFSETS.qp_port).copy_to(&mut record.port);
    qp.at(&OFFSETS.qp_local_gid).follow().at(&OFFSETS.gid_value).copy_to(&mut record.path.local_gid);

    let process = owner(qp);
    if process.0 == 0 {
        qp.at(&OFFSETS.qp_module).follow().copy_to(&mut record.owner);
    } else {
        process.at(&OFFSETS.task_pid).copy_to(&mut record.pid);
        process.at(&OFFSETS.task_name).copy_to(&mut record.owner);
    }
}

/// Copies an `ib_qp_attr`.
#[inline(always)]
pub fn read_attributes(attributes: Pointer, record: &mut QpRecord) {
    attributes.at(&OFFSETS.attr_state).copy_to(&mut record.state);
    attributes.at(&OFFSETS.attr_mtu).copy_to(&mut record.mtu);
    attributes.at(&OFFSETS.attr_remote_qp).copy_to(&mut record.remote_qp);
    attributes.at(&OFFSETS.attr_timeout).copy_to(&mut record.timeout);
    attributes.at(&OFFSETS.attr_retries).copy_to(&mut record.retries);
    attributes.at(&OFFSETS.attr_send_psn).copy_to(&mut record.send_psn);
    attributes.at(&OFFSETS.attr_receive_psn).copy_to(&mut record.receive_psn);
    read_path(attributes.at(&OFFSETS.attr_ah), &mut record.path);
}
