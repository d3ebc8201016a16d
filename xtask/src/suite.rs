//! The test binaries that plain `cargo test` leaves out, and the places where each can run.

use std::{
    env, fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::{
    cargo, say, setup,
    vm::{Guest, Job, Series},
};

const PUBLIC_CAPTURES: &str = "../shared/captures/public";
const TIMEOUT: Duration = Duration::from_mins(45);

/// A test binary in `ibwatch/tests` whose tests are marked `#[ignore]`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    /// Compares ibwatch with other tools
    #[value(skip)]
    Tools,
    /// Loads the probe, in network namespaces of its own
    Live,
    /// Watches Soft-RoCE and Soft-iWARP
    Vm,
}

#[derive(Clone, Copy)]
pub enum Place {
    Host,
    Guest(Series),
}

/// `cargo test` for the whole workspace. Every use starts from this, so that all share one build.
pub fn cargo_test(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo test --workspace --profile checked")
}

/// Builds `suite`, and ibwatch with it.
pub fn build(sh: &Shell, suite: Suite) -> Result<PathBuf> {
    let name = suite.to_string();
    let built = cargo::executables(cargo_test(sh).args(["--quiet", "--no-run", "--test", &name]))?;
    Ok(built.into_iter().find(|binary| binary.name == name).context("cargo built no test binary")?.path)
}

/// Runs every suite in its place, carrying on past failures, and sums up.
pub fn run_all(sh: &Shell, plan: &[(Suite, Place)], filter: Option<&str>) -> Result<()> {
    let mut summary = Vec::new();
    let (mut passed, mut failed_runs) = (0, 0);
    for &(suite, place) in plan {
        let run = Run::select(sh, suite, place, filter)?;
        if run.tests > 0 {
            say(format_args!("running `{suite}` on {place}"));
            let start = Instant::now();
            let outcome = if let Err(error) = run.execute() {
                say(format_args!("error: {error:#}"));
                failed_runs += 1;
                "FAILED".to_owned()
            } else {
                passed += run.tests;
                format!("{} passed", run.tests)
            };
            summary.push(format!("`{suite}` on {place}: {outcome} in {} s", start.elapsed().as_secs()));
        } else {
            ensure!(filter.is_some(), "`{suite}` has no test to run on {place}; mark them #[ignore]");
        }
        summary.extend(run.skipped.iter().map(|test| format!("`{suite}` on {place}: skipped {test}")));
    }
    summary.iter().for_each(say);
    ensure!(failed_runs == 0, "tests failed; their output is above");
    ensure!(passed > 0, "no test ran; check the filter");
    Ok(())
}

/// One suite in one place.
struct Run<'a> {
    sh: &'a Shell,
    suite: Suite,
    place: Place,
    /// The test binary and its arguments.
    words: Vec<String>,
    tests: usize,
    /// The tests that cannot run here, each with the reason.
    skipped: Vec<String>,
}

impl<'a> Run<'a> {
    fn select(sh: &'a Shell, suite: Suite, place: Place, filter: Option<&str>) -> Result<Self> {
        let mut impossible = Vec::new();
        if !sh.path_exists(PUBLIC_CAPTURES) {
            impossible.push(("public", format!("needs {PUBLIC_CAPTURES}")));
        }
        if suite == Suite::Vm && matches!(place, Place::Guest(series) if !series.has_soft_iwarp()) {
            impossible.push(("iwarp", "needs Soft-iWARP".to_owned()));
        }
        if matches!(place, Place::Guest(Series::Linux6_1)) {
            impossible.push(("newest_kernel", "runs on Linux 6.12 only, to save time".to_owned()));
        }
        if matches!(place, Place::Guest(_)) {
            impossible.push(("unemulated", "takes too long under emulation".to_owned()));
        }

        let binary = build(sh, suite)?;
        let listing = cmd!(sh, "{binary} --ignored --list {filter...}").read()?;
        let (mut tests, mut skipped) = (Vec::new(), Vec::new());
        for test in listing.lines().filter_map(|line| line.strip_suffix(": test")) {
            match impossible.iter().find(|(module, _)| test.split("::").any(|part| part == *module)) {
                Some((_, why)) => skipped.push(format!("{test} ({why})")),
                None => tests.push(test),
            }
        }
        let binary = binary.to_string_lossy();
        let words = [&binary, "--ignored", "--exact"].iter().chain(&tests).map(|&word| word.into()).collect();
        Ok(Self { sh, suite, place, words, tests: tests.len(), skipped })
    }

    fn execute(&self) -> Result<()> {
        let sh = self.sh;
        // Tests start where cargo would start them.
        let folder = sh.current_dir().join("ibwatch");
        match self.place {
            Place::Host => {
                let _in_package = sh.push_dir(folder);
                self.on_host()
            }
            Place::Guest(series) => {
                let words = &[&self.words[..], &["--test-threads=1".into(), "--color=never".into()]].concat();
                let job = Job { words, folder: &folder, timeout: TIMEOUT, interactive: false };
                let output = Guest::install(sh, series)?.run(&job)?;
                let result = format!("test result: ok. {} passed;", self.tests);
                ensure!(output.contains(&result), "the guest never printed `{result}`");
                Ok(())
            }
        }
    }

    fn on_host(&self) -> Result<()> {
        let sh = self.sh;
        let mut path: Vec<_> = env::split_paths(&sh.var("PATH")?).collect();
        let mut sudo = None;
        if self.suite == Suite::Tools {
            setup::packages(
                sh,
                &[
                    "bzip2",
                    "chromium",
                    "lz4",
                    "systemd",
                    "tmux",
                    "tshark",
                    "wireshark-common",
                    "xz-utils",
                    "zstd",
                ],
            )?;
            // Installing the package that has promtool would start a server.
            path.push(setup::unpacked(sh, "prometheus")?.join("usr/bin"));
        } else {
            setup::packages(sh, &["ethtool", "iproute2", "libnuma1", "libunbound8", "libxdp1"])?;
            // Installing Open vSwitch would start it, and load its module.
            let switch = setup::cached("openvswitch", |root| {
                setup::unpack(sh, &["openvswitch-common", "openvswitch-switch"], root)
            })?;
            path.splice(
                ..0,
                ["usr/bin", "usr/sbin", "usr/lib/openvswitch-switch"].map(|folder| switch.join(folder)),
            );
            path.push("/usr/sbin".into());
            sudo = setup::sudo(sh)?;
        }
        let (path, seconds, words) = (env::join_paths(path)?, TIMEOUT.as_secs().to_string(), &self.words);
        let tests = sh.cmd(sudo.unwrap_or("env")).args(["timeout", "--foreground", &seconds, "env"]);
        let status = std::process::Command::from(tests.arg(format!("PATH={}", path.display())).args(words))
            .status()
            .context("cannot start the tests")?;
        ensure!(status.code() != Some(124), "the tests timed out after {seconds} s");
        ensure!(status.success(), "the tests ended with {status}");
        Ok(())
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tools => "tools",
            Self::Live => "live",
            Self::Vm => "vm",
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("this machine"),
            Self::Guest(series) => write!(f, "Linux {series}"),
        }
    }
}
