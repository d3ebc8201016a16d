//! Which tests run where. A guest is slow, so it gets only what depends on its kernel or needs an RDMA driver.

use super::{Place, Suite};
use crate::vm::Series;

/// Linux 6.12 has another verifier than this machine may have, and TCX.
const LIVE_ON_6_12: &[&str] = &[
    "hooks::every_option_at_once",
    "hooks::it_runs_ahead_of_a_filter_of_priority_1",
    "privileges::three_capabilities_are_enough",
];

const LIVE_ON_6_1: &[&str] = &[
    // The verifier.
    "hooks::each_hook_sees_both_directions",
    "hooks::every_option_at_once",
    // TC without TCX, whose filters outlive a process and take a capability to remove.
    "hooks::a_second_instance_leaves_the_first",
    "hooks::it_runs_ahead_of_a_filter_of_priority_1",
    "faults::a_restart_cleans_up_after_sigkill",
    "privileges::a_mirror_keeps_what_it_needs_to_attach_again",
    "privileges::three_capabilities_are_enough",
    // RoCE and iWARP.
    "replay::the_lab_captures_in_one_go",
];

const VM_ON_6_1: &[&str] = &[
    // Its Soft-RoCE.
    "connections::rping_succeeds_through_xdp",
    // Each program of the host probe, with the offsets that it reads.
    "host::connections_rejects_and_rates_show",
    "host_devices::a_device_behind_a_vlan",
    "offloaded_jobs::",
];

/// These hold ibwatch to times, so their guest's clock counts instructions.
pub const TIMED: &str = "queues::";

/// How the names of the tests start that run there. An empty start stands for all.
pub fn name_starts(suite: Suite, place: Place) -> &'static [&'static str] {
    match (suite, place) {
        (Suite::Live, Place::Guest(Series::Linux6_1)) => LIVE_ON_6_1,
        (Suite::Live, Place::Guest(Series::Linux6_12)) => LIVE_ON_6_12,
        (Suite::Vm, Place::Guest(Series::Linux6_1)) => VM_ON_6_1,
        _ => &[""],
    }
}
