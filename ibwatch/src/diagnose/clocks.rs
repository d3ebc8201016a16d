//! Brings the clocks of several instances into line, by the requests that two of them have seen.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use crate::model::{
    Timestamp,
    fabric::{History, Requests},
    finding::{Evidence, Finding},
    time::SECOND,
};

/// A request that is the last for this long before a log ends is taken to be the last of all.
const SETTLED: u64 = 2 * SECOND;
/// So many instances are compared for each direction.
const WITNESS_LIMIT: usize = 4;

/// A direction's last request, as one history has it.
struct Ending {
    history: usize,
    requests: Requests,
    is_settled: bool,
}

/// What to add to each history's times. Where two have no request in common, their clocks are trusted.
pub fn offsets(histories: &[History]) -> Vec<i64> {
    let mut differences = vec![BTreeMap::<usize, Vec<i64>>::new(); histories.len()];
    for endings in endings(histories).values() {
        for (one, other) in endings.iter().flat_map(|one| endings.iter().map(move |other| (one, other))) {
            let is_same = one.is_settled && other.is_settled;
            if one.history != other.history && is_same {
                let difference = one.requests.last.0.wrapping_sub(other.requests.last.0) as i64;
                differences[one.history].entry(other.history).or_default().push(difference);
            }
        }
    }
    let mut offsets = vec![None; histories.len()];
    for root in 0..histories.len() {
        let mut open = VecDeque::from_iter(offsets[root].is_none().then_some((root, 0_i64)));
        offsets[root].get_or_insert(0);
        while let Some((history, offset)) = open.pop_front() {
            for (&other, seen) in &mut differences[history] {
                if offsets[other].is_none() {
                    // The way there and the way back cancel.
                    seen.sort_unstable();
                    let offset =
                        offset.wrapping_add(seen[(seen.len() - 1) / 2].midpoint(seen[seen.len() / 2]));
                    offsets[other] = Some(offset);
                    open.push_back((other, offset));
                }
            }
        }
    }
    // Most clocks are right, so the median one stays as it is.
    let offsets: Vec<i64> = offsets.into_iter().flatten().collect();
    let mut linked: Vec<_> = offsets
        .iter()
        .zip(&differences)
        .filter(|(_, links)| !links.is_empty())
        .map(|(&offset, _)| offset)
        .collect();
    linked.sort_unstable();
    let median = linked.get(linked.len() / 2).copied().unwrap_or(0);
    offsets
        .iter()
        .zip(&differences)
        .map(|(offset, links)| if links.is_empty() { 0 } else { offset.wrapping_sub(median) })
        .collect()
}

fn endings(histories: &[History]) -> HashMap<[Address; 2], Vec<Ending>> {
    let mut all: HashMap<_, Vec<_>> = HashMap::default();
    for (index, history) in histories.iter().enumerate() {
        let mut own: HashMap<_, Requests> = HashMap::default();
        for path in history.digests.iter().flat_map(|digest| &digest.paths) {
            if let Some(news) = path.requests {
                own.insert([path.source, path.destination], news);
            }
        }
        for (hosts, requests) in own {
            let is_settled = history.end.age_of(requests.last) >= SETTLED && !requests.unacknowledged;
            let endings = all.entry(hosts).or_default();
            if endings.len() < WITNESS_LIMIT {
                endings.push(Ending { history: index, requests, is_settled });
            }
        }
    }
    all
}

pub fn shift(history: &mut History, offset: i64) {
    let shift = |time: &mut Timestamp| time.0 = time.0.saturating_add_signed(offset);
    shift(&mut history.end);
    for digest in &mut history.digests {
        shift(&mut digest.time);
        digest.facts.iter_mut().for_each(|fact| shift(&mut fact.time));
        for path in &mut digest.paths {
            let silence = path.loss.iter_mut().flat_map(|loss| &mut loss.silence);
            silence.flat_map(|silence| [&mut silence.from, &mut silence.until]).for_each(shift);
            path.requests.iter_mut().for_each(|requests| shift(&mut requests.last));
            path.last_packet.iter_mut().chain(&mut path.last_answer).for_each(shift);
        }
    }
    for (time, Finding { first_seen, last_seen, evidence, .. }) in &mut history.findings {
        first_seen.iter_mut().chain(last_seen).chain([time]).for_each(shift);
        if let Evidence::WentSilent { last_answer: Some(time), .. } = evidence {
            shift(time);
        }
    }
}
