//! Builds the probe, boots the test kernels and runs every check.

mod cargo;
mod probe;
mod setup;

use std::{fmt::Display, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

/// Development tasks for ibwatch. Each installs what it needs, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the probe into ibwatch/probe/
    Ebpf {
        /// Write nothing, and fail if the committed objects are stale
        #[arg(long)]
        check: bool,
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
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is outside its workspace")?);
    match task {
        Task::Ebpf { check: false } => probe::Toolchain::install(&sh)?.write_objects(),
        Task::Ebpf { check: true } => probe::Toolchain::install(&sh)?.check_objects(),
    }
}

#[expect(clippy::print_stderr, reason = "the one place where xtask speaks")]
fn say(message: impl Display) {
    eprintln!("xtask: {message}");
}
