//! Brings the clocks of several runs into line, where a request that two of them have seen shows that they differ.

use std::collections::{BTreeMap, VecDeque};

use super::segment::Segment;
use crate::model::{Duration, tick::Requests, time::SECOND};

/// A request that is the last for this long before a log ends is taken to be the last of all.
const SETTLED: u64 = 2 * SECOND;
/// Clocks that are kept in time differ by less. Jobs that are run again use the same PSNs, but not this soon.
const PLAUSIBLE: u64 = 10 * SECOND;
/// How many runs are compared on each path.
const RUN_LIMIT: usize = 4;

/// What to add to each run's times. Where two have no request in common, their clocks are trusted.
pub fn offsets(runs: &[Segment]) -> Vec<i64> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for (index, run) in runs.iter().enumerate() {
        run.requests.0.iter().for_each(|(path, last)| by_path.entry(path).or_default().push((index, last)));
    }
    let mut differences = vec![BTreeMap::<usize, Vec<i64>>::new(); runs.len()];
    for seen in by_path.values().map(|seen| &seen[..seen.len().min(RUN_LIMIT)]) {
        for (&(one, own), &(other, others)) in
            seen.iter().flat_map(|one| seen.iter().map(move |other| (one, other)))
        {
            if let Some(difference) = difference([(&runs[one], own), (&runs[other], others)]) {
                differences[one].entry(other).or_default().push(difference);
            }
        }
    }
    let mut offsets = vec![None; runs.len()];
    for root in 0..runs.len() {
        let mut linked = Vec::new();
        let mut open = VecDeque::from_iter(offsets[root].is_none().then_some((root, 0_i64)));
        offsets[root].get_or_insert(0);
        while let Some((run, offset)) = open.pop_front() {
            linked.push((offset, run));
            for (&other, seen) in differences[run]
                .iter_mut()
                .filter(|(other, _)| offsets[**other].is_none())
                .collect::<Vec<_>>()
            {
                // The way there and the way back cancel.
                seen.sort_unstable();
                let offset = offset.wrapping_add(seen[(seen.len() - 1) / 2].midpoint(seen[seen.len() / 2]));
                offsets[other] = Some(offset);
                open.push_back((other, offset));
            }
        }
        // Most clocks are right, so the median one stays as it is.
        linked.sort_unstable();
        for &(offset, run) in &linked {
            offsets[run] = Some(offset.wrapping_sub(linked[linked.len() / 2].0));
        }
    }
    offsets.into_iter().flatten().collect()
}

/// By how much the first clock is ahead, if the two last requests are the same one.
fn difference(seen: [(&Segment, &(Duration, Requests)); 2]) -> Option<i64> {
    let mut lasts = seen
        .map(|(run, &(steady, requests))| (run.began.after(steady.nanos()), run.time_of(run.last), requests));
    let difference = lasts[0].0.0.wrapping_sub(lasts[1].0.0) as i64;
    let is_settled =
        lasts.iter().all(|&(time, end, requests)| end.age_of(time) >= SETTLED && !requests.unacknowledged);
    lasts.sort_by_key(|&(time, end, _)| (time, end));
    let [(_, first_end, first), (second_time, _, second)] = lasts;
    // Had they been two requests, the log with the first would have had the second too.
    let (is_contradiction, is_plausible) = (second_time <= first_end, difference.unsigned_abs() <= PLAUSIBLE);
    let is_same = match first.psn.zip(second.psn) {
        Some((first, second)) => first == second && (is_plausible || is_contradiction),
        None => is_plausible && is_contradiction,
    };
    (is_same && is_settled && seen[0].0.run != seen[1].0.run).then_some(difference)
}
