//! Runs other programs, each with a deadline.

use std::{
    env, fs,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::watcher::PATIENCE;

/// A running program. Dropping it ends the process.
pub struct Program {
    line: String,
    child: Option<Child>,
}

impl Program {
    /// Starts the command `line`, which is split at spaces.
    pub fn start(line: &str) -> Self {
        let child = Command::new("timeout")
            .args(["--kill-after=5", &PATIENCE.as_secs().to_string()])
            .args(line.split_whitespace())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"));
        Self { line: line.to_owned(), child: Some(child) }
    }

    /// Waits for it to end, however it does.
    pub fn wait(&mut self) -> Output {
        self.child.take().expect("it has already ended").wait_with_output().unwrap()
    }

    /// Waits for it to succeed, and returns what it printed.
    pub fn finish(mut self) -> String {
        let Output { status, stdout, stderr } = self.wait();
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
        assert!(status.success(), "`{}` ended with {status}:\n{stdout}{stderr}", self.line);
        stdout.into_owned()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
            let _ = child.wait();
        }
    }
}

/// Copies a file that xtask has compiled to where any user can read it, and returns that path.
pub fn compiled(name: &str) -> String {
    let path = format!("/run/{name}");
    fs::copy(env::current_exe().unwrap().with_file_name(name), &path).expect("`cargo xtask vm` compiles it");
    path
}

/// Runs all of `commands` with `ip` or `rdma` in one process, since starting one is slow in the guest.
pub fn batch(tool: &str, commands: impl IntoIterator<Item = String>) -> Program {
    fs::write("/run/batch", commands.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    Program::start(&format!("{tool} --batch /run/batch"))
}

/// Runs the command `line`, which must succeed, and returns what it printed.
pub fn run(line: &str) -> String {
    Program::start(line).finish()
}

/// Polls until `attempt` succeeds. Past the deadline, fails with what it last complained of.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(Instant::now() < deadline, "{complaint}"),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Polls the command `line` until it prints `text`.
pub fn wait_until_prints(line: &str, text: &str) {
    eventually(|| match run(line) {
        printed if printed.contains(text) => Ok(()),
        printed => Err(format!("`{line}` never printed `{text}`:\n{printed}")),
    });
}
