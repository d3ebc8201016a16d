//! Searches the queues of a process that lives on after one of its QPs has failed.

use std::fs;

use ibwatch_common::host::{Completion, Queues, SEARCH_LIMIT, driver};

use super::memory::ProcessMemory;

/// `verbs_file` names the device's file under /dev/infiniband.
pub fn search(
    pid: u32,
    mut queues: Queues,
    verbs_file: impl FnOnce() -> Option<String>,
) -> Option<Completion> {
    if queues.driver == driver::RXE {
        let (maps, file) =
            (fs::read(format!("/proc/{pid}/maps")).ok()?, format!("/dev/infiniband/{}", verbs_file()?));
        let maps = String::from_utf8_lossy(&maps);
        for ring in queues.completions.iter_mut().chain([&mut queues.send]) {
            ring.address = maps.lines().find_map(|line| mapping(line, &file, ring.link)).unwrap_or(0);
        }
    }
    let search = || {
        let mut completion = Completion::default();
        queues.find_failure(ProcessMemory(pid), SEARCH_LIMIT, &mut completion);
        Some(completion).filter(|completion| completion.status != 0)
    };
    // It takes several reads, between which the process may unmap its queues or end.
    search().filter(|first| search().as_ref() == Some(first))
}

/// Where it starts, if it is that of `file` at `offset`.
fn mapping(line: &str, file: &str, offset: u64) -> Option<u64> {
    let [range, _, own_offset, _, _, path] = *line.split_whitespace().collect::<Vec<_>>() else {
        return None;
    };
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    number(range.split('-').next()?).filter(|_| path == file && number(own_offset) == Some(offset))
}
