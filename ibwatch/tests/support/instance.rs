//! An ibwatch that serves metrics on loopback, and takes its frames from the test through a pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use super::{
    tape::Tape,
    watcher::{Metrics, PATIENCE},
};

pub struct Instance {
    pub process: Process,
    pub address: String,
    /// Frames that are added here reach ibwatch with [`Instance::feed`].
    pub tape: Tape,
    fed: usize,
}

/// Dropping it ends the process.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Instance {
    pub fn start() -> Self {
        Self::start_with(&[], Stdio::null())
    }

    pub fn start_with(args: &[&str], stdout: Stdio) -> Self {
        Self::start_on(Tape::new(), args, stdout)
    }

    /// The frames of `tape` come with the file's header.
    pub fn start_on(mut tape: Tape, args: &[&str], stdout: Stdio) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ibwatch"));
        command.args(["--read", "-", "--listen", "127.0.0.1:0"]).args(args);
        let mut process =
            Process(command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.split('/').nth(2).unwrap_or_else(|| panic!("no address in: {line}")).to_owned();
        process.0.stdin.as_mut().unwrap().write_all(&tape.bytes()).unwrap();
        let fed = std::mem::take(&mut tape.frames).len();
        Self { process, address, tape, fed }
    }

    pub fn write(&mut self) {
        let frames = &self.tape.bytes()[Tape::new().bytes().len()..];
        self.process.0.stdin.as_mut().unwrap().write_all(frames).unwrap();
        self.fed += std::mem::take(&mut self.tape.frames).len();
    }

    /// Returns the first scrape that has counted every frame so far.
    pub fn feed(&mut self) -> Metrics {
        self.write();
        eventually("every frame is counted", || {
            let metrics = Metrics::scrape(&self.address);
            (metrics.sum("ibwatch_frames_total", &[]) == Some(self.fed as f64)).then_some(metrics)
        })
    }

    /// Ends the input after the frames so far, and waits for ibwatch to succeed.
    pub fn finish(mut self) {
        self.write();
        drop(self.process.0.stdin.take());
        assert!(eventually("ibwatch ends", || self.process.0.try_wait().unwrap()).success());
    }
}

pub fn eventually<T>(awaited: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {awaited}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
