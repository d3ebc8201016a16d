//! Runs the ibwatch binary beside a test and reads what it reports.
//!
//! Every wait has a deadline, and a failure quotes what ibwatch wrote to standard error.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;

/// Long enough for the verifier on an emulated CPU that is shared with a build.
pub const PATIENCE: Duration = Duration::from_mins(3);

/// A running ibwatch. Dropping it ends the process.
pub struct Watcher {
    child: Child,
    lines: Receiver<Line>,
    output: Output,
    /// How many lines of standard output `wait_for` has gone past.
    examined: usize,
}

/// What ibwatch has printed, line by line.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub stdout: Vec<String>,
    pub stderr: Vec<String>,
}

enum Line {
    Stdout(String),
    Stderr(String),
}

impl Watcher {
    /// Starts `ibwatch --output json ARGS`, and returns once the probe is attached.
    pub fn start(args: &[&str]) -> Self {
        Self::start_behind(&[], args)
    }

    /// As `start`, behind a command that ends in an `exec`, such as `ip netns exec NAME`.
    pub fn start_behind(prefix: &[&str], args: &[&str]) -> Self {
        let mut watcher = Self::spawn(prefix, &[&["--output", "json"], args].concat());
        watcher.wait_until_watching();
        watcher
    }

    /// Starts `PREFIX ibwatch ARGS`, adding no flag and waiting for nothing.
    pub fn spawn(prefix: &[&str], args: &[&str]) -> Self {
        let words = [prefix, &[env!("CARGO_BIN_EXE_ibwatch")], args].concat();
        let mut child = Command::new(words[0])
            .args(&words[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {words:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        forward(child.stdout.take().unwrap(), Line::Stdout, sender.clone());
        forward(child.stderr.take().unwrap(), Line::Stderr, sender);
        Self { child, lines, output: Output::default(), examined: 0 }
    }

    /// The line that says the probe is attached.
    pub fn wait_until_watching(&mut self) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(line) = self.output.stderr.iter().find(|line| line.starts_with("watching")) {
                return line.clone();
            }
            self.expect_line(deadline, "the `watching` line");
        }
    }

    /// Waits until a line of standard error contains `remark`.
    pub fn wait_for_remark(&mut self, remark: &str) {
        let deadline = Instant::now() + PATIENCE;
        while !self.output.stderr.iter().any(|line| line.contains(remark)) {
            self.expect_line(deadline, &format!("the remark `{remark}`"));
        }
    }

    /// The next object whose `type` is `kind`.
    pub fn wait_for(&mut self, kind: &str) -> Value {
        self.wait_for_match(PATIENCE, |object| object["type"] == kind)
    }

    /// The next object that `wanted` accepts. Those before it stay in the output.
    pub fn wait_for_match(&mut self, timeout: Duration, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + timeout;
        loop {
            while let Some(line) = self.output.stdout.get(self.examined) {
                self.examined += 1;
                let object = parse(line);
                if wanted(&object) {
                    return object;
                }
            }
            self.expect_line(deadline, "the awaited event");
        }
    }

    /// What has been printed so far.
    pub fn output(&mut self) -> &Output {
        self.output.extend(self.lines.try_iter());
        &self.output
    }

    /// For a long run, whose output would fill the memory.
    pub fn forget_output(&mut self) {
        self.output();
        (self.output.stdout, self.examined) = (Vec::new(), 0);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("cannot signal ibwatch");
    }

    /// Interrupts ibwatch, which must then exit with status 0.
    pub fn stop(self) -> Output {
        self.signal(Signal::INT);
        let (status, output) = self.wait();
        assert!(status.success(), "ibwatch ended with {status}:\n{}", output.stderr.join("\n"));
        output
    }

    /// Waits for ibwatch to end, however it does.
    pub fn wait(mut self) -> (ExitStatus, Output) {
        let deadline = Instant::now() + PATIENCE;
        while self.receive(deadline, "its exit") {}
        (self.child.wait().unwrap(), std::mem::take(&mut self.output))
    }

    fn expect_line(&mut self, deadline: Instant, awaited: &str) {
        let received = self.receive(deadline, awaited);
        assert!(received, "ibwatch ended before {awaited}:\n{}", self.output.stderr.join("\n"));
    }

    /// Takes one more line, or returns false once both pipes are closed.
    fn receive(&mut self, deadline: Instant, awaited: &str) -> bool {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(RecvTimeoutError::Timeout);
        match left.and_then(|left| self.lines.recv_timeout(left)) {
            Ok(line) => self.output.extend([line]),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {
                panic!("ibwatch timed out before {awaited}:\n{}", self.output.stderr.join("\n"))
            }
        }
        true
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // Asked first, since a killed ibwatch cannot take its filters off an older kernel's interface.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let deadline = Instant::now() + Duration::from_secs(5);
            while Instant::now() < deadline && self.lines.recv_timeout(deadline - Instant::now()).is_ok() {}
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Output {
    /// The objects whose `type` is `kind`, in order. Every line must be JSON.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.stdout.iter().map(|line| parse(line)).filter(|object| object["type"] == kind).collect()
    }

    /// The last line, which must be the summary.
    pub fn summary(&self) -> Value {
        let last = parse(self.stdout.last().expect("ibwatch printed nothing"));
        assert_eq!(last["type"], "summary", "the last line is {last}");
        last
    }

    fn extend(&mut self, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            match line {
                Line::Stdout(line) => self.stdout.push(line),
                Line::Stderr(line) => self.stderr.push(line),
            }
        }
    }
}

fn forward(pipe: impl Read + Send + 'static, tag: fn(String) -> Line, lines: Sender<Line>) {
    thread::spawn(move || {
        BufReader::new(pipe).lines().try_for_each(|line| lines.send(tag(line.expect("not UTF-8"))))
    });
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON ({error}): {line}"))
}

/// One scrape of `/metrics`.
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// Connects from the network namespace of the calling thread.
    pub fn scrape(address: &str) -> Self {
        let mut server = TcpStream::connect(address).expect("nothing serves the metrics");
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        // HTTP/1.0 has no chunks, and closes the connection after the body.
        server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let response = std::io::read_to_string(server).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("not an HTTP response");
        assert_eq!(head.split(' ').nth(1), Some("200"), "{response}");
        Self { text: body.to_owned() }
    }

    /// The sum of the series of `name` that have all of `labels`, or `None` if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |series: &str, (label, value): (&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
        };
        self.text
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|&label| has(series, label)))
            .map(|(_, value)| value.parse::<f64>().expect("not a number"))
            .reduce(|sum, value| sum + value)
    }
}
