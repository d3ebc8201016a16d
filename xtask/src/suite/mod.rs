//! The test binaries that plain `cargo test` leaves out, and the places where each can run.

mod needs;
mod placement;
mod run;

use std::{fmt, path::Path, sync::Mutex, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

pub use self::needs::install;
use self::run::Run;
use crate::{
    cargo::{self, Executable},
    phases, say,
    vm::Series,
};

const PUBLIC_CAPTURES: &str = "../shared/captures/public";
/// A guest runs one test at a time, so a longer suite is shared out.
const TESTS_PER_GUEST: usize = 12;
const TIMED_PER_GUEST: usize = 2;
/// Tests wait for timers about half of the time.
const RUNS_PER_CORE: usize = 2;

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
    cmd!(sh, "cargo test --workspace")
}

/// Builds the suites of `plan`, and ibwatch with them.
pub fn build(sh: &Shell, plan: &[(Suite, Place)]) -> Result<Vec<Executable>> {
    let targets = plan.iter().map(|(suite, _)| format!("--test={suite}"));
    cargo::executables(cargo_test(sh).args(["--quiet", "--no-run"]).args(targets))
}

/// Runs every suite in its place, side by side and in the order of `plan`, and carries on past failures.
pub fn run_all(
    sh: &Shell,
    built: &[Executable],
    plan: &[(Suite, Place)],
    filter: Option<&str>,
) -> Result<()> {
    let (mut runs, mut skipped) = (Vec::new(), Vec::new());
    for &(suite, place) in plan {
        let binary = built.iter().find(|binary| binary.name == suite.to_string());
        let binary = &binary.context("cargo built no test binary")?.path;
        if suite == Suite::Vm {
            compile_guest_programs(sh, binary)?;
        }
        let mut tests = select(sh, binary, suite, place, filter)?;
        tests.retain(|test| {
            let why = obstacle(sh, test, place);
            skipped.extend(
                why.iter().map(|why| format!("{suite} on {place}: skipped {test}, which needs {why}")),
            );
            why.is_none()
        });
        let room = if matches!(place, Place::Host) { usize::MAX } else { TESTS_PER_GUEST };
        let (timed, others): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| test.starts_with(placement::TIMED));
        let parts = others.len().div_ceil(room);
        let shares = (0..parts).map(|part| others.iter().skip(part).step_by(parts).cloned().collect());
        let shares: Vec<_> = timed.chunks(TIMED_PER_GUEST).map(<[_]>::to_vec).chain(shares).collect();
        let is_shared = shares.len() > 1;
        runs.extend((1..).zip(shares).map(|(part, tests)| Run {
            suite,
            place,
            part: is_shared.then_some(part),
            binary: binary.clone(),
            tests,
        }));
    }
    ensure!(!runs.is_empty(), "no test is left to run; check the filter");
    let failures = side_by_side(sh, &runs)?;
    skipped.iter().for_each(say);
    ensure!(failures.is_empty(), "tests failed, and their output is above:\n{}", failures.join("\n"));
    Ok(())
}

/// The tests that `filter` names, or else those that belong in `place`.
fn select(
    sh: &Shell,
    binary: &Path,
    suite: Suite,
    place: Place,
    filter: Option<&str>,
) -> Result<Vec<String>> {
    let listing = cmd!(sh, "{binary} --ignored --list {filter...}").read()?;
    let mut tests: Vec<_> =
        listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    if filter.is_none() {
        let starts = placement::name_starts(suite, place);
        for start in starts {
            ensure!(
                tests.iter().any(|test| test.starts_with(start)),
                "{suite} has no test `{start}…` to run on {place}; mark it #[ignore], or correct xtask's placement.rs"
            );
        }
        tests.retain(|test| starts.iter().any(|start| test.starts_with(start)));
    }
    Ok(tests)
}

/// What a test needs and lacks there, by the names of its modules.
fn obstacle(sh: &Shell, test: &str, place: Place) -> Option<&'static str> {
    test.split("::").find_map(|module| match (module, place) {
        ("public", _) if !sh.path_exists(PUBLIC_CAPTURES) => Some(PUBLIC_CAPTURES),
        ("iwarp", Place::Guest(series)) if !series.has_soft_iwarp() => Some("Soft-iWARP"),
        _ => None,
    })
}

/// Puts them beside the test binary. An emulated compiler would take seconds in each guest.
fn compile_guest_programs(sh: &Shell, binary: &Path) -> Result<()> {
    let (rank, shim) = (binary.with_file_name("rank"), binary.with_file_name("host_shim.so"));
    cmd!(sh, "cc -O -pthread -o {rank} ibwatch/tests/vm/rank.c -libverbs").quiet().run()?;
    Ok(cmd!(sh, "cc -shared -fPIC -o {shim} ibwatch/tests/vm/host_shim.c").quiet().run()?)
}

/// Returns what has failed.
fn side_by_side(sh: &Shell, runs: &[Run]) -> Result<Vec<String>> {
    let (queue, failures) = (&Mutex::new(runs.iter()), Mutex::new(Vec::new()));
    let (next, at_once) =
        (|| queue.lock().unwrap().next(), RUNS_PER_CORE * thread::available_parallelism()?.get());
    let work = |sh: Shell| {
        while let Some(run) = next() {
            if let Err(error) =
                phases::timed(&format!("{run} ({} tests)", run.tests.len()), || run.execute(&sh))
            {
                failures.lock().unwrap().push(format!("{run}: {error:#}"));
            }
        }
    };
    thread::scope(|scope| {
        for sh in vec![sh.clone(); at_once] {
            scope.spawn(|| work(sh));
        }
    });
    Ok(failures.into_inner()?)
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
