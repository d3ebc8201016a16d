//! Steers `mlx5_traffic.c`. The benchmarks use it too.

use std::{
    fs,
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use ibwatch_common::host::{Queues, Ring, driver};

pub struct Fixture {
    pub process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    /// Each sender is followed by its receiver.
    pub qps: Vec<Queues>,
}

impl Fixture {
    pub fn start(connections: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("fixture.c"), include_str!("mlx5_traffic.c")).unwrap();
        assert!(
            Command::new("cc")
                .args(["-O", "-o", "fixture", "fixture.c"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let mut command = Command::new(folder.path().join("fixture"));
        let mut process = command
            .arg(connections.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = BufReader::new(process.stdout.take().unwrap()).lines();
        let queues = |line: String| {
            let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
            let [send, cq] = [1, 4].map(|at| Ring {
                address: numbers[at],
                link: numbers[at + 1],
                mask: numbers[at + 2] as u32 - 1,
                entry_size: 64,
            });
            Queues {
                driver: driver::MLX5,
                qp: numbers[0] as u32,
                send,
                completions: [cq; 2],
                ..Queues::default()
            }
        };
        let qps = answers.by_ref().take(2 * connections).map(Result::unwrap).map(queues).collect();
        Self { process, answers, qps }
    }

    /// Returns once it has obeyed each of these, with its last answer.
    pub fn tell(&mut self, commands: &str) -> u64 {
        let obey = |command| {
            writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
            self.answers.next().unwrap().unwrap().parse().unwrap()
        };
        commands.split(", ").map(obey).fold(0, |_, answer| answer)
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
