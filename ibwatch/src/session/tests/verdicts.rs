//! Scores the verdicts on simulated jobs against the simulator's truth. `--nocapture` shows the table of
//! `docs/verdicts.md`, and `IBWATCH_SEEDS=200..400` takes other jobs.

use std::{collections::BTreeMap, net::IpAddr, ops::Range, thread};

use ibwatch_common::{
    sim::{FaultKind, SECOND, SeededJob},
    wire::Address,
};

use super::{START, batch, run, seeds};
use crate::model::{
    Event, EventKind,
    finding::{Finding, Kind},
};

const SEEDS: Range<u64> = 0..200;
const THREADS: usize = 2;
/// How long the watch goes on after a job's last frame.
const QUIET: u64 = 45 * SECOND;
/// How often a frame that is not RDMA shows that time passes meanwhile.
const OTHER_TRAFFIC: u64 = 9 * SECOND;
const BATCH: usize = 4096;

struct Score {
    seed: u64,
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

fn kinds(fault: FaultKind, has_timed_out: bool) -> &'static [Kind] {
    match fault {
        // With nothing in flight to it, the wire shows a dead host as it does a stopped one.
        FaultKind::Dead if !has_timed_out => &[Kind::HostStalled],
        // A single peer may have had a request in flight.
        FaultKind::Dead => &[Kind::HostDown, Kind::WentSilent],
        FaultKind::Stopped => &[Kind::HostStalled],
        FaultKind::Straggler => &[Kind::Straggler],
        FaultKind::SlowPath => &[Kind::SlowPath],
        FaultKind::Lossy => &[Kind::LinkErrors],
        FaultKind::Flapping => &[Kind::LinkFlapping],
        FaultKind::Incast => &[Kind::Incast],
        FaultKind::Partitioned => &[Kind::Partitioned],
    }
}

fn name(finding: &Finding) -> String {
    format!("{} {:?}", finding.kind(), finding.culprits.iter().map(Address::to_string).collect::<Vec<_>>())
}

fn score(seed: u64) -> Score {
    let SeededJob { scenario, description } = SeededJob::new(seed);
    let (mut simulator, mut script, mut end) = (scenario.run(), Vec::new(), 0);
    while let frames @ [.., last] = &simulator.by_ref().take(BATCH).collect::<Vec<_>>()[..] {
        script.extend(batch(frames.iter().map(|frame| (frame.time, &frame.bytes[..]))));
        end = last.time;
    }
    script.extend(batch((1..=QUIET / OTHER_TRAFFIC).map(|turn| (end + turn * OTHER_TRAFFIC, &[0; 60][..]))));
    let (truth, (shown, summary)) = (simulator.finish(), run(script, None, None));

    let verdict = |Event { at, kind }| match kind {
        EventKind::Finding(finding) if finding.is_verdict() && finding.active => {
            Some((at.timestamp(), finding))
        }
        _ => None,
    };
    let raised: Vec<_> = shown.events.into_iter().filter_map(verdict).collect();
    let standing: Vec<_> = summary.findings.iter().filter(|finding| finding.is_verdict()).collect();
    let culprit = truth.cause.map(|cause| Address::from(IpAddr::from(scenario.addresses[cause.host])));
    let is_culprit = |host: &Address| Some(*host) == culprit;
    let first = raised.iter().find(|(_, finding)| finding.culprits.iter().any(is_culprit));
    let blamed = raised.iter().find(|(_, finding)| !finding.culprits.iter().all(is_culprit));
    Score {
        seed,
        fault: truth.cause.map(|cause| cause.kind),
        is_right: match (truth.cause, &standing[..]) {
            (Some(cause), [only]) => {
                kinds(cause.kind, !truth.gave_up.is_empty()).contains(&only.kind())
                    && only.culprits == culprit.as_slice()
            }
            (cause, _) => cause.is_none() && raised.is_empty(),
        },
        is_wrong: blamed.is_some() || truth.cause.is_none() && !raised.is_empty(),
        delay: first.zip(truth.cause).map(|((named, _), cause)| named.0.saturating_sub(START + cause.since)),
        delay_from_request: first.and_then(|(named, finding)| Some(named.age_of(finding.first_seen?))),
        description: format!(
            "seed {seed}: {description}: {:?} for {:?}, blaming {:?}",
            standing.iter().take(6).map(|verdict| name(verdict)).collect::<Vec<_>>(),
            culprit.map(|culprit| culprit.to_string()),
            blamed.map(|(_, finding)| name(finding))
        ),
    }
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
    let mut scores: Vec<_> = thread::scope(|scope| {
        let share = |thread| {
            scope.spawn(move || seeds(SEEDS).skip(thread).step_by(THREADS).map(score).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..THREADS).map(share).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    scores.sort_by_key(|score| score.seed);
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
    let is_overdue = |score: &&Score| match score.fault {
        Some(FaultKind::Dead) => score.delay_from_request.is_none_or(|delay| delay > 15 * SECOND),
        Some(FaultKind::Stopped) => score.delay.is_none_or(|delay| delay > 30 * SECOND),
        _ => false,
    };
    let overdue =
        faulty.into_iter().filter(is_overdue).map(|score| score.seed).filter(|seed| SEEDS.contains(seed));
    assert_eq!(overdue.collect::<Vec<_>>(), [0; 0], "these are named late, or never");
}
