//! What the running kernel offers, and what this process may ask of it.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::{Check, Mark};
use crate::{
    kernel,
    source::{host::probe::Support, live::check_kernel},
};

pub struct Features {
    pub release: String,
    pub packets: Result<()>,
    pub connections: Result<()>,
    pub peers: Result<()>,
    has_rdma: bool,
}

impl Features {
    pub fn of_this_host(has_rdma: bool) -> Self {
        let (connections, peers) = match Support::of_kernel() {
            Ok(support) if Path::new("/sys/bus/event_source/devices/kprobe").exists() => {
                (support.connections, Ok(()))
            }
            Ok(support) => (support.connections, Err(anyhow!("it needs CONFIG_KPROBE_EVENTS"))),
            Err(error) => (Err(anyhow!("{error:#}")), Err(error)),
        };
        Self { release: kernel::release(), packets: check_kernel(), connections, peers, has_rdma }
    }

    pub fn checks(&self) -> Vec<Check> {
        let check = |what: &str, result: &Result<()>| match result {
            Ok(()) => Mark::Ok.says(what),
            Err(error) => Mark::No.says(format!("{what}: {error:#}")),
        };
        let mut checks = vec![
            check("new enough for the packet probe", &self.packets),
            if kernel::has_tcx() {
                Mark::Ok.says("TCX, so that nothing stays attached even if ibwatch is killed")
            } else {
                Mark::Note.says("no TCX before Linux 6.6, so a killed ibwatch leaves its TC filters behind")
            },
        ];
        if self.has_rdma {
            checks.push(check("BTF for the connection manager's tracepoints", &self.connections));
            checks.push(check("BTF and kprobes for the RDMA core's QP calls", &self.peers));
        } else if Path::new("/sys/kernel/btf/vmlinux").exists() {
            checks.push(Mark::Ok.says("BTF, which the probes on the RDMA core would need"));
        } else {
            checks.push(Mark::Note.says("no BTF, which only the probes on the RDMA core would need"));
        }
        if std::fs::read_to_string("/sys/kernel/security/lockdown")
            .is_ok_and(|modes| modes.contains("[confidentiality]"))
        {
            checks.push(
                Mark::No.says("locked down for confidentiality, which forbids the probes on the RDMA core"),
            );
        }
        checks
    }
}

pub fn privileges() -> Check {
    let lacking = kernel::lacking_capabilities();
    if lacking.is_empty() {
        return Mark::Ok.says("this process may attach the probes");
    }
    Mark::No.says(format!(
        "this process lacks {}; without sudo, ibwatch reads only captures, port counters and the list of QPs",
        lacking.join(", ")
    ))
}
