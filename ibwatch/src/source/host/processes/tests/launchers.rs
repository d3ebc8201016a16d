//! Processes that are started as launchers start their ranks, by a shell and `worker.c`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use tempfile::TempDir;

use crate::{
    model::host::{Observation, Placement, ProcessUpdate},
    source::{host::processes::ProcessWatcher, sysfs::Sysfs},
};

fn compiled(flags: &[&str]) -> TempDir {
    super::compiled(include_str!("worker.c"), flags)
}

struct Launch {
    shell: Child,
    output: BufReader<ChildStdout>,
    watcher: ProcessWatcher,
}

impl Launch {
    /// The shell starts with only `variables`, and knows the worker as `$W`.
    fn start(folder: &TempDir, variables: &str, script: &str, inspects: bool) -> Self {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", script])
            .env_clear()
            .envs(variables.split_whitespace().filter_map(|variable| variable.split_once('=')))
            .env("W", folder.path().join("fixture"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(shell.stdout.take().unwrap());
        Self { shell, output, watcher: ProcessWatcher::new(Sysfs(folder.path().into()), inspects) }
    }

    /// The PIDs of the next workers that are ready, by their numbers.
    fn workers(&mut self, count: usize) -> Vec<u32> {
        let mut lines: Vec<_> = (&mut self.output).lines().take(count).map(Result::unwrap).collect();
        lines.sort();
        lines.iter().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect()
    }

    /// What is reported when the process makes its first QP. Its own placement comes first.
    fn watch(&mut self, pid: u32) -> Vec<(u32, Placement)> {
        let placed = |observation| match observation {
            Observation::Process { pid, update: ProcessUpdate::Placed(placement) } => (pid, placement),
            _ => panic!("not a placement"),
        };
        self.watcher.worker.as_mut().unwrap().watch(pid).into_iter().map(placed).collect()
    }

    fn only_worker(&mut self) -> Placement {
        let pid = self.workers(1)[0];
        self.watch(pid).remove(0).1
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // This closes the workers' input.
        self.shell.wait().unwrap();
    }
}

/// Each case has the shell's variables, its script, and each worker's rank as it is first reported.
fn check(cases: &[(&str, &str, &[Option<u32>])]) {
    for &(variables, script, expected) in cases {
        let folder = compiled(&[]);
        let mut launch = Launch::start(&folder, variables, script, true);
        let workers = launch.workers(expected.len());
        let ranks: Vec<_> = workers.into_iter().map(|pid| launch.watch(pid)[0].1.rank).collect();
        assert_eq!(ranks, expected, "{variables} {script}");
    }
}

#[test]
fn rank_and_job_outlast_setproctitle_wherever_environ_is_defined() {
    // The first has its own copy of the variable, as Debian's Python has. The second uses libc's.
    for flags in [["-fno-pic", "-no-pie"], ["-fPIC", "-pie"], ["-fPIE", "-pie"]] {
        let folder = compiled(&flags);
        let mut launch = Launch::start(&folder, "RANK=9 SLURM_JOB_ID=4711", "exec $W title", true);
        let Placement { rank, job, .. } = launch.only_worker();
        let shown = std::fs::read(format!("/proc/{}/environ", launch.shell.id())).unwrap();
        assert!(shown.iter().all(|&byte| byte == 0));
        assert_eq!((rank, job.as_deref()), (Some(9), Some("4711")), "{flags:?}");
    }
}

#[test]
fn a_garbled_environ_leaves_the_initial_variables_or_nothing() {
    check(&[("RANK=9", "exec $W garble", &[Some(9)]), ("RANK=9", "exec $W title garble", &[None])]);
}

#[test]
fn without_inspect_the_parent_is_known_and_the_environment_is_not() {
    let folder = compiled(&[]);
    let mut launch = Launch::start(&folder, "RANK=9 SLURM_JOB_ID=x", "exec $W spawn:1", false);
    let Placement { rank, job, parent, .. } = launch.only_worker();
    assert_eq!((rank, parent), (None, Some(launch.shell.id())));
    assert_ne!(job.as_deref(), Some("x"));
}

#[test]
fn the_innermost_launcher_gives_the_rank() {
    check(&[
        ("RANK=first RANKING=3 LOCAL_RANK=1", "exec $W", &[None]),
        ("SLURM_PROCID=2 RANK=17", "exec $W", &[Some(17)]),
        ("SLURM_PROCID=2", "exec $W spawn:2 RANK=1#", &[Some(10), Some(11)]),
        ("RANK=0", "exec $W spawn:2 RANK=# TORCHELASTIC_RUN_ID=none", &[Some(0), Some(1)]),
        ("RANK=3", "OMPI_COMM_WORLD_RANK=5 $W; :", &[Some(5)]),
        // As `MPI_Init` does without mpirun.
        ("RANK=3", "$W PMIX_RANK=0; :", &[Some(3)]),
    ]);
}

#[test]
fn workers_that_inherit_one_rank_get_none() {
    check(&[
        ("SLURM_PROCID=2", "exec $W spawn:3", &[None; 3]),
        ("RANK=1", "$W title spawn:2; :", &[None; 2]),
        // The second worker has not even started.
        ("SLURM_PROCID=2", "exec $W spawn:1", &[None]),
        ("SLURM_PROCID=2", "exec 3<&0; ($W <&3; :) & ($W; :)", &[None; 2]),
        ("", "exec 3<&0; export RANK=4; $W <&3 & $W; :", &[None; 2]),
        ("RANK=1", "exec $W lead:2 LOCAL_RANK=#", &[None; 2]),
    ]);
}

#[test]
fn a_rank_that_passes_through_a_wrapper_or_on_to_a_helper_is_kept() {
    check(&[
        ("SLURM_PROCID=2", "($W; :); :", &[Some(2)]),
        ("SLURM_PROCID=2", "$W helper | /bin/cat", &[Some(2)]),
        ("RANK=5 LOCAL_RANK=1", "exec $W helper", &[Some(5)]),
    ]);
}

#[test]
fn a_pods_rank_and_a_local_rank_make_the_true_one() {
    let pod = "RANK=1 PET_NODE_RANK=1 PET_NNODES=2 WORLD_SIZE=6";
    check(&[(pod, "exec $W lead:3 LOCAL_RANK=#", &[Some(3), Some(4), Some(5)])]);
}

#[test]
fn a_second_worker_that_starts_late_takes_back_the_firsts_rank() {
    let folder = compiled(&[]);
    // The first worker's input is a pipe, which a subshell holds open. That starts the second after one line.
    let script = "exec 3>&1; { read line; $W >&3; :; } | $W";
    let mut launch = Launch::start(&folder, "SLURM_PROCID=2", script, true);
    let first = launch.workers(1)[0];
    assert_eq!(launch.watch(first)[0].1.rank, Some(2));
    writeln!(launch.shell.stdin.as_mut().unwrap()).unwrap();
    let second = launch.workers(1)[0];
    let ranks: Vec<_> = launch.watch(second).iter().map(|(pid, placement)| (*pid, placement.rank)).collect();
    assert_eq!(ranks, [(second, None), (first, None)]);
}
