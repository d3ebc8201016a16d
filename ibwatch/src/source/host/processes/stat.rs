//! What `/proc/PID/stat` says of a process.

use std::{fs, ops::Range};

pub struct Stat {
    pub is_stopped: bool,
    pub is_dead: bool,
    /// None outside this PID namespace.
    pub parent: Option<u32>,
    pub start_time: u64,
    /// Where its environment lies. Empty unless this process may trace it.
    pub environment: Range<u64>,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The second field is its name, which may hold anything. proc(5) numbers them from 1.
        let fields: Vec<_> =
            str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let state = *fields.first()?;
        Some(Self {
            is_stopped: matches!(state, "T" | "t"),
            is_dead: matches!(state, "Z" | "X"),
            parent: u32::try_from(number(4)?).ok().filter(|&pid| pid != 0),
            start_time: number(22)?,
            environment: number(50).unwrap_or(0)..number(51).unwrap_or(0),
        })
    }
}

/// A `start_time` in nanoseconds.
pub fn since_boot(start_time: u64) -> u64 {
    start_time.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second())
}
