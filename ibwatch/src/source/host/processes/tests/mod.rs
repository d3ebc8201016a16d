//! Tests on real processes.

mod launchers;
mod queues;

use std::{fs, process::Command};

use tempfile::TempDir;

/// A folder with the program, which is named `fixture`.
fn compiled(source: &str, flags: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("fixture.c"), source).unwrap();
    let status =
        Command::new("cc").args(flags).args(["-o", "fixture", "fixture.c"]).current_dir(&folder).status();
    assert!(status.unwrap().success());
    folder
}
