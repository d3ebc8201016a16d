//! Reads the kernel's numbers in the host probe's records of verbs.

use ibwatch_common::host::VerbRecord;

use crate::{
    kernel::error_text,
    model::host::{LockedMemory, Owner, Verb, VerbResult},
    source::sysfs::text,
};

/// Libraries ask what a kernel or device supports by making calls that fail with these.
const UNSUPPORTED: [i32; 4] = [libc::EBADF, libc::EOPNOTSUPP, libc::EPROTONOSUPPORT, libc::ENOSYS];

pub fn result(record: &VerbRecord) -> Option<VerbResult> {
    let (errno, page) = (record.result.saturating_neg(), rustix::param::page_size() as u64);
    let locked = LockedMemory {
        limit_bytes: record.locked_memory_limit,
        pinned_bytes: record.pinned_pages.saturating_mul(page),
        wanted_bytes: record.unpinned_bytes,
    };
    // A range may take part of a page at both ends.
    let most = locked.pinned_bytes.saturating_add(locked.wanted_bytes).saturating_add(2 * page);
    Some(VerbResult {
        owner: Owner::new(text(&record.owner), Some(record.pid)),
        verb: Verb::from_repr(record.verb as usize).filter(|_| !UNSUPPORTED.contains(&errno))?,
        errno,
        error: error_text(errno),
        locked_memory: (locked.wanted_bytes != 0 && most > locked.limit_bytes).then_some(locked),
    })
}
