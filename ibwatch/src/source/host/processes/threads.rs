//! What the threads of a stalled process do, from two readings of `/proc`.
//!
//! A mount is found by the number of an open file, so neither the file nor the mount is touched, and no name of a file is read.

use std::{collections::BTreeMap, fs};

use super::family::Family;
use crate::model::{host::Threads, names::name};

const THREAD_LIMIT: usize = 4096;
/// The system calls whose first argument is an open file.
const FILE_CALLS: [libc::c_long; 16] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_readv,
    libc::SYS_writev,
    libc::SYS_preadv,
    libc::SYS_pwritev,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_fstat,
    libc::SYS_getdents64,
    libc::SYS_ftruncate,
    libc::SYS_fallocate,
    libc::SYS_flock,
    libc::SYS_openat,
];

pub struct Reading {
    pid: u32,
    at: u64,
    /// By process and thread.
    threads: BTreeMap<[u32; 2], Thread>,
    throttled_ns: u64,
}

#[derive(PartialEq, Eq)]
struct Thread {
    /// On a CPU, or ready for one.
    running_ns: u64,
    /// Where it sleeps, if no ordinary signal can wake it or a file server has to.
    blocked_in: Option<String>,
}

impl Reading {
    pub fn take(pid: u32, family: &Family, at: u64) -> Self {
        let tasks = |pid: u32| {
            let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            entries.filter_map(move |entry| Some([pid, entry.file_name().to_str()?.parse().ok()?]))
        };
        let threads =
            family.tree(pid).flat_map(tasks).take(THREAD_LIMIT).filter_map(|id| Some((id, Thread::of(id)?)));
        let throttled = field(&cgroup_file(pid, "cpu.stat"), "throttled_usec ").unwrap_or(0);
        Self { pid, at, threads: threads.collect(), throttled_ns: throttled.saturating_mul(1000) }
    }

    /// What they have done from this reading to a `later` one.
    pub fn until(&self, later: &Self) -> Threads {
        let half = later.at.saturating_sub(self.at) / 2;
        let pairs =
            || later.threads.iter().filter_map(|(id, thread)| Some((*id, self.threads.get(id)?, thread)));
        let unmoved = pairs().filter(|(_, before, now)| before == now);
        let blocked: Vec<_> =
            unmoved.filter_map(|(id, _, thread)| Some((id, thread.blocked_in.as_deref()?))).collect();
        let spins = |&([pid, _], before, now): &([u32; 2], &Thread, &Thread)| {
            pid == self.pid && now.running_ns.saturating_sub(before.running_ns) >= half
        };
        // Under cgroup v1 a frozen thread sleeps in the refrigerator.
        if field(&cgroup_file(self.pid, "cgroup.events"), "frozen ") == Some(1)
            || blocked.iter().any(|(_, function)| function.contains("refrigerator"))
        {
            Threads::Frozen
        } else if let Some(mount) = blocked.iter().find_map(|&(id, _)| mount(id)) {
            mount
        } else if let Some((_, function)) = blocked.first() {
            Threads::WaitInKernel { function: name(function) }
        } else if later.throttled_ns.saturating_sub(self.throttled_ns) >= half {
            Threads::Throttled
        } else {
            match pairs().filter(spins).count() {
                0 => Threads::Sleep,
                spinning => Threads::Spin { spinning },
            }
        }
    }
}

impl Thread {
    fn of(id: [u32; 2]) -> Option<Self> {
        let (stat, function) = (thread_file(id, "stat"), thread_file(id, "wchan"));
        let state = stat.rsplit_once(") ")?.1.chars().next()?;
        let is_blocked = state == 'D' || function == "request_wait_answer";
        let times = thread_file(id, "schedstat");
        let running_ns =
            times.split(' ').take(2).filter_map(|time| time.parse().ok()).fold(0, u64::saturating_add);
        Some(Self { running_ns, blocked_in: is_blocked.then_some(function) })
    }
}

/// Of the open file in the thread's system call.
fn mount(id: [u32; 2]) -> Option<Threads> {
    let call = thread_file(id, "syscall");
    let mut words = call.split(' ');
    words.next()?.parse().ok().filter(|number| FILE_CALLS.contains(number))?;
    let descriptor = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    let mount = field(&thread_file(id, &format!("fdinfo/{descriptor}")), "mnt_id:")?.to_string();
    let mounts = thread_file(id, "mountinfo");
    let (place, kind) =
        mounts.lines().find(|line| line.split(' ').next() == Some(&mount))?.split_once(" - ")?;
    Some(Threads::WaitOnMount {
        mount: name(place.split(' ').nth(4)?),
        file_system: name(kind.split(' ').next()?),
    })
}

/// Empty if it cannot be read.
fn text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn thread_file([pid, thread]: [u32; 2], file: &str) -> String {
    text(&format!("/proc/{pid}/task/{thread}/{file}"))
}

fn cgroup_file(pid: u32, file: &str) -> String {
    let cgroups = text(&format!("/proc/{pid}/cgroup"));
    let unified =
        cgroups.lines().find_map(|line| line.strip_prefix("0::")).filter(|path| !path.contains(".."));
    unified.map_or(String::new(), |path| text(&format!("/sys/fs/cgroup{path}/{file}")))
}

fn field(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.trim().parse().ok()
}
