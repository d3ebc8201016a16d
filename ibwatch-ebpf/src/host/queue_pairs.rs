//! QPs as they are set up, queried, hit by errors and destroyed. Nothing else tells whom a QP talks to
//! if it used no connection manager.

use aya_ebpf::{
    macros::{kprobe, kretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use bytemuck::Zeroable;
use ibwatch_common::host::{Completion, QpRecord, Queues, SEARCH_LIMIT, driver, mask, occasion};

use crate::{
    calls::Function,
    kernel::{OFFSETS, Pointer, emit, setting},
    owners::{self, QUEUE_PAIRS},
    queues,
    records::{self, read_attributes, read_qp},
};

/// Stands for the state of a QP that has not been queried since it last changed.
const UNQUERIED: u32 = u32::MAX;

/// Serves `ib_modify_qp_with_udata` too, whose first arguments are the same.
#[kprobe]
pub fn ib_modify_qp(context: ProbeContext) -> u32 {
    let argument = |index| Pointer::argument(&context, index).0;
    let arguments = [argument(0), argument(1), argument(2)];
    Function::Modify.enter(arguments);
    owners::remember(Pointer(arguments[0]), UNQUERIED);
    report_modify(arguments, occasion::MODIFY, 0);
    0
}

#[kretprobe]
pub fn ib_modify_qp_return(context: RetProbeContext) -> u32 {
    let result = Pointer::result(&context);
    if let Some(arguments) = Function::Modify.leave().filter(|_| result != 0) {
        report_modify(arguments, occasion::MODIFY_FAILED, result);
    }
    0
}

#[inline(always)]
fn report_modify([qp, attributes, mask]: [u64; 3], occasion: u8, result: i32) {
    emit(|record: &mut QpRecord, time| {
        (record.mask, record.code) = (mask as u32, result);
        read_attributes(Pointer(attributes), record);
        read_qp(Pointer(qp), occasion, time, record);
    });
}

/// The listing over netlink makes this call for each QP, but passes on little of the answer, and no owner
/// once the thread that made the QP has ended.
#[kprobe]
pub fn ib_query_qp(context: ProbeContext) -> u32 {
    Function::Query.enter([Pointer::argument(&context, 0).0, Pointer::argument(&context, 1).0, 0]);
    0
}

#[kretprobe]
pub fn ib_query_qp_return(context: RetProbeContext) -> u32 {
    let Some([qp, attributes, _]) = Function::Query.leave() else { return 0 };
    let (qp, attributes) = (Pointer(qp), Pointer(attributes));
    let state = attributes.at(&OFFSETS.attr_state).get();
    // SAFETY: the entry is read at once, and a stale state costs only a record.
    let is_known = unsafe { QUEUE_PAIRS.get(qp.0) }.is_some_and(|known| known.state == state);
    if is_known || Pointer::result(&context) != 0 {
        return 0;
    }
    let is_reported = emit(|record: &mut QpRecord, time| {
        read_attributes(attributes, record);
        queues::locate(qp, &mut record.queues);
        read_qp(qp, occasion::QUERY, time, record);
    });
    if is_reported {
        owners::remember(qp, state);
    }
    0
}

#[kprobe]
pub fn ib_uverbs_qp_event_handler(context: ProbeContext) -> u32 {
    let event = Pointer::argument(&context, 0);
    emit(|record: &mut QpRecord, time| {
        event.at(&OFFSETS.async_kind).copy_to(&mut record.code);
        read_qp(event.at(&OFFSETS.async_qp).follow(), occasion::ASYNC_EVENT, time, record);
    });
    0
}

#[kprobe]
pub fn ib_destroy_qp_user(context: ProbeContext) -> u32 {
    let qp = Pointer::argument(&context, 0);
    let _ = QUEUE_PAIRS.remove(qp.0);
    let (mut queues, mut completion) = (Queues::zeroed(), Completion::zeroed());
    queues::locate(qp, &mut queues);
    queues::search(&queues, SEARCH_LIMIT, &mut completion);
    emit(|record: &mut QpRecord, time| {
        record.completion = completion;
        // Hardware keeps its state and PSNs to itself, so there the last listing has the last word.
        if records::driver(qp) == driver::RXE && setting(&OFFSETS.rxe.is_known) != 0 {
            record.mask = mask::STATE | mask::SEND_PSN | mask::RECEIVE_PSN;
            qp.at(&OFFSETS.rxe.state).copy_to(&mut record.state);
            qp.at(&OFFSETS.rxe.send_psn).copy_to(&mut record.send_psn);
            qp.at(&OFFSETS.rxe.receive_psn).copy_to(&mut record.receive_psn);
        }
        read_qp(qp, occasion::DESTROY, time, record);
    });
    0
}
