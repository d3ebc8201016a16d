//! Sampling the queues of eight ranks with 128 QPs each, which `mlx5_traffic.c` lays out and moves.

#[path = "../../src/source/host/sampler/fixture.rs"]
mod fixture;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fixture::Fixture;
use rustix::time::{ClockId, clock_gettime};

use crate::{median, process::memory};

const RANKS: usize = 8;
const CONNECTIONS: usize = 64;
const TIME: Duration = Duration::from_secs(10);
/// Short, since a shared machine's speed drifts by more in a second than is to be measured.
const TURNS: usize = 400;
const TURN: &str = "spin 25";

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

    // The yardstick is a like rank that is never sampled, in the turns between.
    let mut other = Fixture::start(CONNECTIONS);
    other.tell("move 1000, clear 4");
    let mut ratio = || {
        let rounds = (0..TURNS).map(|_| [other.tell(TURN), ranks[0].tell(TURN)]);
        median(rounds.map(|[others, own]| others as f64 / own as f64))
    };
    let (before, watched) = (
        ratio(),
        thread::scope(|scope| {
            scope.spawn(|| sample(2 * TIME));
            ratio()
        }),
    );
    let [slowdown, noise] = [watched, ratio()].map(|ratio| 100.0 * (ratio / before - 1.0));
    println!(
        "A rank that does nothing but move its rings takes {slowdown:.2} % longer while it is sampled, and {noise:.2} % longer afterwards"
    );
}

/// In seconds.
fn processor_time(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
