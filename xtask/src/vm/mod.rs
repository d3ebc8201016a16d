//! Runs a command in QEMU, on one of Debian's kernels and this machine's files.
//!
//! A guest has no network device and cannot write to the host, and each has a folder of its own, so any
//! number can run at once.

mod kernel;
mod qemu;

use std::{
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

pub use self::kernel::Series;
use self::{kernel::Kernel, qemu::Accelerator};
use crate::{phases, say, setup};

const HOST_PACKAGES: &[&str] = &["cpio", "kmod", "qemu-system-x86"];
const GUEST_PACKAGES: &[&str] = &[
    "dmsetup",
    "e2fsprogs",
    "ethtool",
    "ibverbs-providers",
    "iproute2",
    "libibverbs-dev",
    "perftest",
    "rdmacm-utils",
];

/// What `init.sh` needs to reach the host's files. The rest load from there on demand.
const BOOT_MODULES: &[&str] = &["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/// The host's files, the job's terminal, and the port that takes the verdict.
const DEVICES: &str = "-initrd initramfs
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
    -chardev stdio,id=job,logfile=output -serial chardev:job -serial file:verdict";

const CONSOLE_LINES_SHOWN: usize = 60;

pub struct Guest<'a> {
    sh: &'a Shell,
    kernel: Kernel,
    busybox: PathBuf,
}

/// A command for a guest, which runs it as root.
pub struct Job<'a> {
    pub words: &'a [String],
    pub folder: &'a Path,
    pub timeout: Duration,
    pub cpus: u8,
    pub counts_instructions: bool,
    /// Goes before each line of its output. A job without one has this terminal to itself.
    pub label: Option<&'a str>,
}

impl<'a> Guest<'a> {
    pub fn install(sh: &'a Shell, series: Series) -> Result<Self> {
        setup::packages(sh, &[HOST_PACKAGES, GUEST_PACKAGES].concat())?;
        let busybox = setup::unpacked(sh, "busybox-static")?.join("bin/busybox");
        Ok(Self { sh, kernel: Kernel::install(sh, series)?, busybox })
    }

    /// Boots, shows the job's output as it comes, and returns that output if the job succeeded.
    pub fn run(&self, job: &Job<'_>) -> Result<String> {
        let sh = self.sh;
        let scratch = tempfile::tempdir()?;
        let _in_scratch = sh.push_dir(scratch.path());
        self.pack_initramfs(job)?;

        let accelerator = if job.counts_instructions {
            Accelerator::Counting
        } else {
            Accelerator::find(sh, &self.kernel)?
        };
        say(format_args!("booting Linux {} {accelerator}", self.kernel.release));
        let machine =
            accelerator.machine(sh, &self.kernel, job.cpus, job.timeout).args(DEVICES.split_whitespace());
        let status = if let Some(label) = job.label {
            phases::labelled(label, machine.into())?.0
        } else {
            let input = if stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
            Command::from(machine).stdin(input).status().context("cannot start qemu")?
        };

        let read =
            |name| String::from_utf8_lossy(&sh.read_binary_file(name).unwrap_or_default()).into_owned();
        judge(status.code(), &read("verdict"), &read("console"))?;
        Ok(read("output"))
    }

    fn pack_initramfs(&self, job: &Job<'_>) -> Result<()> {
        let sh = self.sh;
        let _in_tree = sh.push_dir(sh.create_dir("tree")?);
        sh.copy_file(&self.busybox, "busybox")?;
        sh.write_file("init", include_str!("init.sh"))?;
        sh.write_file("job", job.script()?)?;
        sh.write_file(
            "modules-on-host",
            self.kernel.modules().canonicalize()?.as_os_str().as_encoded_bytes(),
        )?;
        let modules = sh.create_dir("modules")?;
        for (position, file) in self.kernel.load_order(sh, BOOT_MODULES)?.iter().enumerate() {
            let name = file.file_name().unwrap_or_default().display();
            sh.copy_file(file, modules.join(format!("{position:02}-{name}")))?;
        }
        cmd!(sh, "chmod +x init").quiet().run()?;
        let files = cmd!(sh, "find .").read()?;
        Ok(cmd!(sh, "cpio --create --quiet --format newc --file ../initramfs").stdin(files).quiet().run()?)
    }
}

impl Job<'_> {
    fn script(&self) -> Result<String> {
        let folder = self.folder.to_string_lossy();
        let words = shlex::try_join(self.words.iter().map(String::as_str))?;
        Ok(format!("cd {} && exec {words}\n", shlex::try_quote(&folder)?))
    }
}

/// A job succeeded only if the guest said so and then powered off in good health.
fn judge(qemu_status: Option<i32>, verdict: &str, console: &str) -> Result<()> {
    // What `timeout` exits with, after TERM and after KILL.
    let fault = if matches!(qemu_status, Some(124 | 137)) {
        "the guest timed out"
    } else if console.contains("Kernel panic") {
        "the guest's kernel panicked"
    } else if qemu_status != Some(0) {
        "qemu failed"
    } else if let Some(status) = verdict.trim().strip_prefix("exit ") {
        ensure!(status == "0", "the guest's command ended with status {status}");
        return Ok(());
    } else {
        "the guest stopped without a verdict"
    };
    let lines: Vec<_> = console.lines().collect();
    let tail = lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..].join("\n");
    bail!("{fault}; its console ends:\n{tail}")
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn a_clean_verdict_passes() {
        judge(Some(0), "exit 0\r\n", "reboot: Power down").unwrap();
    }

    #[test]
    fn nothing_else_does() {
        for (qemu_status, verdict, console, cause) in [
            (Some(0), "exit 101\r\n", "", "status 101"),
            (Some(0), "", "reboot: Power down", "without a verdict"),
            (Some(0), "exit 0\r\n", "Kernel panic - not syncing: Fatal exception", "kernel panicked"),
            (Some(124), "exit 0\r\n", "", "timed out"),
            (None, "exit 0\r\n", "", "qemu failed"),
        ] {
            let error = judge(qemu_status, verdict, console).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
