//! Builds the probe, boots the test kernels and runs every check.

mod cargo;
mod dist;
mod fuzz;
mod probe;
mod setup;
mod suite;
mod vm;

use std::{env, fmt::Display, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

use crate::{
    suite::{Place, Suite},
    vm::{Guest, Job, Series},
};

const FUZZ_TARGETS: [&str; 5] = ["step", "mads", "stream", "storage", "sflow"];
const ON_HOST: [(Suite, Place); 2] = [(Suite::Tools, Place::Host), (Suite::Live, Place::Host)];

/// Development tasks for ibwatch. Each installs what it needs, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check and every test, here and in the VMs
    Test,
    /// Check that the probe is fresh, the code formatted and clippy content
    Lint,
    /// Build the probe into ibwatch/probe/
    Ebpf {
        /// Write nothing, and fail if the committed objects are stale
        #[arg(long)]
        check: bool,
    },
    /// Measure the cost, as root; not part of the tests
    Bench {
        /// Which parts: probe, atomics, memory, veth, files, sparse, fabric, explain, sflow (by default these); and in the VM host, polling and soak
        parts: Vec<String>,
    },
    /// Fuzz the parsers and the analysis; not part of the tests
    Fuzz {
        /// How long to run each target
        #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
        time: Duration,
        /// Which targets
        #[arg(default_values = FUZZ_TARGETS, value_parser = FUZZ_TARGETS)]
        targets: Vec<String>,
    },
    /// Write a .deb and a tarball to target/dist
    Dist,
    /// Run the tests that need root or other tools, on this machine
    Host {
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run tests in the VMs
    Vm {
        /// The kernels to boot
        #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
        kernels: Vec<Series>,
        /// The test binaries to run
        #[arg(long = "test", value_name = "NAME", default_values = ["live", "vm"])]
        suites: Vec<Suite>,
        /// Build the tests and stop
        #[arg(long)]
        no_run: bool,
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run a command as root in a VM that sees this machine's files and keeps its changes to itself
    Guest {
        /// The kernel to boot
        #[arg(long, value_name = "SERIES", default_value = "6.12")]
        kernel: Series,
        /// Fail after this long
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        timeout: Duration,
        /// The command and its arguments
        #[arg(trailing_var_arg = true, default_value = "bash")]
        command: Vec<String>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is outside its workspace")?);
    match task {
        Task::Test => test(sh),
        Task::Lint => lint(sh),
        Task::Bench { parts } => bench(sh, &parts),
        Task::Fuzz { time, targets } => fuzz::run(sh, &targets, time),
        Task::Dist => dist::build(sh),
        Task::Ebpf { check: false } => probe::Toolchain::install(sh)?.write_objects(),
        Task::Ebpf { check: true } => probe::Toolchain::install(sh)?.check_objects(),
        Task::Host { filter } => suite::run_all(sh, &ON_HOST, filter.as_deref()),
        Task::Vm { suites, no_run: true, .. } => {
            suites.into_iter().try_for_each(|suite| suite::build(sh, suite).map(drop))
        }
        Task::Vm { kernels, suites, filter, no_run: false } => {
            suite::run_all(sh, &in_guests(&suites, &kernels), filter.as_deref())
        }
        Task::Guest { kernel, timeout, command } => {
            let job = Job { words: &command, folder: &env::current_dir()?, timeout, interactive: true };
            Guest::install(sh, kernel)?.run(&job).map(drop)
        }
    }
}

fn bench(sh: &Shell, parts: &[String]) -> Result<()> {
    setup::packages(sh, &["iproute2", "tcpdump", "time", "tshark"])?;
    let built = cargo::executables(cmd!(sh, "cargo bench --locked --package ibwatch --bench cost --no-run"))?;
    let bench = built.iter().find(|built| built.name == "cost").context("cargo built no benchmark")?;
    let (in_guest, here): (Vec<_>, Vec<_>) =
        parts.iter().cloned().partition(|part| ["host", "polling", "soak"].contains(&part.as_str()));
    if in_guest.is_empty() || !here.is_empty() {
        sh.cmd(setup::sudo(sh)?.unwrap_or("env")).arg(&bench.path).args(here).run()?;
    }
    if !in_guest.is_empty() {
        let words = &[vec![bench.path.to_string_lossy().into_owned()], in_guest].concat();
        let job =
            Job { words, folder: &sh.current_dir(), timeout: Duration::from_hours(1), interactive: false };
        Guest::install(sh, Series::Linux6_12)?.run(&job)?;
    }
    Ok(())
}

fn test(sh: &Shell) -> Result<()> {
    lint(sh)?;
    suite::cargo_test(sh).run()?;
    // The unit tests that plain `cargo test` leaves out compile C against rdma-core's headers.
    setup::packages(sh, &["libibverbs-dev"])?;
    suite::cargo_test(sh).args(["--lib", "--", "--ignored"]).run()?;
    let mut plan = ON_HOST.to_vec();
    plan.extend(in_guests(&[Suite::Live, Suite::Vm], &[Series::Linux6_1, Series::Linux6_12]));
    suite::run_all(sh, &plan, None)
}

fn lint(sh: &Shell) -> Result<()> {
    let probe = probe::Toolchain::install(sh)?;
    probe.check_objects()?;
    // libFuzzer is C++.
    setup::packages(sh, &["g++"])?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    probe.clippy()
}

fn in_guests(suites: &[Suite], kernels: &[Series]) -> Vec<(Suite, Place)> {
    kernels
        .iter()
        .flat_map(|&series| suites.iter().map(move |&suite| (suite, Place::Guest(series))))
        .collect()
}

#[expect(clippy::print_stderr, reason = "the one place where xtask speaks")]
fn say(message: impl Display) {
    eprintln!("xtask: {message}");
}
