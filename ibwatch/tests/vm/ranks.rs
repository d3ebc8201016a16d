//! Starts and steers the ranks of `rank.c`, which tell the truth about their own QPs.

#![allow(dead_code, reason = "each test uses its own part of this")]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        mpsc::{self, Receiver},
    },
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cluster::Node,
    shell::{compiled, eventually},
    watcher::PATIENCE,
};

static PROGRAM: LazyLock<String> = LazyLock::new(|| compiled("rank"));

/// A ring of ranks. Dropping it kills them.
pub struct Job {
    pub ranks: Vec<Rank>,
    /// How many steps the ring had done when it last held.
    steps: u64,
    _folder: TempDir,
}

pub struct Rank {
    /// What it printed once connected: `rank`, `pid` and `qps`. Those are the one to the next rank and the
    /// one to the previous, each with `qp`, `peer`, `path_mtu`, `sent_packets` and `received_packets`.
    pub connected: Value,
    child: Child,
    lines: Receiver<String>,
}

impl Job {
    /// Starts a rank on each of `nodes`, which may repeat. Returns once all are connected, and hold.
    ///
    /// | Flag | Sets | Default |
    /// |---|---|---|
    /// | `-s` | the size of a message | 4096, with an MTU of 1024 |
    /// | `-t`, `-r` | the ACK timeout and retry count | 22 and 7, with which Soft-RoCE never gives up |
    /// | `-g`, `-c`, `-p` | the GID's index, the traffic class and the first PSN | 1, 0 and 0 |
    /// | `-a` | how often to try for RTR, with NCCL's pauses | 1 |
    /// | `-w` | the milliseconds that it computes before each step | 0 |
    /// | `-m` | a file, and 0 or 1: where it meets the other rank of its machine | nowhere |
    /// | `-l` | the length of a first registration, which must fail | none |
    /// | `-e` | to make the QPs in a thread that then ends | in the one that uses them |
    /// | `-x` | to `_exit` at the first failed completion | to linger |
    pub fn start(nodes: &[&Node], flags: &str) -> Self {
        Self::start_with(nodes, flags, |_, _| ())
    }

    /// As `start`. `adjust` gets each rank's number and command, to add to its environment or flags.
    pub fn start_with(nodes: &[&Node], flags: &str, adjust: impl Fn(usize, &mut Command)) -> Self {
        let mut job = Self::spawn(nodes, flags, adjust);
        for rank in &mut job.ranks {
            rank.connected = rank.wait_for("connected");
        }
        job
    }

    /// Returns what `ibv_modify_qp` has told the first rank.
    pub fn fail_to_connect(nodes: &[&Node], flags: &str) -> u64 {
        Self::spawn(nodes, flags, |_, _| ()).ranks[0].wait_for("unconnected")["errno"].as_u64().unwrap()
    }

    fn spawn(nodes: &[&Node], flags: &str, adjust: impl Fn(usize, &mut Command)) -> Self {
        let folder = tempfile::tempdir_in("/run").unwrap();
        // A rank may run as another user.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let start = |(rank, node): (usize, &&Node)| {
            let mut command = Command::new(&*PROGRAM);
            command.args(flags.split_whitespace());
            adjust(rank, &mut command);
            command.arg(node.device).arg(folder.path()).args([rank, nodes.len()].map(|n| n.to_string()));
            Rank::start(&mut command)
        };
        Self { ranks: nodes.iter().enumerate().map(start).collect(), steps: 0, _folder: folder }
    }

    /// Does so many steps and holds, with the QPs open. Returns each rank's counts since it connected.
    pub fn step(&mut self, steps: u64) -> Vec<Value> {
        self.steps += steps;
        self.tell(&format!("until {}", self.steps));
        self.ranks.iter().map(|rank| rank.wait_for("held")).collect()
    }

    /// Steps until told otherwise, and returns at once.
    pub fn run(&self) {
        self.tell(&format!("until {}", u64::MAX));
    }

    /// Ends a `run`, with all ranks at the same step. Returns as `step` does.
    pub fn hold(&mut self) -> Vec<Value> {
        self.tell("pause");
        let begun = self.ranks.iter().map(|rank| rank.wait_for("paused")["steps"].as_u64().unwrap());
        self.steps = begun.max().unwrap();
        self.step(0)
    }

    /// Each rank destroys its QPs and exits with status 0.
    pub fn close(self) {
        self.end("close");
    }

    /// Each rank exits with status 0, and leaves its QPs to the kernel.
    pub fn exit(self) {
        self.end("exit");
    }

    fn end(mut self, command: &str) {
        self.tell(command);
        for rank in &mut self.ranks {
            let status = rank.wait();
            assert!(status.success(), "{} ended with {status}", rank.connected);
        }
    }

    pub fn tell(&self, command: &str) {
        self.ranks.iter().for_each(|rank| rank.tell(command));
    }
}

impl Rank {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { connected: Value::Null, child, lines }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Gives it one of the commands in `obey`, such as `bad-key`.
    pub fn tell(&self, command: &str) {
        let mut input = self.child.stdin.as_ref().unwrap();
        input.write_all(format!("{command}\n").as_bytes()).expect("the rank has ended");
    }

    /// Its next line of this `event`. `failed` has `status`, `vendor_error`, `qp` and a write's `request`.
    pub fn wait_for(&self, event: &str) -> Value {
        let mut passed = Vec::new();
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|error| panic!("no `{event}` after {passed:?}: {error}"));
            let object: Value = serde_json::from_str(&line).unwrap();
            if object["event"] == event {
                return object;
            }
            passed.push(line);
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end, however it does.
    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().ok_or(format!("{} still runs", self.connected)))
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
