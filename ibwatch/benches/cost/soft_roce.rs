//! A Soft-RoCE device, and a program that holds QPs on it. They are for the VM only.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

/// On the veth `near`, whose other end is `far`.
pub fn add_device() {
    assert!(
        fs::read_to_string("/proc/cmdline").unwrap().contains("ibwatch.guest"),
        "run this part through `cargo xtask bench`"
    );
    fs::write("/run/holder.c", include_str!("queue_pairs.c")).unwrap();
    let script = "test -e /run/holder && exit; cc -o /run/holder /run/holder.c -libverbs; ip link set lo up
        ip link add near up type veth peer name far; ip link set far up; ip address add 192.0.2.1/24 dev near
        rdma link add rdma0 type rxe netdev near; sysctl -qw vm.max_map_count=1000000";
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
}

pub struct Holder(Child);

impl Holder {
    /// Returns once they are connected.
    pub fn of_job(queue_pairs: usize, job: u32) -> Self {
        let mut command = Command::new("/run/holder");
        let mut child = command
            .arg(queue_pairs.to_string())
            .envs([("RANK", "0"), ("SLURM_JOB_ID", &job.to_string())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        self.0.wait().unwrap();
    }
}
