//! Gives up the capabilities that only starting needs. `docs/deployment.md` has the reasons.

use anyhow::{Context, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use crate::kernel;

/// What a run still does once its source is open.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is independent of the others")]
pub struct Needs {
    /// It reads the probe's maps, and attaches again to an interface that comes back.
    pub probe: bool,
    /// It makes such an interface promiscuous again.
    pub mirror: bool,
    /// It writes into a folder that, under sudo, is likely the user's.
    pub recording: bool,
    /// It reads the memory of the processes that own QPs, and their system calls in a stall.
    pub inspection: bool,
    /// It adds and removes TC filters over netlink, or restores an interface's features.
    pub network_settings: bool,
}

impl Needs {
    fn capabilities(self) -> CapabilitySet {
        let needs = [
            (CapabilitySet::BPF, self.probe && kernel::guards_open_maps()),
            (CapabilitySet::NET_ADMIN, self.network_settings),
            (CapabilitySet::SYS_PTRACE, self.inspection),
            (CapabilitySet::DAC_READ_SEARCH, self.inspection),
            (CapabilitySet::NET_RAW, self.mirror),
            (CapabilitySet::DAC_OVERRIDE, self.recording),
        ];
        needs.into_iter().filter_map(|(capability, is_needed)| is_needed.then_some(capability)).collect()
    }
}

/// Drops all else for good, from this thread and those that it starts from now on.
pub fn keep_only(needs: Needs) -> Result<()> {
    let shed = || {
        let kept = capabilities(None)?.effective & needs.capabilities();
        if needs.inspection && !kept.contains(CapabilitySet::SYS_PTRACE) {
            log::warn!(
                "--inspect will miss ranks and failed completions: it lacks CAP_SYS_PTRACE; run it with sudo, or grant that"
            );
        }
        set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        // Root would otherwise get them all back by running a program.
        set_no_new_privs(true)
    };
    shed().context("cannot drop privileges; allow the system calls capget, capset and prctl")
}

/// The first step of a thread that a source starts before [`keep_only`] is called.
pub fn drop_all() {
    // Where this fails, so does the main thread's call, which ends the run.
    let _ = keep_only(Needs::default());
}
