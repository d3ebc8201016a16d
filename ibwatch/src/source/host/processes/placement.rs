//! A process's rank, job and pod. Nothing else of its environment is kept.

use std::{fs, ops::Range};

use super::memory::ProcessMemory;
use crate::{model::host::Placement, source::sysfs::text};

/// The innermost launcher's comes first: torchrun or mpirun may run under Slurm.
const RANKS: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// The scheduler's comes first, since that is the one which an operator can look up.
const JOBS: [&str; 4] = ["SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"];
/// What torchrun says when it was given no ID.
const NO_JOB: &str = "none";

const ENVIRONMENT_LIMIT: u64 = 1 << 20;
const VALUE_LIMIT: usize = 128;

/// `environment` is where that lies. /proc/PID/environ would take a further capability, as it is its user's alone.
pub fn of(pid: u32, environment: Range<u64>) -> Placement {
    let mut bytes =
        vec![0; environment.end.saturating_sub(environment.start).min(ENVIRONMENT_LIMIT) as usize];
    if !ProcessMemory(pid).fill(environment.start, &mut bytes) {
        bytes.clear();
    }
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    parse(&bytes, &cgroups, &text(rustix::system::uname().nodename().to_bytes()))
}

fn parse(environment: &[u8], cgroups: &str, node: &str) -> Placement {
    let variable = |name: &str| {
        let mut entries = environment.split(|&byte| byte == 0);
        let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(text(&value[..value.len().min(VALUE_LIMIT)])).filter(|value| !value.is_empty())
    };
    let uid = pod_uid(cgroups);
    let is_in_pod = uid.is_some() || variable("KUBERNETES_SERVICE_HOST").is_some();
    // A pod's host name is its own name, unless it shares the node's network.
    let host_name = || variable("HOSTNAME").filter(|name| is_in_pod && name != node);
    Placement {
        rank: RANKS.into_iter().find_map(|name| variable(name)?.parse().ok()),
        job: JOBS.into_iter().find_map(|name| variable(name).filter(|job| job != NO_JOB)),
        pod: variable("POD_NAME").or_else(host_name).or(uid),
        parent: None,
    }
}

/// The kubelet names a cgroup `podUID`, or with systemd `kubepods-CLASS-podUID.slice` and underscores.
fn pod_uid(cgroups: &str) -> Option<String> {
    const LENGTH: usize = 36;
    let is_uid = |uid: &&str| uid.chars().all(|letter| letter.is_ascii_hexdigit() || "-_".contains(letter));
    let uid = cgroups.split("pod").skip(1).filter_map(|rest| rest.get(..LENGTH)).find(is_uid)?;
    Some(uid.replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";

    fn placed(variables: &str, cgroups: &str) -> (Option<u32>, String, String) {
        let Placement { rank, job, pod, .. } =
            parse(variables.replace(' ', "\0").as_bytes(), cgroups, "node7");
        (rank, job.unwrap_or_default(), pod.unwrap_or_default())
    }

    #[test]
    fn each_launcher_is_understood_and_the_innermost_gives_the_rank() {
        for (variables, rank, job) in [
            ("LOCAL_RANK=1 RANK=9 TORCHELASTIC_RUN_ID=none", Some(9), ""),
            ("SLURM_PROCID=2 SLURM_JOB_ID=4711 RANK=17 TORCHELASTIC_RUN_ID=run", Some(17), "4711"),
            ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=5 PMIX_NAMESPACE=prterun-a@1", Some(5), "prterun-a@1"),
            ("RANK=first RANKING=3 SLURM_JOB_ID=\u{1b}[2J", None, "\\x1b[2J"),
        ] {
            assert_eq!(placed(variables, "0::/"), (rank, job.into(), String::new()), "{variables}");
        }
    }

    #[test]
    fn a_pod_has_its_name_or_else_its_uid() {
        let sliced =
            format!("0::/kubepods.slice/kubepods-burstable-pod{}.slice/cri-1.scope", UID.replace('-', "_"));
        assert_eq!(placed("HOSTNAME=trainer-3", &sliced).2, "trainer-3");
        assert_eq!(placed("HOSTNAME=node7", &sliced).2, UID);
        assert_eq!(placed("", &format!("0::/kubepods/besteffort/pod{UID}/1")).2, UID);
        assert_eq!(placed("HOSTNAME=login1", "0::/user.slice").2, "");
    }
}
