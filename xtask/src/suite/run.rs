//! One start of a test binary, on this machine or in a guest of its own.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use xshell::Shell;

use super::{Place, Suite, needs, placement};
use crate::{
    phases, setup,
    vm::{Guest, Job},
};

const TIMEOUT: Duration = Duration::from_mins(30);

pub struct Run {
    pub suite: Suite,
    pub place: Place,
    /// Counts from 1, where the suite is shared out among several guests.
    pub part: Option<usize>,
    pub binary: PathBuf,
    pub tests: Vec<String>,
}

impl Run {
    pub fn execute(&self, sh: &Shell) -> Result<()> {
        // Tests start where cargo would start them.
        let (folder, label) = (sh.current_dir().join("ibwatch"), self.to_string());
        let binary = self.binary.to_string_lossy();
        // The variable unlocks `--report-time`.
        let harness =
            ["env", "RUSTC_BOOTSTRAP=1", &binary, "-Zunstable-options", "--report-time", "--color=never"];
        let selection = ["--ignored", "--exact"].into_iter().chain(self.tests.iter().map(String::as_str));
        let words: Vec<_> = harness.into_iter().chain(selection).map(str::to_owned).collect();
        let output = match self.place {
            Place::Host => {
                let _in_package = sh.push_dir(folder);
                self.on_host(sh, &label, &words)?
            }
            // One CPU is cheaper to emulate than two, and never spins for another that the host has put aside.
            Place::Guest(series) => Guest::install(sh, series)?.run(&Job {
                words: &words,
                folder: &folder,
                timeout: TIMEOUT,
                cpus: 1,
                counts_instructions: self.tests.iter().any(|test| test.starts_with(placement::TIMED)),
                label: Some(&label),
            })?,
        };
        let result = format!("test result: ok. {} passed;", self.tests.len());
        ensure!(output.contains(&result), "the tests never printed `{result}`");
        Ok(())
    }

    fn on_host(&self, sh: &Shell, label: &str, words: &[String]) -> Result<String> {
        let sudo = if self.suite == Suite::Live { setup::sudo(sh)? } else { None };
        let (path, seconds) = (needs::search_path(sh, self.suite)?, TIMEOUT.as_secs().to_string());
        let tests = sh.cmd(sudo.unwrap_or("env")).args(["timeout", "--foreground", &seconds, "env"]);
        let (status, output) = phases::labelled(label, tests.arg(format!("PATH={path}")).args(words).into())?;
        ensure!(status.code() != Some(124), "the tests timed out after {seconds} s");
        ensure!(status.success(), "the tests ended with {status}");
        Ok(output)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.suite, self.place)?;
        self.part.map_or(Ok(()), |part| write!(f, ", part {part}"))
    }
}
