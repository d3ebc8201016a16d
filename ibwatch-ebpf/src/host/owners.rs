//! The processes that own QPs, and their ends.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_for_each_map_elem, bpf_get_current_task},
    },
    macros::{kprobe, map, raw_tracepoint},
    maps::{HashMap, LruHashMap},
    programs::{ProbeContext, RawTracePointContext},
};
use bytemuck::Zeroable;
use ibwatch_common::host::{Completion, ExitRecord, QpRecord, Queues, SEARCH_LIMIT, occasion};

use crate::{
    kernel::{OFFSETS, Pointer, emit},
    queues, records,
};

/// `SIGNAL_GROUP_EXIT`
const ALL_THREADS_EXIT: u32 = 4;
/// A probe cannot be preempted. So an exit searches no more QPs than this, and shares the entries out
/// among them, which holds it up for some milliseconds at most.
const QUEUE_PAIRS_AT_EXIT: u32 = 4096;
const ENTRIES_AT_EXIT: u32 = 16 * QUEUE_PAIRS_AT_EXIT;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Known {
    pid: u32,
    /// As last reported from a query.
    pub state: u32,
}

/// By the address of their `ib_qp`. One that finds no room is reported at every query.
#[map]
pub static QUEUE_PAIRS: HashMap<u64, Known> = HashMap::with_max_entries(65_536, 0);

/// The processes that have queues to search, so that no other's exit costs more than a look-up.
#[map]
static INSPECTED: LruHashMap<u32, u8> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
pub fn remember(qp: Pointer, state: u32) {
    let pid = records::owner(qp).at(&OFFSETS.task_pid).get();
    let _ = QUEUE_PAIRS.insert(qp.0, Known { pid, state }, 0);
    if pid != 0 && queues::is_inspected(records::driver(qp)) {
        let _ = INSPECTED.insert(pid, 0, 0);
    }
}

/// Reports the end of every process, since without BTF for `ib_core` only user space knows the owners.
#[raw_tracepoint]
pub fn sched_process_exit(context: RawTracePointContext) -> u32 {
    let task = Pointer(context.arg(0));
    let shared = task.at(&OFFSETS.task_signal).follow();
    if shared.at(&OFFSETS.signal_live).get::<u32>() == 0 {
        let status = if exits_whole(shared) {
            shared.at(&OFFSETS.signal_status)
        } else {
            task.at(&OFFSETS.task_status)
        };
        emit(|record: &mut ExitRecord, time| {
            *record = ExitRecord { time, pid: task.at(&OFFSETS.task_pid).get(), status: status.get() };
        });
    }
    0
}

/// A process loses its memory, and mlx5's queues with it, before its QPs are destroyed.
#[kprobe]
pub fn do_exit(_: ProbeContext) -> u32 {
    // SAFETY: the helper has no conditions.
    let shared = Pointer(unsafe { bpf_get_current_task() }).at(&OFFSETS.task_signal).follow();
    let is_last = exits_whole(shared) || shared.at(&OFFSETS.signal_live).get::<u32>() == 1;
    let pid = (bpf_get_current_pid_tgid() >> 32) as u32;
    // Of threads that exit together, only one removes the entry.
    if is_last && INSPECTED.remove(pid).is_ok() {
        let mut exit = Exit { pid, queue_pairs: 0, entries: 0 };
        for_each_queue_pair(count, &mut exit);
        exit.entries = (ENTRIES_AT_EXIT / exit.queue_pairs.max(1)).clamp(16, SEARCH_LIMIT);
        exit.queue_pairs = 0;
        for_each_queue_pair(inspect, &mut exit);
    }
    0
}

#[inline(always)]
fn exits_whole(shared: Pointer) -> bool {
    shared.at(&OFFSETS.signal_flags).get::<u32>() & ALL_THREADS_EXIT != 0
}

struct Exit {
    pid: u32,
    queue_pairs: u32,
    /// How many to search in each CQ.
    entries: u32,
}

/// Returns 1 to stop.
type Visit = extern "C" fn(*mut c_void, &u64, &Known, &mut Exit) -> u64;

#[inline(always)]
fn for_each_queue_pair(visit: Visit, exit: &mut Exit) {
    let map = (&raw const QUEUE_PAIRS).cast_mut().cast();
    // SAFETY: a map's address is its handle. The helper passes `exit` on to `visit`, and only before it returns.
    unsafe { bpf_for_each_map_elem(map, visit as *mut c_void, core::ptr::from_mut(exit).cast(), 0) };
}

extern "C" fn count(_: *mut c_void, _: &u64, known: &Known, exit: &mut Exit) -> u64 {
    exit.queue_pairs = exit.queue_pairs.wrapping_add((known.pid == exit.pid).into());
    0
}

extern "C" fn inspect(_: *mut c_void, &qp: &u64, known: &Known, exit: &mut Exit) -> u64 {
    if known.pid != exit.pid {
        return 0;
    }
    let (mut queues, mut completion) = (Queues::zeroed(), Completion::zeroed());
    queues::locate(Pointer(qp), &mut queues);
    queues::search(&queues, exit.entries, &mut completion);
    if completion.status != 0 {
        emit(|record: &mut QpRecord, time| {
            record.completion = completion;
            records::read_qp(Pointer(qp), occasion::EXIT, time, record);
        });
    }
    exit.queue_pairs = exit.queue_pairs.wrapping_add(1);
    (exit.queue_pairs >= QUEUE_PAIRS_AT_EXIT).into()
}
