//! Sampling the queues of eight ranks with 128 QPs each, which `mlx5_traffic.c` lays out and moves.

#[path = "../../src/source/host/sampler/fixture.rs"]
mod fixture;

use std::{
    io::{Read, Write},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fixture::Fixture;
use ibwatch_common::host::Queues;
use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_setaffinity},
    time::{ClockId, clock_gettime},
};

use crate::{median, process::memory, support::instance::Process};

const RANKS: usize = 8;
const CONNECTIONS: usize = 64;
const TIME: Duration = Duration::from_secs(10);
/// Short, since a shared machine's speed drifts by more in a second than is to be measured.
const TURNS: usize = 200;
const TURN: &str = "spin 100";
/// The part that only samples, for as long as the turns take. Standard input has each PID, and its QPs.
pub const SAMPLER: &str = "sampler";

pub fn sampler() {
    let (mut input, mut pid) = (std::io::stdin(), 0_u32);
    let owner = |_| {
        let mut qps = vec![Queues::default(); 2 * CONNECTIONS];
        input.read_exact(bytemuck::bytes_of_mut(&mut pid)).unwrap();
        input.read_exact(bytemuck::cast_slice_mut(&mut qps)).unwrap();
        (pid, qps)
    };
    ibwatch::benchmarks::sample_queues(&(0..RANKS).map(owner).collect::<Vec<_>>(), 12 * TIME).unwrap();
}

pub fn sampling() {
    let mut ranks: Vec<_> = (0..RANKS).map(|_| Fixture::start(CONNECTIONS)).collect();
    let owners: Vec<_> = ranks.iter().map(|rank| (rank.process.id(), rank.qps.clone())).collect();
    let sample = |time| ibwatch::benchmarks::sample_queues(&owners, time).unwrap();
    for (state, commands) in
        [("that stand still", None), ("that all move between any two samples", Some("move 3"))]
    {
        let (is_over, own_memory) = (AtomicBool::new(false), || memory(std::process::id()).0);
        for rank in &mut ranks {
            rank.tell("move 1000, clear 4");
        }
        let (before, memory_before, mut most_memory) =
            (processor_time(ClockId::ProcessCPUTime), own_memory(), 0.0);
        let (period, steering) = thread::scope(|scope| {
            let steer = scope.spawn(|| {
                for turn in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    commands.inspect(|commands| ranks.iter_mut().for_each(|rank| _ = rank.tell(commands)));
                    most_memory = if turn % 100 == 0 { own_memory().max(most_memory) } else { most_memory };
                    thread::sleep(Duration::from_millis(5));
                }
                processor_time(ClockId::ThreadCPUTime)
            });
            let period = sample(TIME);
            is_over.store(true, Ordering::Relaxed);
            (period, steer.join().unwrap())
        });
        let share =
            100.0 * (processor_time(ClockId::ProcessCPUTime) - before - steering) / TIME.as_secs_f64();
        let (qps, grown) = (2 * RANKS * CONNECTIONS, most_memory - memory_before);
        println!(
            "Sampling {qps} QPs {state}: {share:.2} % of a core and {grown:.1} MiB more, with a sample every {period:.0?}"
        );
    }

    // The yardstick is the same rank in the turns between, while the sampler is stopped.
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut sampler = Process(command.arg(SAMPLER).stdin(Stdio::piped()).spawn().unwrap());
    // Two cores need not be equally fast. The sampler's threads start once it has its input.
    for (core, process) in [&ranks[0].process, &sampler.0].into_iter().enumerate() {
        let mut cores = CpuSet::new();
        cores.set(core);
        sched_setaffinity(Some(Pid::from_child(process)), &cores).unwrap();
    }
    for (pid, qps) in &owners {
        let bytes = [bytemuck::bytes_of(pid), bytemuck::cast_slice(qps)].concat();
        sampler.0.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
    }
    ranks[0].tell("spin 3000");
    let mut rounds = |signal| {
        kill_process(Pid::from_child(&sampler.0), signal).unwrap();
        ranks[0].tell(TURN) as f64
    };
    let turns: Vec<_> =
        (0..TURNS).map(|_| [Signal::STOP, Signal::STOP, Signal::CONT].map(&mut rounds)).collect();
    let [noise, slowdown] =
        [0, 2].map(|other| median(turns.iter().map(|turn| 100.0 * (turn[1] / turn[other] - 1.0))));
    println!(
        "A rank that does nothing but move its rings takes {slowdown:.2} % longer while it is sampled. Two turns without differ by {noise:.2} %"
    );
}

/// In seconds.
fn processor_time(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
