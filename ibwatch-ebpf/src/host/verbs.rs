//! Registrations of memory, and makings of QPs and CQs, that fail. None of this needs BTF of a module.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_current_task},
    macros::{kprobe, kretprobe, map},
    maps::LruHashMap,
    programs::{ProbeContext, RetProbeContext},
};
use ibwatch_common::host::{VerbRecord, verb};

use crate::{
    calls::Function,
    kernel::{OFFSETS, Pointer, emit},
};

/// Where `RLIMIT_MEMLOCK` lies among a process's limits, each of which is two words.
const MEMLOCK_AT: u64 = 8 * 16;
/// What `ib_umem_get` returns for a limit that is reached, and for one of zero.
const ENOMEM: i32 = -12;
const EPERM: i32 = -1;

/// By process and verb, until that verb succeeds there. So other successes make no record.
#[map]
static FAILED: LruHashMap<[u32; 2], u8> = LruHashMap::with_max_entries(1024, 0);

#[kprobe]
pub fn ib_umem_get(context: ProbeContext) -> u32 {
    Function::Pin.enter([Pointer::argument(&context, 2).0, 0, 0]);
    0
}

#[kretprobe]
pub fn ib_umem_get_return(context: RetProbeContext) -> u32 {
    if !matches!(Pointer::result(&context), ENOMEM | EPERM) {
        Function::Pin.leave();
    }
    0
}

#[kretprobe]
pub fn register_memory_return(context: RetProbeContext) -> u32 {
    report(verb::REGISTER_MEMORY, Pointer::result(&context))
}

#[kretprobe]
pub fn create_cq_return(context: RetProbeContext) -> u32 {
    report(verb::CREATE_CQ, Pointer::result(&context))
}

#[kretprobe]
pub fn create_qp_return(context: RetProbeContext) -> u32 {
    report(verb::CREATE_QP, Pointer::result(&context))
}

/// The limit is read here, since a program that fails mostly exits at once.
#[inline(always)]
fn report(verb: u32, result: i32) -> u32 {
    let (pid, pin) = ((bpf_get_current_pid_tgid() >> 32) as u32, Function::Pin.leave());
    if result != 0 {
        let _ = FAILED.insert([pid, verb], 0, 0);
    } else if FAILED.remove([pid, verb]).is_err() {
        return 0;
    }
    // SAFETY: the helper has no conditions.
    let task = Pointer(unsafe { bpf_get_current_task() });
    emit(|record: &mut VerbRecord, time| {
        (record.time, record.pid, record.verb, record.result) = (time, pid, verb, result);
        record.unpinned_bytes = pin.map_or(0, |[bytes, ..]| bytes);
        task.at(&OFFSETS.task_memory).follow().at(&OFFSETS.memory_pinned).copy_to(&mut record.pinned_pages);
        let limits = task.at(&OFFSETS.task_signal).follow().at(&OFFSETS.signal_limits);
        Pointer(limits.0.wrapping_add(MEMLOCK_AT)).copy_to(&mut record.locked_memory_limit);
        task.at(&OFFSETS.task_leader).follow().at(&OFFSETS.task_name).copy_to(&mut record.owner);
    });
    0
}
