//! `explain` over the logs of a large job.

use std::time::Instant;

use ibwatch_common::sim::{Fault, SECOND};

use crate::{
    files::{peak_memory, seconds},
    median,
    support::logs::{Logs, by_host, ring},
};

pub fn logs() {
    let logs = Logs::of_tapes(&by_host(&ring(1024, 400, Some(Fault::Dead { host: 700, at: 60 * SECOND }))));
    let command = [&[env!("CARGO_BIN_EXE_ibwatch"), "explain"], &logs.paths()[..]].concat();
    let bytes: u64 = logs.files.iter().map(|file| file.metadata().unwrap().len()).sum();
    let parse = || {
        let start = Instant::now();
        for file in &logs.files {
            for line in std::fs::read_to_string(file).unwrap().lines() {
                std::hint::black_box(serde_json::from_str::<serde_json::Value>(line).unwrap());
            }
        }
        start.elapsed().as_secs_f64()
    };
    let runs: Vec<_> = (0..3).map(|_| [seconds(&command), parse()]).collect();
    let [own, yardstick] = [0, 1].map(|tool| median(runs.iter().map(|run| run[tool])));
    println!(
        "explain over 1,024 logs of {} MB: {own:.1} s and {:.0} MiB, for {:?}; parsing their JSON on one core {yardstick:.1} s",
        bytes / 1_000_000,
        peak_memory(&command),
        logs.verdicts(),
    );
}
