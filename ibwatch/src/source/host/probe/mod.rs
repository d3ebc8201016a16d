//! Loads the host probe, as much of it as this kernel allows, and reads its ring.

mod btf;
mod offsets;
mod records;

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, MapData, RingBuf},
    programs::{Program, ProgramError},
};
use ibwatch_common::{host::Offsets, layout::Settings};
use offsets::Kernel;
use records::Decoder;

use super::Timed;
use crate::{
    kernel::{self, errno},
    source::sysfs::Device,
};

/// Built by `cargo xtask ebpf` and committed, so that building ibwatch needs no eBPF tools.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../probe/ibwatch-host.bpf.o");

/// How many records may wait for the analysis. Further ones stay in the ring.
const WAITING_LIMIT: usize = 65_536;

/// Each program, and the tracepoint or function that it goes on.
type Points = &'static [(&'static str, &'static str)];

/// The end of a life comes before its start, so that none is seen to start that could not be seen to end.
const QUEUE_PAIR_POINTS: Points = &[
    ("ib_destroy_qp_user", "ib_destroy_qp_user"),
    ("ib_modify_qp", "ib_modify_qp"),
    ("ib_modify_qp", "ib_modify_qp_with_udata"),
];
/// Likewise. The kprobes come last, since the tracepoints are of use without them.
const CONNECTION_POINTS: Points = &[
    ("cm_id_destroy", "cm_id_destroy"),
    ("cm_event_handler", "cm_event_handler"),
    ("cm_send_rtu", "cm_send_rtu"),
    ("cm_send_req", "cm_send_req"),
    ("icm_send_rej", "icm_send_rej"),
    ("icm_no_listener_err", "icm_no_listener_err"),
    ("rdma_reject", "rdma_reject"),
    ("ib_post_send_mad", "ib_post_send_mad"),
];

pub struct HostProbe {
    ebpf: Ebpf,
    ring: RingBuf<MapData>,
    lost: Array<MapData, u64>,
    decoder: Decoder,
}

/// What the running kernel's types allow. Finding that out takes no privilege.
pub struct Support {
    offsets: Offsets,
    pub connections: Result<()>,
}

impl Support {
    /// An error if they allow nothing.
    pub fn of_kernel() -> Result<Self> {
        let (kernel, mut offsets) = (Kernel::running()?, Offsets::default());
        kernel.find_core(&mut offsets)?;
        let connections = kernel.find_connections(&mut offsets);
        Ok(Self { offsets, connections })
    }
}

impl HostProbe {
    /// Whatever fails costs one notice in all.
    pub fn attach(devices: &[Device], settings: &Settings) -> Option<Self> {
        let (probe, connections, queue_pairs) = match Self::load(Decoder::new(devices, settings)) {
            Ok((mut probe, support)) => {
                let connections = support.and_then(|()| probe.attach_to(CONNECTION_POINTS));
                let queue_pairs = probe.attach_to(QUEUE_PAIR_POINTS);
                (Some(probe), connections, queue_pairs)
            }
            Err(error) => (None, Err(error), Ok(())),
        };
        let lacking = match (&connections, probe.is_some() && queue_pairs.is_ok()) {
            (Ok(()), _) => "the addresses of QPs' peers",
            (Err(_), true) => "connection events",
            (Err(_), false) => "connection events and the addresses of QPs' peers",
        };
        if let Err(error) = connections.and(queue_pairs) {
            log::warn!("the host will not tell of {lacking}: {error:#}");
        }
        probe
    }

    fn load(decoder: Decoder) -> Result<(Self, Result<()>)> {
        let Support { offsets, connections } = Support::of_kernel()?;
        let mut ebpf = EbpfLoader::new()
            .override_global("OFFSETS", bytemuck::bytes_of(&offsets), true)
            .load(OBJECT)
            .map_err(|error| explain("cannot load the host probe", &error))?;
        let mut map = |name| ebpf.take_map(name).with_context(|| format!("the host probe has no map {name}"));
        let (ring, lost) = (map("RECORDS")?.try_into()?, map("LOST")?.try_into()?);
        Ok((Self { ebpf, ring, lost, decoder }, connections))
    }

    fn attach_to(&mut self, points: Points) -> Result<()> {
        for &(name, point) in points {
            let program = self
                .ebpf
                .program_mut(name)
                .with_context(|| format!("the host probe has no program {name}"))?;
            attach(program, point).map_err(|error| explain(&format!("cannot attach to {point}"), &error))?;
        }
        Ok(())
    }

    pub fn drain(&mut self, out: &mut Vec<Timed>, waiting: usize) {
        for _ in waiting..WAITING_LIMIT {
            let Some(record) = self.ring.next() else { break };
            out.extend(self.decoder.decode(&record));
        }
    }

    /// How many records have found the ring full.
    pub fn lost(&self) -> u64 {
        self.lost.get(&0, 0).unwrap_or(0)
    }
}

fn attach(program: &mut Program, point: &str) -> Result<(), ProgramError> {
    match program {
        Program::RawTracePoint(program) => {
            program.load()?;
            program.attach(point).map(drop)
        }
        Program::KProbe(program) => {
            if program.fd().is_err() {
                program.load()?;
            }
            program.attach(point, 0).map(drop)
        }
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

fn explain(what: &str, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    let refusal = match error.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => {
            kernel::verifier_lines(&verifier_log.to_string()).pop().map(str::to_owned)
        }
        _ => None,
    };
    match (refusal, errno(error)) {
        (Some(line), _) => anyhow!(
            "{what}: the verifier said `{line}`; if the kernel is not locked down, please report this"
        ),
        (_, Some(libc::EPERM | libc::EACCES)) => {
            anyhow!(
                "{what}: permission denied; run it with sudo, or grant CAP_BPF and CAP_PERFMON and set kernel.perf_event_paranoid to 2"
            )
        }
        (_, Some(libc::ENOENT)) => anyhow!("{what}: this kernel lacks it; see `ibwatch doctor`"),
        _ => anyhow!("{what}: {error}; see `ibwatch doctor`"),
    }
}
