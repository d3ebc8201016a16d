//! `host_down` and `partitioned`: what the requests that go unanswered have in common.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    diagnose::{
        symptoms::{Symptom, follows},
        thresholds::{CUT_OFF_PERCENT, PARTITIONED_PAIRS, SEVERAL_PEERS, reaches},
        verdicts::Report,
    },
    model::{
        Timestamp,
        fabric::HostState,
        finding::{
            Evidence,
            verdicts::{HostDown, Partitioned},
        },
    },
};

type Silence<'a> = (&'a Symptom, [Address; 2]);

#[derive(Default)]
pub struct Silences {
    /// They stand until a finding or a path changes.
    reports: Vec<Report>,
}

impl Silences {
    pub fn tick(&mut self, context: &Context<'_>) -> Vec<Report> {
        let is_touched = |report: &Report| !report.scope.is_disjoint(context.changed);
        if context.symptoms.has_changed()
            || !context.digest.facts.is_empty()
            || self.reports.iter().any(is_touched)
        {
            self.reports = judge(context);
        }
        self.reports
            .iter()
            .map(|report| Report { seen: [report.seen[0], context.now], ..report.clone() })
            .collect()
    }
}

fn judge(context: &Context<'_>) -> Vec<Report> {
    let mut silences = context.symptoms.silences();
    silences.retain(|(symptom, _)| !symptom.has_cause);
    let mut by_host: BTreeMap<Address, Vec<Silence<'_>>> = BTreeMap::new();
    for &silence in &silences {
        silence.1.iter().for_each(|&host| by_host.entry(host).or_default().push(silence));
    }
    if by_host.values().all(|own| own.len() < silences.len())
        && pairs(&silences).len() >= PARTITIONED_PAIRS
        && let Some(report) = partition(None, &silences, context)
    {
        return vec![report];
    }

    let (mut reports, mut claimed) = (Vec::new(), BTreeSet::new());
    let mut victims: BTreeMap<Address, &Symptom> = BTreeMap::new();
    for &(first, [requester, responder]) in &silences {
        let is_cascade = victims.get(&responder).is_some_and(|cause| follows(first, cause));
        victims.entry(requester).or_insert(first);
        if claimed.contains(&first.id) || is_cascade {
            continue;
        }
        // A host that is cut off sees its healthy peers go silent, so either end may be the one in common.
        let of = |host: Address| {
            let is_part = |&&(symptom, pair): &&Silence<'_>| {
                !claimed.contains(&symptom.id)
                    && (pair[1] != requester || host == responder || !follows(symptom, first))
            };
            (host, by_host[&host].iter().filter(is_part).copied().collect::<Vec<_>>())
        };
        let (host, own) = std::cmp::max_by_key(of(requester), of(responder), |(_, own)| pairs(own).len());
        claimed.extend(own.iter().map(|(symptom, _)| symptom.id));
        let fact = context
            .graph
            .host(host)
            .and_then(|host| host.fact)
            .filter(|fact| fact.state != HostState::Stopped);
        let regular_peers = || context.graph.partners(host, Timestamp::default()).count() as u64;
        let may_be_loss = context.verdicts.blame_for_loss(host)
            && !reaches(pairs(&own).len() as u64, CUT_OFF_PERCENT, regular_peers());
        if (pairs(&own).len() < SEVERAL_PEERS || may_be_loss) && fact.is_none() {
            continue;
        }
        reports.push(partition(Some(host), &own, context).unwrap_or_else(|| {
            let peers = |side: usize| {
                own.iter()
                    .filter(|(_, pair)| pair[side] == host)
                    .map(|(_, pair)| pair[1 - side])
                    .collect::<BTreeSet<_>>()
                    .len()
            };
            let working_peers = working(&[host].into(), &own, context).len();
            let evidence = HostDown {
                since: first.since,
                losing_peers: peers(1),
                lost_peers: peers(0),
                working_peers,
                fact,
            };
            Report::blaming(host, Evidence::HostDown(evidence), [first.since; 2], pairs(&own).len())
        }));
    }
    reports
}

fn sorted([one, other]: [Address; 2]) -> [Address; 2] {
    [one.min(other), one.max(other)]
}

fn pairs(silences: &[Silence<'_>]) -> BTreeSet<[Address; 2]> {
    silences.iter().map(|&(_, pair)| sorted(pair)).collect()
}

fn onset(silences: &[Silence<'_>]) -> Timestamp {
    silences.first().map(|(symptom, _)| symptom.since).unwrap_or_default()
}

/// The other pairs of these hosts that have had an answer since the first silence, and await none.
fn working(
    hosts: &BTreeSet<Address>,
    silences: &[Silence<'_>],
    context: &Context<'_>,
) -> BTreeSet<[Address; 2]> {
    let (graph, failing, since) = (context.graph, pairs(silences), onset(silences));
    let all = hosts.iter().flat_map(|&host| graph.peers(host).map(move |peer| sorted([host, peer])));
    let works = |pair: &[Address; 2]| {
        let paths = || graph.between(pair[0], pair[1]);
        !failing.contains(pair)
            && paths().any(|path| path.last_answer > Some(since))
            && paths().all(|path| path.last_stall < Some(since))
    };
    all.filter(works).collect()
}

/// In bits of an IPv4 or IPv6 address. A LID has no prefix.
fn shared_prefix([one, other]: [Address; 2]) -> Option<u32> {
    let bits = (u128::from(one.high ^ other.high) << 64 | u128::from(one.low ^ other.low)).leading_zeros();
    one.lid().is_none().then(|| if one.ip().is_ipv4() { bits.saturating_sub(96) } else { bits })
}

/// Whether all pairs that work share a longer prefix than any that fails.
fn partition(common: Option<Address>, silences: &[Silence<'_>], context: &Context<'_>) -> Option<Report> {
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
        since,
        prefix_length: usual.clamp(shortest, longest),
        failing_pairs: failing.len(),
        working_pairs: working.len(),
        example,
    };
    let (evidence, culprits) = (Evidence::Partitioned(evidence), Vec::from_iter(common));
    Some(Report {
        evidence,
        subject: culprits.clone(),
        culprits,
        scope,
        seen: [since; 2],
        count: failing.len(),
    })
}
