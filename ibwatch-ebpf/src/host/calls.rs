//! Carries a function's arguments from the probe on its entry to the one on its return.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::LruHashMap};

/// One thread may be inside several of these at once.
#[derive(Clone, Copy)]
pub enum Function {
    Modify,
    Query,
    FirmwareQuery,
    /// It stays past its return if it has failed.
    Pin,
}

/// By thread and function. The kernel may miss a return, so old entries give way.
#[map]
static CALLS: LruHashMap<[u32; 2], [u64; 3]> = LruHashMap::with_max_entries(4096, 0);

impl Function {
    #[inline(always)]
    pub fn enter(self, arguments: [u64; 3]) {
        let _ = CALLS.insert(self.key(), arguments, 0);
    }

    #[inline(always)]
    pub fn leave(self) -> Option<[u64; 3]> {
        let key = self.key();
        // SAFETY: only this thread uses the entry, and it is copied at once.
        let arguments = *unsafe { CALLS.get(key) }?;
        let _ = CALLS.remove(key);
        Some(arguments)
    }

    #[inline(always)]
    fn key(self) -> [u32; 2] {
        [bpf_get_current_pid_tgid() as u32, self as u32]
    }
}
