//! Searches the queues of a process that lives on after one of its QPs has failed.

use ibwatch_common::host::{Completion, Queues, SEARCH_LIMIT, driver};

use crate::source::host::memory::{Mappings, ProcessMemory};

/// `verbs_file` names the device's file under /dev/infiniband.
pub fn search(
    pid: u32,
    mut queues: Queues,
    verbs_file: impl FnOnce() -> Option<String>,
) -> Option<Completion> {
    if queues.driver == driver::RXE {
        Mappings::of(pid, &verbs_file()?).locate(&mut queues);
    }
    let search = || {
        let mut completion = Completion::default();
        queues.find_failure(ProcessMemory(pid), SEARCH_LIMIT, &mut completion);
        Some(completion).filter(|completion| completion.status != 0)
    };
    // It takes several reads, between which the process may unmap its queues or end.
    search().filter(|first| search().as_ref() == Some(first))
}
