//! A process's job and pod, from its cgroup and its environment.

use std::fs;

use super::{cgroup, environment::Environment};
use crate::source::sysfs::text;

/// They count only without a scheduler's name for the job, which is the one that an operator can look up.
const LAUNCHER_JOBS: [&str; 3] = ["TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"];
/// What torchrun says when it was given no ID.
const NO_JOB: &str = "none";
/// Kubeflow and Volcano put no job's name in a pod's environment, but give all its pods the first one's address.
const FIRST_PODS: [&str; 3] = ["PET_MASTER_ADDR", "PET_RDZV_ENDPOINT", "MASTER_ADDR"];

/// The job, and the pod.
pub fn with_pod(pid: u32, environment: &Environment) -> (Option<String>, Option<String>) {
    let cgroups = fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let node = text(rustix::system::uname().nodename().to_bytes());
    job_and_pod(environment, &String::from_utf8_lossy(&cgroups), &node)
}

fn job_and_pod(environment: &Environment, cgroups: &str, node: &str) -> (Option<String>, Option<String>) {
    let uid = cgroup::pod_uid(cgroups);
    let is_in_pod = uid.is_some() || environment.get("KUBERNETES_SERVICE_HOST").is_some();
    let of_slurm = environment.get("SLURM_JOB_ID").or_else(|| cgroup::slurm_job(cgroups));
    let of_operator = || FIRST_PODS.into_iter().find_map(|name| job_of_first_pod(&environment.get(name)?));
    let of_launcher =
        || LAUNCHER_JOBS.into_iter().find_map(|name| environment.get(name).filter(|job| job != NO_JOB));
    // A pod's host name is its own name, unless it shares the node's network.
    let host_name = || environment.get("HOSTNAME").filter(|name| is_in_pod && name != node);
    (
        of_slurm.or_else(|| of_operator().filter(|_| is_in_pod)).or_else(of_launcher),
        environment.get("POD_NAME").or_else(host_name).or(uid),
    )
}

/// A `PyTorchJob` has `JOB-master-0`, or `JOB-worker-0:PORT` if it is elastic. Volcano has `JOB-TASK-0.JOB`,
/// and a `JobSet`, such as a `TrainJob` makes, `JOB-ROLE-0-0.JOB`.
fn job_of_first_pod(address: &str) -> Option<String> {
    let mut labels = address.split(':').next()?.split('.');
    let pod = labels.next()?.strip_suffix("-0")?;
    let is_job = |domain: &&str| {
        let role = pod.strip_prefix(domain).and_then(|rest| rest.strip_prefix('-'));
        role.is_some_and(|role| role.starts_with(char::is_alphabetic))
    };
    let job = labels.next().filter(is_job).or(pod.strip_suffix("-master")).or(pod.strip_suffix("-worker"));
    job.filter(|job| !job.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";

    fn placed(variables: &str, cgroups: &str) -> (String, String) {
        let (job, pod) = job_and_pod(&Environment(variables.replace(' ', "\0").into()), cgroups, "node7");
        (job.unwrap_or_default(), pod.unwrap_or_default())
    }

    #[test]
    fn the_scheduler_names_the_job_before_the_launcher() {
        let slurm = "0::/system.slice/slurmstepd.scope/job_4711/step_extern/user/task_special";
        for (variables, cgroups, job) in [
            ("TORCHELASTIC_RUN_ID=none", "0::/", ""),
            ("SLURM_JOB_ID=4711 TORCHELASTIC_RUN_ID=run", "0::/", "4711"),
            ("PMIX_NAMESPACE=prterun-a@1", "0::/", "prterun-a@1"),
            ("PMIX_NAMESPACE=prterun-a@1", slurm, "4711"),
            ("", slurm, "4711"),
            ("MASTER_ADDR=rack-master-0", "0::/", ""),
            ("SLURM_JOB_ID=\u{1b}[2J", "0::/", "\\x1b[2J"),
        ] {
            assert_eq!(placed(variables, cgroups), (job.into(), String::new()), "{variables}");
        }
    }

    #[test]
    fn a_pods_job_comes_from_the_first_pods_address_and_never_from_its_own_name() {
        for (variables, job) in [
            ("PET_MASTER_ADDR=llama-7b-node-0-0.llama-7b MASTER_ADDR=10.0.0.1", "llama-7b"),
            ("MASTER_ADDR=llama-7b-master-0 TORCHELASTIC_RUN_ID=1", "llama-7b"),
            ("PET_RDZV_ENDPOINT=llama-7b-worker-0:23456 MASTER_ADDR=llama-7b-worker-3", "llama-7b"),
            ("MASTER_ADDR=llama-7b-chief-0.llama-7b.team.svc.cluster.local", "llama-7b"),
            ("MASTER_ADDR=serve-0.serve", ""),
            ("MASTER_ADDR=set-leader-0-0.example", ""),
            ("MASTER_ADDR=localhost HOSTNAME=llama-7b-worker-0", ""),
        ] {
            assert_eq!(placed(variables, &format!("0::/kubepods/pod{UID}/1")).0, job, "{variables}");
        }
    }

    #[test]
    fn a_pod_has_its_name_or_else_its_uid() {
        let sliced =
            format!("0::/kubepods.slice/kubepods-burstable-pod{}.slice/cri-1.scope", UID.replace('-', "_"));
        assert_eq!(placed("HOSTNAME=trainer-3", &sliced).1, "trainer-3");
        assert_eq!(placed("HOSTNAME=node7", &sliced).1, UID);
        assert_eq!(placed("", &format!("0::/kubepods/besteffort/pod{UID}/1")).1, UID);
        assert_eq!(placed("HOSTNAME=login1", "0::/user.slice").1, "");
    }
}
