//! What the running kernel offers, what this process may ask of it, and how it says no.

use std::{error::Error, io};

use aya::util::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn is_at_least(major: u8, minor: u8) -> bool {
    KernelVersion::current().is_ok_and(|running| running >= KernelVersion::new(major, minor, 0))
}

pub fn has_tcx() -> bool {
    is_at_least(6, 6)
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
