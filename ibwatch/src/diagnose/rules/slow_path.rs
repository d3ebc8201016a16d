//! `slow_path`: even the quickest round trips are far above the path's own past, or those of other paths.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::{
        history::Path,
        store::Entry,
        thresholds::{
            ABOVE_OTHER_PATHS, ABOVE_OWN_PAST, LAPSE, LIKE_SIZE, OTHER_PATHS, QUIET_TIME, SEVERAL_PEERS,
        },
    },
    model::{
        Duration, End, Hint,
        finding::{
            Detection, Evidence, Kind, Severity, State,
            verdicts::{Reference, SlowPath},
        },
    },
};

/// With more destinations than this above the rest, none is set apart by that.
const DESTINATION_LIMIT: usize = 16;
/// So many of a host's slow paths are reported one by one, where they have no host in common.
const PATH_LIMIT: usize = 4;

/// A path that has had round trips in this tick, or was slow in one just before.
struct Timed<'a> {
    hosts: [Address; 2],
    path: &'a Path,
    quickest: u64,
    median: u64,
}

struct Slow<'a> {
    timed: &'a Timed<'a>,
    usual: u64,
    reference: Reference,
}

fn is_above(quickest: u64, usual: u64, (factor, margin): (u64, Duration)) -> bool {
    quickest >= usual.saturating_mul(factor).max(usual.saturating_add(margin.nanos()))
}

/// The paths that are slow. A job's paths do not all finish a message in each tick. The history bounds them.
#[derive(Default)]
pub struct SlowPaths(BTreeSet<[Address; 2]>);

impl Rule for SlowPaths {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let fresh = context.traffic.paths.iter().filter(|row| row.round_trip.is_some());
        let fresh = fresh.map(|row| [row.source, row.destination]).filter(|hosts| !self.0.contains(hosts));
        let mut hint = Hint::default();
        let timed = fresh.chain(self.0.iter().copied()).filter_map(|hosts| {
            let path = context.history.path_after(&mut hint, hosts)?;
            let ([quickest, median], [_, latest]) = path.round_trip().zip(path.round_trips.span())?;
            (context.now - latest < QUIET_TIME).then_some(Timed { hosts, path, quickest, median })
        });
        let timed: Vec<_> = timed.collect();
        let references = references(&timed);
        let slow = timed.iter().filter_map(|timed| {
            let own =
                timed.path.usual_round_trip.filter(|&usual| is_above(timed.quickest, usual, ABOVE_OWN_PAST));
            let others = references
                .get(&timed.hosts[1])
                .filter(|&&usual| is_above(timed.quickest, usual, ABOVE_OTHER_PATHS));
            let (usual, reference) =
                own.zip(Some(Reference::OwnPast)).or(others.copied().zip(Some(Reference::OtherPaths)))?;
            Some(Slow { timed, usual, reference })
        });
        let mut slow: Vec<_> = slow.collect();
        slow.sort_by_key(|slow| slow.timed.median);
        self.0 = slow.iter().map(|slow| slow.timed.hosts).collect();
        let mut found = attribute(slow, context);
        found.extend(superseded(&found, context));
        found
    }
}

/// Withdraws the findings about single paths to a port that has now been set apart.
fn superseded(found: &[Detection], context: &Context<'_>) -> Vec<Detection> {
    let is_blamed = |port: &Address| found.iter().any(|detection| detection.report.culprits.contains(port));
    let earlier = context.store.judged().filter(|entry| entry.finding.kind() == Kind::SlowPath);
    let withdrawal = |entry: &Entry| {
        let pair = entry.pair().filter(|pair| pair.iter().any(is_blamed))?;
        let mut detection =
            context.detection(entry.finding.evidence.clone(), Severity::Warning, [context.now; 2], 1);
        detection.report.state = State::Withdrawn;
        Some(detection.at(pair.map(End::host)))
    };
    earlier.filter_map(withdrawal).collect()
}

/// For the destinations that may be slow, the upper quartile of the other paths. A host's own answers are
/// instant from where it stands, and those are half of the paths that it sees.
fn references(all: &[Timed<'_>]) -> BTreeMap<Address, u64> {
    let quartile = |quarters: usize, keeps: &dyn Fn(&Timed<'_>) -> bool| {
        let mut medians: Vec<_> = all.iter().filter(|timed| keeps(timed)).map(|timed| timed.median).collect();
        let place = medians.len() * quarters / 4;
        (medians.len() >= OTHER_PATHS).then(|| *medians.select_nth_unstable(place).1)
    };
    let Some(lower) = quartile(1, &|_| true) else { return BTreeMap::new() };
    let mut suspects: BTreeMap<Address, usize> = BTreeMap::new();
    for timed in all.iter().filter(|timed| is_above(timed.quickest, lower, ABOVE_OTHER_PATHS)) {
        *suspects.entry(timed.hosts[1]).or_default() += 1;
    }
    let mut suspects: Vec<_> = suspects.into_iter().collect();
    suspects.sort_by_key(|&(_, paths)| std::cmp::Reverse(paths));
    let reference = |(host, _)| {
        let usual = quartile(3, &|timed| !timed.hosts.contains(&host))
            .or_else(|| quartile(3, &|timed| timed.hosts[1] != host));
        Some((host, usual?))
    };
    suspects.into_iter().take(DESTINATION_LIMIT).filter_map(reference).collect()
}

/// A column of slow paths blames the receiver, a row the sender, and one cell the path.
fn attribute(mut slow: Vec<Slow<'_>>, context: &Context<'_>) -> Vec<Detection> {
    let blamed = context.store.judged().filter(|verdict| verdict.finding.kind() == Kind::SlowPath);
    let blamed: BTreeSet<_> = blamed.flat_map(|verdict| &verdict.finding.culprits).collect();
    let mut reports = Vec::new();
    while let Some(first) = slow.last().filter(|_| reports.len() < PATH_LIMIT) {
        let hosts @ [source, destination] = first.timed.hosts;
        let peers = |host: Address| {
            let own = slow.iter().filter(|slow| slow.timed.hosts.contains(&host));
            own.flat_map(|slow| slow.timed.hosts).collect::<BTreeSet<_>>().len() - 1
        };
        let common = std::cmp::max_by_key(source, destination, |&host| (blamed.contains(&host), peers(host)));
        let is_set_apart = blamed.contains(&common) || peers(common) >= SEVERAL_PEERS;
        let culprit = if is_set_apart { Some(common) } else { lone_culprit(first, context) };
        let count = culprit.map_or(1, peers);
        let evidence = Evidence::SlowPath(SlowPath {
            round_trip_ns: first.timed.median,
            usual_ns: first.usual,
            compared_with: first.reference,
            peers: count,
        });
        let seen = first.timed.path.round_trips.span().unwrap_or([context.now; 2]);
        let pair = [source.min(destination), source.max(destination)];
        reports.push(match culprit {
            Some(host) => context.blaming(host, evidence, Severity::Warning, seen, count),
            None => context.detection(evidence, Severity::Warning, seen, count).at(pair.map(End::host)),
        });
        slow.retain(|slow| match culprit {
            Some(host) => !slow.timed.hosts.contains(&host),
            None => !slow.timed.hosts.iter().all(|host| hosts.contains(host)),
        });
    }
    // Where much of the fabric has slowed down, one of its paths stands for it, and no host is to blame.
    if !slow.is_empty() {
        reports.truncate(1);
        return reports.into_iter().map(|first| first.at([]).blaming([])).collect();
    }
    reports
}

/// The destination of a single slow path, if its source reaches others quickly, and nobody sends it like
/// messages quickly.
fn lone_culprit(slow: &Slow<'_>, &Context { history, now, .. }: &Context<'_>) -> Option<Address> {
    let ([source, destination], size) = (slow.timed.hosts, slow.timed.path.message_size(now));
    let is_quick = |path: &Path| {
        let latest = path.round_trips.span().zip(path.round_trips.values().last());
        latest.is_some_and(|([_, at], trip)| (now - at) < LAPSE && trip.median_ns < slow.timed.quickest / 2)
    };
    let is_alike =
        |path: &Path| (size / LIKE_SIZE..=size.saturating_mul(LIKE_SIZE)).contains(&path.message_size(now));
    let reaches_others = history.peers(source).filter_map(|peer| history.path(source, peer)).any(is_quick);
    let mut inbound = history.peers(destination).filter_map(|peer| history.path(peer, destination));
    (reaches_others && !inbound.any(|path| is_alike(path) && is_quick(path))).then_some(destination)
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::testing::Bench, model::tick::RoundTrip};

    #[test]
    fn a_port_is_slow_only_if_even_its_quickest_round_trips_are() {
        for (quickest, expected) in [(10_000, &[][..]), (900_000, &["warning slow_path 10.0.0.3"])] {
            let mut bench = Bench::new();
            for _ in 0..3 {
                bench.all_to_all(6, |[_, to], path| {
                    let (min_ns, median_ns) = if to == 2 { (quickest, 1_000_000) } else { (10_000, 12_000) };
                    path.round_trip = Some(RoundTrip { samples: 100, min_ns, median_ns, of_reads: false });
                });
            }
            assert_eq!(bench.verdicts(), expected);
        }
    }

    #[test]
    fn a_port_is_set_apart_though_its_paths_are_timed_in_different_ticks() {
        let mut bench = Bench::new();
        for second in 0..12 {
            bench.all_to_all(3, |[from, to], path| {
                let is_slow = second >= 4 && (from == 2 || to == 2);
                let (min_ns, median_ns) = if is_slow { (900_000, 1_000_000) } else { (10_000, 12_000) };
                let is_timed = second < 4 || from == 2 && to == second % 2;
                path.round_trip =
                    is_timed.then_some(RoundTrip { samples: 100, min_ns, median_ns, of_reads: false });
            });
        }
        assert_eq!(bench.verdicts(), ["warning slow_path 10.0.0.3"]);
    }
}
