//! This machine's clocks, which all live sources share.

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Clock, time::SECOND};

fn read(id: ClockId) -> u64 {
    let time = clock_gettime(id);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The clock that the probes stamp their records with. A step of the wall clock moves only the times that are printed.
pub fn steady() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time that the calling thread has used.
pub fn of_this_thread() -> u64 {
    read(ClockId::ThreadCPUTime)
}

pub fn wall() -> Clock {
    Clock { offset: read(ClockId::Realtime).wrapping_sub(steady()), epoch: 0 }
}
