//! Says what a sandbox, or the mode of the RDMA core, hides from this instance.

use std::fs;

use super::resources;

/// `PROC_PID_INIT_INO`
const HOSTS_PIDS: &str = "pid:[4026531836]";

pub fn warn(inspects: bool) {
    if resources::is_exclusive().unwrap_or(false) {
        log::warn!(
            "devices in other network namespaces, such as pods', are hidden: RDMA is in exclusive mode; run an instance in each such namespace, or use `rdma system set netns shared`"
        );
    }
    if fs::read_link("/proc/self/ns/pid").is_ok_and(|namespace| namespace.as_os_str() != HOSTS_PIDS) {
        log::warn!(
            "ranks outside this container are hidden: it has process IDs of its own; give it the host's, as with `hostPID: true`"
        );
    }
    let label = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    if let Some(profile) = label.trim_end().strip_suffix(" (enforce)").filter(|_| inspects) {
        log::warn!(
            "--inspect may miss ranks and their queues: AppArmor confines ibwatch to the profile {profile}; run it unconfined"
        );
    }
}
