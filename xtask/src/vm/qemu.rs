//! The machine that a guest runs on: KVM's where that works, and otherwise an emulated one.

use std::{fmt, process::Command, sync::Mutex, time::Duration};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::kernel::Kernel;

const KERNEL_ARGUMENTS: &[&str] = &[
    "console=ttyS0 quiet",
    // An oops panics, and a panic ends QEMU.
    "oops=panic panic=-1",
    // Tests that rewire the network look for this first.
    "ibwatch.guest=1",
    // With programs at fixed addresses, the emulator need not translate them again for each process.
    "norandmaps",
    // A busy host makes the clocks disagree, and the kernel would turn to a slow one.
    "tsc=reliable",
    "mitigations=off init_on_alloc=0 cryptomgr.notests rcupdate.rcu_expedited=1",
];

/// KVM takes a second or two to boot a kernel.
const TRIAL: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub enum Accelerator {
    Kvm,
    Emulation,
    /// The guest's time passes by the instructions that it runs, and skips its waits. So the host's load changes nothing.
    Counting,
}

impl Accelerator {
    /// Boots `kernel` under KVM, once in a run. In a nested VM, /dev/kvm can open and still run no guest.
    pub fn find(sh: &Shell, kernel: &Kernel) -> Result<Self> {
        static FOUND: Mutex<Option<Accelerator>> = Mutex::new(None);
        let mut found = FOUND.lock().unwrap();
        if let Some(found) = *found {
            return Ok(found);
        }
        let scratch = tempfile::tempdir()?;
        let _in_scratch = sh.push_dir(scratch.path());
        let trial =
            Command::from(Self::Kvm.machine(sh, kernel, 1, TRIAL)).output().context("cannot start qemu")?;
        // It is given no root, so this is how a whole boot ends.
        let has_booted = trial.status.success()
            && sh.read_file("console").is_ok_and(|console| console.contains("Unable to mount root fs"));
        Ok(*found.insert(if has_booted { Self::Kvm } else { Self::Emulation }))
    }

    /// Its one device is the serial port that writes the file `console`.
    pub fn machine<'a>(self, sh: &'a Shell, kernel: &Kernel, cpus: u8, timeout: Duration) -> Cmd<'a> {
        let (accelerator, model) = match self {
            Self::Kvm => ("kvm", "host"),
            // A fifth level of page tables makes each walk longer.
            Self::Emulation | Self::Counting => ("tcg", "max,la57=off"),
        };
        let clock =
            if matches!(self, Self::Counting) { "-icount shift=1,sleep=off -rtc clock=vm" } else { "" };
        let clock = clock.split_whitespace();
        let (image, arguments) = (kernel.image(), KERNEL_ARGUMENTS.join(" "));
        let (cpus, seconds) = (cpus.to_string(), timeout.as_secs().to_string());
        cmd!(
            sh,
            "timeout --foreground --kill-after 10 {seconds}
                qemu-system-x86_64 -accel {accelerator} -cpu {model} -smp {cpus} -m 2G -nodefaults -display none
                {clock...} -no-reboot -nic none -kernel {image} -append {arguments} -serial file:console"
        )
    }
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kvm => "under KVM",
            Self::Emulation => "under emulation, since it did not boot under KVM",
            Self::Counting => "under emulation, by a clock that counts instructions",
        })
    }
}
