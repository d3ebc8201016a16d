//! What the running kernel offers, what this process may ask of it, and how it says no.

use std::{error::Error, fs, io};

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// Of all that the packet probe calls.
pub const NEWEST_HELPER: &str = "bpf_xdp_load_bytes";

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Gives it back the heap's free pages. Loading a probe parses all of the kernel's BTF, which glibc would keep for good.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "a system call")]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// From now on it gets each large block back when that is freed. Once glibc has freed one, it takes the like from the
/// heap, where each table that doubles leaves a hole.
pub fn release_large_blocks_when_freed() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "it chooses between two system calls")]
    // SAFETY: it has no preconditions, and changes only where later blocks come from.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Which of these functions it has. Distributions backport so much that its version says little.
pub fn has_functions<const N: usize>(names: [&str; N]) -> io::Result<[bool; N]> {
    let symbols = fs::read_to_string("/proc/kallsyms")?;
    Ok(names.map(|name| symbols.contains(&format!(" {name}\n")) || symbols.contains(&format!(" {name}\t"))))
}

/// Whether even a map that is already open can be read only with `CAP_BPF`, as before Linux 5.19.
#[expect(unsafe_code, reason = "a system call")]
pub fn guards_open_maps() -> bool {
    const MAP_LOOKUP_ELEM: libc::c_int = 1;
    let Ok(held) = capabilities(None) else { return true };
    let no_map = -1_i32;
    if set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held }).is_err() {
        return true;
    }
    // SAFETY: the kernel reads the four bytes of the descriptor, and writes nothing.
    unsafe { libc::syscall(libc::SYS_bpf, MAP_LOOKUP_ELEM, &raw const no_map, size_of_val(&no_map)) };
    let is_refused = io::Error::last_os_error().raw_os_error() == Some(libc::EPERM);
    set_capabilities(None, held).is_err() || is_refused
}

/// Above 2, Debian and Ubuntu keep kprobes for `CAP_SYS_ADMIN`.
pub fn perf_event_paranoid() -> Option<i32> {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

pub fn holds(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(capability))
}

/// Those that attaching the probes takes, and this process does not hold.
pub fn lacking_capabilities() -> Vec<&'static str> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
    ];
    needed.into_iter().filter(|&(_, any)| !held.intersects(any)).map(|(name, _)| name).collect()
}

/// The lines of a verifier's log, without its statistics. The last says why it refused.
pub fn verifier_lines(log: &str) -> Vec<&str> {
    const STATISTICS: [&str; 4] = ["processed ", "verification time", "stack depth", "subprog "];
    let is_statistic = |line: &str| STATISTICS.iter().any(|start| line.starts_with(start));
    log.lines().filter(|line| !line.is_empty() && !is_statistic(line)).collect()
}

/// The error number somewhere among the causes of `error`.
pub fn errno(error: &(dyn Error + 'static)) -> Option<i32> {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

/// The usual soft limit of 1,024 is only for the sake of `select`.
pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // Where this fails, each file that cannot be opened says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Such as "cannot allocate memory".
pub fn error_text(errno: i32) -> String {
    let error = io::Error::from_raw_os_error(errno).to_string();
    error.split(" (os error").next().unwrap_or_default().to_lowercase()
}
