//! Times the phases of a task, and runs them side by side.

use std::{
    io::{self, BufRead, BufReader},
    process::{Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use xshell::Shell;

use crate::say;

static REPORT: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Runs `phase`, and notes for the report how long it took.
pub fn timed<T>(name: &str, phase: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = phase();
    let outcome = if result.is_ok() { "" } else { ": FAILED" };
    REPORT.lock().unwrap().push(format!("{:>5} s  {name}{outcome}", start.elapsed().as_secs()));
    result
}

/// Prints the phases in the order in which they ended. Some have overlapped.
pub fn report() {
    REPORT.lock().unwrap().iter().for_each(say);
}

/// Runs both to their ends, each with a shell of its own.
pub fn beside<T>(
    sh: &Shell,
    background: impl FnOnce(&Shell) -> Result<()> + Send,
    foreground: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let sh = sh.clone();
    thread::scope(|scope| {
        let background = scope.spawn(move || background(&sh));
        let result = foreground();
        background.join().expect("a phase has panicked").and(result)
    })
}

/// Runs `command`, with `label` before each line that it prints. Returns those lines too.
pub fn labelled(label: &str, mut command: Command) -> Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().with_context(|| format!("cannot start {label}"))?;
    // The command holds the pipe open for writing.
    drop(command);
    let mut output = String::new();
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if !line.is_empty() {
            say(format_args!("[{label}] {line}"));
        }
        output.extend([&line, "\n"]);
    }
    Ok((child.wait()?, output))
}
