//! Why a rank is stuck.

use crate::{
    model::{
        finding::verdicts::HostStalled,
        host::{KernelEvent, Threads},
    },
    units::count,
};

/// What is known of it, as clauses.
pub fn signs(stalled: &HostStalled) -> Vec<String> {
    let launch = stalled.has_launched.map(|has_launched| {
        if has_launched {
            "it has launched the collective, but its GPU gives no data"
        } else {
            "it has not launched the collective"
        }
        .to_owned()
    });
    let stall = stalled.stall.iter();
    let logged = stall
        .clone()
        .flat_map(|stall| &stall.logged)
        .map(|event| format!("its kernel has logged {}", logged(event)));
    launch.into_iter().chain(stall.map(|stall| threads(&stall.threads))).chain(logged).collect()
}

/// Where the cause says what to do.
pub fn next_step(stalled: &HostStalled) -> Option<String> {
    let stall = stalled.stall.as_ref();
    let of_event = stall.and_then(|stall| stall.logged.first()).map(|event| match event {
        KernelEvent::Xid { .. } | KernelEvent::FallenOffTheBus => {
            "look the GPU's error up in `dmesg`, and drain the machine".to_owned()
        }
        KernelEvent::OomKill { .. } => {
            "see in `dmesg` whether that was one of its data loaders, and raise the job's memory limit"
                .to_owned()
        }
        KernelEvent::NfsTimeout { server } => format!("check the NFS server {server}, and the way to it"),
    });
    let of_threads = stall.and_then(|stall| match &stall.threads {
        Threads::Frozen => {
            Some("find what has frozen its cgroup, such as `docker pause` or the scheduler".to_owned())
        }
        Threads::WaitOnMount { mount, .. } => {
            Some(format!("unless it is writing a checkpoint, check the storage behind {mount}"))
        }
        Threads::Throttled => Some("raise the CPU limit of its cgroup or pod".to_owned()),
        _ => None,
    });
    let of_launch = stalled.has_launched.map(|has_launched| {
        let check = if has_launched { "check its GPU with `nvidia-smi`" } else { "check its input" };
        format!(
            "unless it is writing a checkpoint, take a stack trace of it, as with `py-spy dump`, and {check}"
        )
    });
    of_threads.or(of_event).or(of_launch)
}

fn threads(threads: &Threads) -> String {
    match threads {
        Threads::Frozen => "its cgroup is frozen".to_owned(),
        Threads::WaitOnMount { mount, file_system } => format!("it waits on the {file_system} mount {mount}"),
        Threads::WaitInKernel { function } => {
            format!("one of its threads waits in the kernel, in {function}")
        }
        Threads::Throttled => "its cgroup's CPU limit throttles it".to_owned(),
        &Threads::Spin { spinning } => format!("it spins in {}", count(spinning as u64, "thread")),
        Threads::Sleep => "all its threads sleep".to_owned(),
    }
}

fn logged(event: &KernelEvent) -> String {
    match event {
        KernelEvent::Xid { number, .. } => format!("Xid {number} of a GPU"),
        KernelEvent::FallenOffTheBus => "a GPU that has fallen off the bus".to_owned(),
        KernelEvent::OomKill { .. } => "a process killed for want of memory".to_owned(),
        KernelEvent::NfsTimeout { server } => format!("that the NFS server {server} does not respond"),
    }
}
