//! Scores the verdicts on simulated jobs against the simulator's truth. `--nocapture` shows the table of
//! `docs/verdicts.md`, and `IBWATCH_SEEDS=200..400` takes other jobs.

use std::{collections::BTreeMap, ops::Range, thread, time::UNIX_EPOCH};

use ibwatch_common::sim::{FaultKind, SECOND, SeededJob};
use serde_json::Value;

use super::{culprits, is_verdict, name, verdicts};
use crate::support::{fabric::capture_with_quiet, read, tape::Tape};

const SEEDS: Range<u64> = 0..200;
const THREADS: usize = 2;
/// How long the watch goes on after a job's last frame.
const QUIET: u64 = 45 * SECOND;

struct Score {
    fault: Option<FaultKind>,
    /// There is one verdict in the end. It has the kind of the fault, and names the culprit.
    is_right: bool,
    /// At some time, a verdict named another host; or there was one on a healthy job.
    is_wrong: bool,
    /// From the fault until the culprit was first named.
    delay: Option<u64>,
    /// The same from the first request that the fault made go unanswered.
    delay_from_request: Option<u64>,
    description: String,
}

fn kinds(fault: FaultKind, has_timed_out: bool) -> &'static [&'static str] {
    match fault {
        // With nothing in flight to it, the wire shows a dead host as it does a stopped one.
        FaultKind::Dead if !has_timed_out => &["host_stalled"],
        // A single peer may have had a request in flight.
        FaultKind::Dead => &["host_down", "went_silent"],
        FaultKind::Stopped => &["host_stalled"],
        FaultKind::Straggler => &["straggler"],
        FaultKind::SlowPath => &["slow_path"],
        FaultKind::Lossy => &["link_errors"],
        FaultKind::Flapping => &["link_flapping"],
        FaultKind::Incast => &["incast"],
        FaultKind::Partitioned => &["partitioned"],
    }
}

fn nanoseconds(time: &Value) -> u64 {
    let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
    time.duration_since(UNIX_EPOCH).unwrap().as_nanos().try_into().unwrap()
}

fn score(seed: u64) -> Score {
    let SeededJob { scenario, description } = SeededJob::new(seed);
    let (file, truth) = capture_with_quiet(&scenario, QUIET);
    let output = read(file.path(), &["--events", "finding", "--interval", "1h"]);
    let (summary, mut raised) = (output.summary(), output.events("finding"));
    raised.retain(|finding| is_verdict(finding) && finding["active"] == true);
    let (standing, culprit) =
        (verdicts(&summary), truth.cause.map(|cause| scenario.addresses[cause.host].to_string()));
    let is_culprit = |host: &str| Some(host) == culprit.as_deref();
    let first = raised.iter().find(|finding| culprits(finding).into_iter().any(is_culprit));
    let names: Vec<_> = standing.iter().take(6).map(|verdict| name(verdict)).collect();
    let blamed = raised.iter().find(|finding| !culprits(finding).into_iter().all(is_culprit));
    let raised_at = first.map(|finding| nanoseconds(&finding["time"]));
    Score {
        fault: truth.cause.map(|cause| cause.kind),
        is_right: match (truth.cause, &culprit, &names[..]) {
            (Some(cause), Some(culprit), [name]) => kinds(cause.kind, !truth.gave_up.is_empty())
                .iter()
                .any(|kind| *name == format!("{kind} {culprit}")),
            (cause, ..) => cause.is_none() && raised.is_empty(),
        },
        is_wrong: blamed.is_some() || truth.cause.is_none() && !raised.is_empty(),
        delay: raised_at
            .zip(truth.cause)
            .map(|(named, cause)| named.saturating_sub(Tape::new().now + cause.since)),
        delay_from_request: raised_at
            .zip(first)
            .map(|(named, first)| named.saturating_sub(nanoseconds(&first["first_seen"]))),
        description: format!(
            "seed {seed}: {description}: {names:?} for {culprit:?}, blaming {:?}",
            blamed.map(name)
        ),
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("IBWATCH_SEEDS") else { return SEEDS };
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[expect(clippy::print_stdout, reason = "the figures are for the docs")]
fn print(scores: &[Score]) {
    let mut by_fault: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for score in scores {
        by_fault.entry(score.fault).or_default().push(score);
        if !score.is_right || score.is_wrong {
            println!("{}", score.description);
        }
    }
    println!("| Fault | Jobs | Right | Wrong | Median time | Longest |");
    for (fault, scores) in by_fault {
        let mut delays: Vec<_> = scores.iter().filter_map(|score| score.delay).collect();
        delays.sort_unstable();
        let [median, longest] = [delays.get(delays.len() / 2), delays.last()]
            .map(|delay| delay.map_or("-".into(), |&delay| format!("{:.1} s", delay as f64 / 1e9)));
        let right = scores.iter().filter(|score| score.is_right).count();
        let wrong = scores.iter().filter(|score| score.is_wrong).count();
        println!("| {fault:?} | {} | {right} | {wrong} | {median} | {longest} |", scores.len());
    }
}

#[test]
fn seeded_jobs_get_the_right_verdict_in_time() {
    let scores: Vec<_> = thread::scope(|scope| {
        let share = |thread| {
            scope.spawn(move || seeds().skip(thread).step_by(THREADS).map(score).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..THREADS).map(share).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    print(&scores);
    let (faulty, healthy): (Vec<_>, Vec<_>) = scores.iter().partition(|score| score.fault.is_some());
    assert!(healthy.iter().all(|score| score.is_right), "a healthy job has a verdict");
    assert!(
        100 * faulty.iter().filter(|score| score.is_right).count() >= 95 * faulty.len(),
        "too few are right"
    );
    assert!(
        100 * faulty.iter().filter(|score| score.is_wrong).count() < faulty.len().max(1),
        "too many are wrong"
    );
    for score in faulty {
        let is_in_time = match score.fault {
            Some(FaultKind::Dead) => score.delay_from_request.is_none_or(|delay| delay <= 15 * SECOND),
            Some(FaultKind::Stopped) => score.delay.is_none_or(|delay| delay <= 30 * SECOND),
            _ => true,
        };
        assert!(is_in_time, "{:?} ns for {}", score.delay, score.description);
    }
}
