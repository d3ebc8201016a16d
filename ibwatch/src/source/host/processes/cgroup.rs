//! The Slurm job and the pod that `/proc/PID/cgroup` names. Anyone may read that file.

/// Under cgroup v1 a job is `slurm/uid_N/job_ID`, and under v2 `slurmstepd.scope/job_ID`. Since Slurm 26.05
/// the latter is by default `slurmstepd.scope/SLUID`, which is as much the same on each node.
pub fn slurm_job(cgroups: &str) -> Option<String> {
    let folders: Vec<_> = cgroups.split(['/', '\n']).collect();
    let job = folders.windows(2).find_map(|pair| {
        let is_v2 = pair[0].ends_with("slurmstepd.scope");
        let id = pair[1].strip_prefix("job_").filter(|id| id.parse::<u32>().is_ok());
        id.filter(|_| is_v2 || pair[0].starts_with("uid_"))
            .or((is_v2 && is_sluid(pair[1])).then_some(pair[1]))
    });
    job.map(str::to_owned)
}

/// An `s`, and 64 bits in base 32.
fn is_sluid(name: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit() || letter.is_ascii_uppercase();
    name.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.chars().all(is_digit))
}

/// The kubelet names a cgroup `podUID`, or with systemd `kubepods-CLASS-podUID.slice` and underscores.
pub fn pod_uid(cgroups: &str) -> Option<String> {
    const LENGTH: usize = 36;
    let is_uid = |uid: &&str| uid.chars().all(|letter| letter.is_ascii_hexdigit() || "-_".contains(letter));
    let uid = cgroups.split("pod").skip(1).filter_map(|rest| rest.get(..LENGTH)).find(is_uid)?;
    Some(uid.replace('_', "-"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_layout_of_slurm_gives_its_job_and_nothing_else_does() {
        for (cgroups, job) in [
            (
                "5:pids:/system.slice/slurmd.service\n4:freezer:/slurm/uid_1000/job_4711/step_0\n",
                Some("4711"),
            ),
            ("3:cpuset:/slurm_gpu01/uid_0/job_7\n0::/\n", Some("7")),
            ("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_3\n", Some("4711")),
            ("0::/../../system.slice/gpu01_slurmstepd.scope/job_12/step_batch/user/task_0\n", Some("12")),
            ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0\n", Some("sEKNKTV3WPV500")),
            ("0::/system.slice/slurmstepd.scope/system\n", None),
            ("0::/system.slice/slurmstepd.scope/job_\u{1b}[2J\n", None),
            ("0::/batch/job_4711\n", None),
        ] {
            assert_eq!(super::slurm_job(cgroups).as_deref(), job, "{cgroups}");
        }
    }
}
