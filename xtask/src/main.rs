//! Builds the probe, boots the test kernels and runs every check.

mod cargo;
mod dist;
mod fuzz;
mod phases;
mod probe;
mod setup;
mod stack;
mod suite;
mod vm;

use std::{env, fmt::Display, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

use crate::{
    phases::{beside, timed},
    suite::{Place, Suite},
    vm::{Guest, Job, Series},
};

const FUZZ_TARGETS: [&str; 6] = ["capture", "mads", "stream", "storage", "sflow", "log"];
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
        /// Which parts: probe, atomics, memory, veth, files, sparse, fabric, explain, follower, sflow, queues (by default these); and in the VM host, polling and soak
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
        #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.12", "6.1"])]
        kernels: Vec<Series>,
        /// The test binaries to run
        #[arg(long = "test", value_name = "NAME", default_values = ["vm", "live"])]
        suites: Vec<Suite>,
        /// Build the tests and stop
        #[arg(long)]
        no_run: bool,
        /// Run the tests whose names contain this, in place of those that belong on each kernel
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
    let result = run(Task::parse());
    phases::report();
    match result {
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
        Task::Test => timed("in all", || test(sh)),
        Task::Lint => lint(sh),
        Task::Bench { parts } => bench(sh, &parts),
        Task::Fuzz { time, targets } => fuzz::run(sh, &targets, time),
        Task::Dist => dist::build(sh),
        Task::Ebpf { check: false } => probe::Toolchain::install(sh)?.write_objects(),
        Task::Ebpf { check: true } => probe::Toolchain::install(sh)?.check_objects(),
        Task::Host { filter } => run_suites(sh, &ON_HOST, filter.as_deref()),
        Task::Vm { kernels, suites, no_run: true, .. } => {
            suite::build(sh, &in_guests(&suites, &kernels)).map(drop)
        }
        Task::Vm { kernels, suites, filter, no_run: false } => {
            run_suites(sh, &in_guests(&suites, &kernels), filter.as_deref())
        }
        Task::Guest { kernel, timeout, command } => {
            let job = Job {
                words: &command,
                folder: &env::current_dir()?,
                timeout,
                cpus: 2,
                counts_instructions: false,
                label: None,
            };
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
        let job = Job {
            words,
            folder: &sh.current_dir(),
            timeout: Duration::from_hours(1),
            cpus: 2,
            counts_instructions: false,
            label: None,
        };
        Guest::install(sh, Series::Linux6_12)?.run(&job)?;
    }
    Ok(())
}

fn test(sh: &Shell) -> Result<()> {
    // The longest come first.
    let plan = [&in_guests(&[Suite::Vm, Suite::Live], &[Series::Linux6_12, Series::Linux6_1])[..], &ON_HOST]
        .concat();
    probe::install_rust(sh)?;
    check_format(sh)?;
    // Installing leaves a core idle, and so does the end of each build.
    let install = |sh: &Shell| {
        check_probe(sh)?;
        timed("installing for the tests", || suite::install(sh, &plan))
    };
    let built = beside(sh, install, || {
        clippy(sh)?;
        timed("building the tests", || {
            cargo::executables(suite::cargo_test(sh).args(["--quiet", "--no-run"]))
        })
    })?;
    timed("cargo test", || {
        suite::cargo_test(sh).run()?;
        // The unit tests that plain `cargo test` leaves out compile C against rdma-core's headers.
        Ok(suite::cargo_test(sh).args(["--lib", "--", "--ignored"]).run()?)
    })?;
    timed("tools, live and vm", || suite::run_all(sh, &built, &plan, None))
}

fn run_suites(sh: &Shell, plan: &[(Suite, Place)], filter: Option<&str>) -> Result<()> {
    let built =
        beside(sh, |sh| suite::install(sh, plan), || timed("building the tests", || suite::build(sh, plan)))?;
    timed("all tests", || suite::run_all(sh, &built, plan, filter))
}

fn lint(sh: &Shell) -> Result<()> {
    probe::install_rust(sh)?;
    check_format(sh)?;
    beside(sh, check_probe, || clippy(sh))
}

fn check_format(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo fmt --all --check").run()?)
}

fn check_probe(sh: &Shell) -> Result<()> {
    let probe = timed("installing for the probe", || probe::Toolchain::install(sh))?;
    timed("building and linting the probe", || probe.check_objects().and_then(|()| probe.clippy()))
}

/// With the tests' profile, so that macros and C libraries are compiled once for both.
fn clippy(sh: &Shell) -> Result<()> {
    let clippy = cmd!(sh, "cargo clippy --quiet --workspace --all-targets --profile test -- -D warnings");
    // Nothing is linked, so libFuzzer's C++ need not be compiled.
    timed("clippy", || Ok(clippy.env("CUSTOM_LIBFUZZER_PATH", "/dev/null").run()?))
}

fn in_guests(suites: &[Suite], kernels: &[Series]) -> Vec<(Suite, Place)> {
    suites
        .iter()
        .flat_map(|&suite| kernels.iter().map(move |&series| (suite, Place::Guest(series))))
        .collect()
}

#[expect(clippy::print_stderr, reason = "the one place where xtask speaks")]
fn say(message: impl Display) {
    eprintln!("xtask: {message}");
}
