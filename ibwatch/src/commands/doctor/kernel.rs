//! What the running kernel offers, and what this process may ask of it.

use std::{fs, path::Path};

use anyhow::{Result, anyhow, ensure};
use rustix::thread::CapabilitySet;

use super::check::{Check, Mark};
use crate::{
    kernel,
    source::{
        host::probe::{Support, is_loaded},
        sysfs::Device,
    },
};

/// Each says why it is missing, if it is. All assume sudo.
pub struct Features {
    pub release: String,
    pub packets: Result<()>,
    has_tcx: bool,
    pub exits: Result<()>,
    pub connections: Result<()>,
    /// Connections as their trace events show them, which takes no BTF.
    pub traced_connections: Result<()>,
    pub queue_pairs: Result<()>,
    pub mlx5_contexts: Result<()>,
    rxe_queues: Result<()>,
    mlx5_queues: Result<()>,
}

impl Features {
    pub fn of_this_host() -> Self {
        let wanted = [kernel::NEWEST_HELPER, "tcx_link_attach", "ib_query_qp", "mlx5_core_qp_query"];
        let functions =
            kernel::has_functions(wanted).map_err(|error| format!("/proc/kallsyms cannot be read: {error}"));
        let has = |index: usize, remedy: &str| match &functions {
            Ok(found) if found[index] => Ok(()),
            Ok(_) => Err(anyhow!("the kernel has no function {}; {remedy}", wanted[index])),
            Err(error) => Err(anyhow!("unknown, since {error}")),
        };
        let support = Support::of_kernel(true);
        let part = |of: fn(&Support) -> &Result<()>| {
            let result = support.as_ref().and_then(|support| of(support).as_ref());
            result.map_err(|error| anyhow!("{error:#}")).and_then(|()| is_unlocked())
        };
        let probed = |of| part(of).and_then(|()| has_kprobes()).and_then(|()| has(2, "please report this"));
        Self {
            release: kernel::release(),
            packets: has(0, "it came with Linux 5.18"),
            has_tcx: has(1, "").is_ok(),
            exits: part(|_| &Ok(())),
            connections: part(|support| &support.connections),
            traced_connections: part(|support| &support.traced_connections),
            queue_pairs: probed(|support| &support.queue_pairs),
            mlx5_contexts: part(|_| &Ok(()))
                .and_then(|()| has_kprobes())
                .and_then(|()| has(3, "please report this")),
            rxe_queues: probed(|support| &support.rxe_queues),
            mlx5_queues: probed(|support| &support.mlx5_queues),
        }
    }

    pub fn reads_queues_of(&self, device: &Device) -> bool {
        (device.is_rxe() && self.rxe_queues.is_ok()) || (device.is_mlx5() && self.mlx5_queues.is_ok())
    }

    pub fn checks(&self) -> Vec<Check> {
        let check = |what: &str, result: &Result<()>| match result {
            Ok(()) => Mark::Ok.says(what),
            Err(error) => Mark::No.says(format!("{what}: {error:#}")),
        };
        let mut checks = vec![
            check("new enough for the packet probe", &self.packets),
            if self.has_tcx {
                Mark::Ok.says("TCX, so that nothing stays attached even if ibwatch is killed")
            } else {
                Mark::Note.says("no TCX, so a killed ibwatch leaves its TC filters behind")
            },
            check("BTF of its own, which the probes on processes and the RDMA core need", &self.exits),
        ];
        if is_loaded("ib_core") {
            checks.push(check("BTF for the connection manager's tracepoints", &self.connections));
            checks.push(check("BTF and kprobes for the RDMA core's QP calls", &self.queue_pairs));
        }
        if is_loaded("rdma_rxe") {
            checks.push(check("BTF for rxe's queues", &self.rxe_queues));
        }
        if is_loaded("mlx5_ib") {
            checks.push(check("BTF for mlx5's queues", &self.mlx5_queues));
            checks.push(check("kprobes for mlx5's QP contexts", &self.mlx5_contexts));
        }
        checks
    }
}

fn has_kprobes() -> Result<()> {
    ensure!(Path::new("/sys/bus/event_source/devices/kprobe").exists(), "it needs CONFIG_KPROBE_EVENTS");
    Ok(())
}

fn is_unlocked() -> Result<()> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(
        !modes.contains("[confidentiality]"),
        "the kernel is locked down for confidentiality, which forbids reading its memory"
    );
    Ok(())
}

pub fn privileges() -> Vec<Check> {
    let lacking = kernel::lacking_capabilities();
    let mut checks = vec![if lacking.is_empty() {
        Mark::Ok.says("this process has the capabilities to load the probes")
    } else {
        Mark::No.says(format!(
            "this process lacks {}; without sudo, ibwatch reads only captures, port counters and the list of QPs",
            lacking.join(", ")
        ))
    }];
    checks.push(match kernel::perf_event_paranoid() {
        None => Mark::No.says("kernel.perf_event_paranoid is absent, so there are no perf events and no kprobes"),
        Some(level @ ..=2) => Mark::Ok.says(format!("kernel.perf_event_paranoid is {level}, so CAP_PERFMON is enough for kprobes")),
        Some(level) if kernel::holds(CapabilitySet::SYS_ADMIN) => {
            Mark::Ok.says(format!("kernel.perf_event_paranoid is {level}, so kprobes take CAP_SYS_ADMIN, which this process has"))
        }
        Some(level) => Mark::No.says(format!(
            "kernel.perf_event_paranoid is {level}, so kprobes take CAP_SYS_ADMIN, which this process lacks; use sudo, or set it to 2"
        )),
    });
    if !kernel::holds(CapabilitySet::SYS_PTRACE) {
        checks.push(Mark::Note.says("this process lacks CAP_SYS_PTRACE, which only --inspect needs"));
    }
    checks
}
