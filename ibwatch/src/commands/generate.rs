//! The man pages and shell completions, made from the definition of the command line, and the
//! JSON Schema of the output.

use std::{fs, io, path::Path};

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::{cli::Cli, model::log};

pub fn run(folder: &Path) -> Result<()> {
    write(folder).map_err(|error| {
        let shown = folder.display().to_string();
        anyhow!("cannot write to {}: {error}; name a folder that you may write to", shown.escape_debug())
    })
}

fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "ibwatch", &mut script);
        fs::write(folder.join(shell.file_name("ibwatch")), script)?;
    }
    fs::write(folder.join("schema.json"), log::schema())
}
