//! Loads the probe into the kernel, and says why when that fails.

use std::error::Error;

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::{HashMap, Map, MapData, PerCpuArray},
    programs::{Program, ProgramError},
};
use aya_log::EbpfLogger;
use ibwatch_common::{
    layout::{Ring, Settings, Totals},
    parser::Scratch,
};

use crate::kernel::{self, errno, release};

/// Built by `cargo xtask ebpf` and committed, so that building ibwatch needs no eBPF tools.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../probe/ibwatch-ebpf.bpf.o");

/// How much of the verifier's log an error quotes.
const LOG_LINES: usize = 3;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

#[expect(unsafe_code, reason = "aya has its own marker for what crosses the kernel boundary")]
// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Probe {
    ebpf: Ebpf,
    scratch: PerCpuArray<MapData, Plain<Scratch>>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Probe {
    pub fn load(settings: Settings) -> Result<Self> {
        // Asked first, since without `CAP_PERFMON` the verifier would refuse the probe in obscure words.
        if !kernel::lacking_capabilities().is_empty() {
            return Err(explain_cause(Some(libc::EPERM), "", ""));
        }
        let flows = settings.flow_slots;
        let mut ebpf = EbpfLoader::new()
            .map_max_entries("HEADS", flows + 1)
            .map_max_entries("BODIES", flows + 1)
            .map_max_entries("RARE", Ring::Rare.size(flows))
            .map_max_entries("TIMING", Ring::Timing.size(flows))
            .override_global("SETTINGS", &Plain(settings), true)
            .load(OBJECT)
            .map_err(|error| explain(&error))?;
        let scratch = ebpf.take_map("SCRATCH").context("the probe has no map SCRATCH")?.try_into()?;
        Ok(Self { logger: EbpfLogger::init(&mut ebpf).ok(), ebpf, scratch })
    }

    /// A program, which the verifier sees when it is first asked for.
    pub fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program =
            self.ebpf.program_mut(name).with_context(|| format!("the probe has no program {name}"))?;
        let loaded = match program {
            _ if program.fd().is_ok() => Ok(()),
            Program::Xdp(program) => program.load(),
            Program::SchedClassifier(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        loaded.map_err(|error| explain(&error))?;
        Ok(program.try_into()?)
    }

    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).with_context(|| format!("the probe has no map {name}"))
    }

    pub fn set_own_mac(&mut self, interface: u32, mac: u64) -> Result<()> {
        let map = self.ebpf.map_mut("OWN_MACS").context("the probe has no map OWN_MACS")?;
        Ok(HashMap::try_from(map)?.insert(interface, mac, 0)?)
    }

    /// Summed over all CPUs.
    pub fn totals(&self) -> Totals {
        let per_cpu = self.scratch.get(&0, 0).ok();
        per_cpu
            .iter()
            .flat_map(|per_cpu| per_cpu.iter())
            .fold(Totals::default(), |sum, Plain(scratch)| sum.merge(&scratch.totals))
    }

    pub fn pass_on_log(&mut self) {
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }
}

fn explain(error: &(dyn Error + 'static)) -> anyhow::Error {
    let log = match error.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => verifier_log.to_string(),
        _ => String::new(),
    };
    if matches!(kernel::has_functions([kernel::NEWEST_HELPER]), Ok([false])) {
        return anyhow!(
            "cannot load the probe: Linux {} lacks XDP on fragments, which came with 5.18; upgrade, or use `tcpdump -i DEV -w - | ibwatch --read -`",
            release()
        );
    }
    explain_cause(errno(error), &log, &error.to_string())
}

fn explain_cause(errno: Option<i32>, verifier_log: &str, fallback: &str) -> anyhow::Error {
    let lines = kernel::verifier_lines(verifier_log);
    let cause = match errno {
        _ if !lines.is_empty() => format!(
            "the verifier of Linux {} refused it; please report this, and meanwhile use `tcpdump -i DEV -w - | ibwatch --read -`. It said:\n  {}",
            release(),
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n  ")
        ),
        Some(libc::EPERM | libc::EACCES) => {
            "permission denied; run it with sudo, or grant CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN".to_owned()
        }
        Some(libc::ENOMEM) => {
            "the kernel has no memory for its maps; lower --flows, or raise the cgroup's memory limit"
                .to_owned()
        }
        Some(libc::ENOSYS) => {
            "this kernel has no BPF; use `tcpdump -i DEV -w - | ibwatch --read -`".to_owned()
        }
        _ => format!(
            "{fallback}; check that the kernel has BPF and XDP, or use `tcpdump -i DEV -w - | ibwatch --read -`"
        ),
    };
    anyhow!("cannot load the probe: {cause}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refusal_quotes_the_end_of_the_verifiers_log() {
        let log = "0: (b7) r0 = 0\n".repeat(500)
            + "R2 invalid mem access 'scalar'\nprocessed 501 insns (limit 1000000)\n";
        let message = super::explain_cause(Some(libc::EACCES), &log, "").to_string();
        assert!(message.contains("verifier") && message.contains("--read"), "{message}");
        assert!(
            message.ends_with("R2 invalid mem access 'scalar'") && message.lines().count() == 4,
            "{message}"
        );
    }
}
