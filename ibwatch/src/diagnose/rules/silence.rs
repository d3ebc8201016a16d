//! `host_down` and `partitioned`: what the requests that go unanswered have in common.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::{
        inventory::only,
        store::{Entry, Store, follows},
        thresholds::{CUT_OFF_PERCENT, PARTITIONED_PAIRS, SEVERAL_PEERS, reaches},
    },
    model::{
        End, Instant,
        fabric::HostState,
        finding::{
            Cause, Detection, Evidence, SILENCES, Severity,
            verdicts::{HostDown, Partitioned},
        },
        host::FailedCompletion,
        sorted_pair,
    },
};

/// A finding, with its requester and its responder.
type Silence<'a> = (&'a Entry, [Address; 2]);

#[derive(Default)]
pub struct Silences {
    /// They stand until a finding or a port changes.
    standing: Vec<Detection>,
    /// The ports of the silences that were last judged.
    ports: BTreeSet<Address>,
}

impl Rule for Silences {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        if context.store.has_changed() || !self.ports.is_disjoint(context.changed) {
            let mut silences = unanswered(context.store);
            silences.retain(|(entry, _)| !has_other_cause(entry));
            self.ports = silences.iter().flat_map(|&(_, pair)| pair).collect();
            self.standing = judge(&silences, context);
        }
        self.standing.iter_mut().for_each(|detection| detection.seen.last = context.clock);
        self.standing.clone()
    }
}

/// The requests that go unanswered just now, the earliest first.
pub fn unanswered(store: &Store) -> Vec<Silence<'_>> {
    let silent = store.active().filter(|entry| SILENCES.contains(&entry.finding.kind()));
    let mut silences: Vec<_> = silent.filter_map(|entry| Some((entry, entry.pair()?))).collect();
    silences.sort_by_key(|&(entry, pair)| (entry.since, pair));
    silences
}

/// Whether it is no evidence that its responder is down.
fn has_other_cause(Entry { finding, .. }: &Entry) -> bool {
    match &finding.evidence {
        evidence if evidence.unanswered().is_some_and(|unanswered| unanswered.wrong_mac.is_some()) => true,
        Evidence::NeverAnswered(_) => !finding.culprits.is_empty(),
        // A peer that is one candidate of several, or that only lacks buffers, is not lost.
        Evidence::RetryExceeded(evidence) => {
            let status = evidence.completion.as_ref().map(|error| error.failure.status);
            status == Some(FailedCompletion::RNR_RETRY_EXCEEDED) || evidence.candidate_count != Some(1)
        }
        _ => false,
    }
}

fn judge(silences: &[Silence<'_>], context: &Context<'_>) -> Vec<Detection> {
    let mut by_host: BTreeMap<Address, Vec<Silence<'_>>> = BTreeMap::new();
    for &silence in silences {
        silence.1.iter().for_each(|&host| by_host.entry(host).or_default().push(silence));
    }
    // The ports of one dead machine are no split of the network.
    let machines = silences.iter().map(|&(_, [_, port])| context.inventory.machines.name(port).ok_or(port));
    if by_host.values().all(|own| own.len() < silences.len())
        && only(machines).is_none()
        && pairs(silences).len() >= PARTITIONED_PAIRS
        && let Some(report) = partition(None, silences, context)
    {
        return vec![report];
    }

    let (mut reports, mut claimed) = (Vec::new(), BTreeSet::new());
    let mut victims: BTreeMap<Address, &Entry> = BTreeMap::new();
    for &(first, [requester, responder]) in silences {
        let is_cascade = victims.get(&responder).is_some_and(|cause| follows(first, cause));
        victims.entry(requester).or_insert(first);
        if claimed.contains(&first.finding.id) || is_cascade {
            continue;
        }
        // A host that is cut off sees its healthy peers go silent, so either end may be the one in common.
        let of = |host: Address| {
            let is_part = |&&(entry, pair): &&Silence<'_>| {
                !claimed.contains(&entry.finding.id)
                    && (pair[1] != requester || host == responder || !follows(entry, first))
            };
            (host, by_host[&host].iter().filter(is_part).copied().collect::<Vec<_>>())
        };
        let (host, own) = std::cmp::max_by_key(of(requester), of(responder), |(_, own)| pairs(own).len());
        claimed.extend(own.iter().map(|(entry, _)| entry.finding.id));
        let fact = context
            .history
            .host(host)
            .and_then(|host| host.fact)
            .filter(|fact| fact.state != HostState::Stopped)
            .map(|fact| fact.quoted(host, context.clock));
        let regular_peers = || context.history.partners(host, Instant::default()).count() as u64;
        let may_be_loss =
            context.is_lossy(host) && !reaches(pairs(&own).len() as u64, CUT_OFF_PERCENT, regular_peers());
        // In a ring, each port of a dead machine is missed by only one peer.
        let is_silent = |port: &Address| {
            by_host.get(port).is_some_and(|own| own.iter().any(|(_, pair)| pair[1] == *port))
        };
        let silent_ports = || context.inventory.machines.siblings(host).into_iter().filter(is_silent).count();
        let is_set_apart =
            pairs(&own).len() >= SEVERAL_PEERS || host == responder && silent_ports() >= SEVERAL_PEERS;
        if (!is_set_apart || may_be_loss) && fact.is_none() {
            continue;
        }
        let split = partition(Some(host), &own, context);
        if split.is_none() && own.iter().all(|(entry, _)| entry.finding.cause() == Some(Cause::HopLimit)) {
            continue;
        }
        reports.push(split.unwrap_or_else(|| {
            let peers = |side: usize| {
                own.iter()
                    .filter(|(_, pair)| pair[side] == host)
                    .map(|(_, pair)| pair[1 - side])
                    .collect::<BTreeSet<_>>()
                    .len()
            };
            let working_peers = working(&[host].into(), &own, context).len();
            let evidence = HostDown {
                since: context.clock.timestamp_of(first.since),
                losing_peers: peers(1),
                lost_peers: peers(0),
                working_peers,
                fact,
            };
            context.blaming(
                host,
                Evidence::HostDown(evidence),
                Severity::Error,
                [first.since; 2],
                pairs(&own).len(),
            )
        }));
    }
    reports
}

fn pairs(silences: &[Silence<'_>]) -> BTreeSet<[Address; 2]> {
    silences.iter().map(|&(_, pair)| sorted_pair(pair)).collect()
}

fn onset(silences: &[Silence<'_>]) -> Instant {
    silences.first().map(|(entry, _)| entry.since).unwrap_or_default()
}

fn has_working_sibling(entry: &Entry) -> bool {
    entry.finding.evidence.unanswered().is_some_and(|unanswered| unanswered.others_work)
}

/// The other pairs of these hosts that have had an answer since the first silence and await none, and those on which only
/// some connections fail.
fn working(
    hosts: &BTreeSet<Address>,
    silences: &[Silence<'_>],
    context: &Context<'_>,
) -> BTreeSet<[Address; 2]> {
    let (history, failing, since) = (context.history, pairs(silences), onset(silences));
    let all = hosts.iter().flat_map(|&host| history.peers(host).map(move |peer| sorted_pair([host, peer])));
    let works = |pair: &[Address; 2]| {
        let paths = || history.between(pair[0], pair[1]);
        !failing.contains(pair)
            && paths().any(|path| path.last_answer > Some(since))
            && paths().all(|path| path.trouble.as_ref().and_then(|trouble| trouble.last_stall) < Some(since))
    };
    let half_working =
        silences.iter().filter(|(entry, _)| has_working_sibling(entry)).map(|&(_, pair)| sorted_pair(pair));
    all.filter(works).chain(half_working).collect()
}

/// In bits of an IPv4 or IPv6 address. A LID has no prefix.
fn shared_prefix([one, other]: [Address; 2]) -> Option<u32> {
    let bits = (u128::from(one.high ^ other.high) << 64 | u128::from(one.low ^ other.low)).leading_zeros();
    one.lid().is_none().then(|| if one.ip().is_ipv4() { bits.saturating_sub(96) } else { bits })
}

/// Whether all pairs that work share a longer prefix than any that fails.
fn partition(common: Option<Address>, silences: &[Silence<'_>], context: &Context<'_>) -> Option<Detection> {
    let (failing, since, example) = (pairs(silences), onset(silences), silences.first()?.1);
    let scope =
        common.map_or_else(|| failing.iter().flatten().copied().collect(), |host| BTreeSet::from([host]));
    let working = working(&scope, silences, context);
    let shortest = failing.iter().map(|&pair| shared_prefix(pair)).max()?? + 1;
    let longest = working.iter().map(|&pair| shared_prefix(pair)).min()??;
    if shortest > longest
        || failing.len() < SEVERAL_PEERS
        || common.is_none() && working.len() < PARTITIONED_PAIRS / 2
    {
        return None;
    }
    let usual = if example[0].ip().is_ipv4() { 24 } else { 64 };
    let evidence = Partitioned {
        since: context.clock.timestamp_of(since),
        prefix_length: usual.clamp(shortest, longest),
        failing_pairs: failing.len(),
        working_pairs: working.len(),
        example,
    };
    let split =
        context.detection(Evidence::Partitioned(evidence), Severity::Error, [since; 2], failing.len());
    Some(split.at(common.map(End::host)).blaming(common).covering(scope))
}

#[cfg(test)]
mod tests {
    use crate::diagnose::testing::{Bench, host, port};

    #[test]
    fn it_takes_two_peers_to_set_a_host_apart() {
        let mut bench = Bench::new();
        for (peer, expected) in [(0, "error went_silent"), (1, "error host_down 10.0.0.3")] {
            let silence = bench.silence(host(peer), host(2));
            bench.mirror().reports.push(silence);
            bench.pass(1);
            assert_eq!(bench.verdicts(), [expected]);
        }
    }

    #[test]
    fn pairs_that_fail_only_across_subnets_are_a_partition() {
        let mut bench = Bench::new();
        for machine in 0..4 {
            let silence = bench.silence(port(machine, 0), port(machine, 1));
            bench.mirror().reports.push(silence);
            bench.traffic(port(machine, 0), port((machine + 1) % 4, 0));
        }
        bench.pass(1);
        assert_eq!(bench.verdicts(), ["error partitioned"]);
    }
}
