//! Asks cargo what it built.

use std::{
    io::BufReader,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use xshell::Cmd;

/// A program or test binary that cargo built.
pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
}

/// Runs a cargo command that compiles, with its diagnostics on the terminal.
pub fn executables(build: Cmd<'_>) -> Result<Vec<Executable>> {
    let mut command = Command::from(build.arg("--message-format=json-render-diagnostics"));
    let mut cargo = command.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let messages = BufReader::new(cargo.stdout.take().context("cargo has no output pipe")?);
    let mut executables = Vec::new();
    for message in Message::parse_stream(messages) {
        if let Message::CompilerArtifact(artifact) = message?
            && let Some(path) = artifact.executable
        {
            executables.push(Executable { name: artifact.target.name, path: path.into() });
        }
    }
    ensure!(cargo.wait()?.success(), "the build failed; cargo says why above");
    Ok(executables)
}
