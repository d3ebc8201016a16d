//! Which finding explains which. The table of kinds says what may; this asks whether place and time agree.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::Entry;
use crate::{
    diagnose::thresholds::{AFTERMATH, CASCADE, FACT_WAIT},
    model::{
        Duration,
        finding::{Cause, Evidence, Finding, Kind, Reach, SILENCES, Severity, evidence::SeenBy},
    },
};

pub fn explains(cause: &Entry, effect: &Entry) -> bool {
    let kind = effect.finding.kind();
    let mut reaches =
        cause.finding.evidence.traits().explains.iter().filter(|(_, kinds)| kinds.contains(&kind));
    // Nothing but its own cause damages frames on a link.
    let is_own_cause = matches!(effect.finding.evidence, Evidence::LinkErrors(SeenBy::Switch(_)));
    reaches.any(|&(reach, _)| is_within(reach, cause, effect) && is_in_time(reach, cause, effect))
        && cause.finding.severity != Severity::Note
        && !is_own_cause
        && !cause.is_of_another_job(effect.finding.attribution.job.as_ref())
}

fn is_within(reach: Reach, cause: &Entry, effect: &Entry) -> bool {
    let is_in_scope = |port: &Address| cause.scope.contains(port);
    let (ends, is_unplaced) =
        (&effect.finding.ends, effect.finding.ends.is_empty() && effect.finding.culprits.is_empty());
    match reach {
        Reach::AnyEnd => effect.scope.iter().chain(&effect.siblings).any(is_in_scope),
        // The scope of a port's counters is all addresses of that one port.
        Reach::AllEnds if is_unplaced && effect.finding.port().is_some() => {
            effect.scope.iter().any(is_in_scope)
        }
        Reach::AllEnds => !effect.scope.is_empty() && effect.scope.iter().all(is_in_scope),
        Reach::Pair => effect.pair().is_some_and(|pair| pair.iter().all(is_in_scope)),
        Reach::Server => effect.pair().zip(cause.pair()).is_some_and(|(one, other)| one[1] == other[1]),
        Reach::Unplaced => is_unplaced,
        Reach::Cascade => {
            effect.pair().zip(cause.pair()).is_some_and(|(effect, cause)| effect[1] == cause[0])
        }
        Reach::SameCause => cause.finding.cause().is_some_and(|own| effect.finding.cause() == Some(own)),
        Reach::Hindsight => !ends.is_empty() && *ends == cause.finding.ends,
    }
}

fn is_in_time(reach: Reach, cause: &Entry, effect: &Entry) -> bool {
    let (one, other) = (&cause.finding, &effect.finding);
    let lifetime = other.evidence.traits().lifetime;
    // An error stands for as long as it is active, though a failed connection shows nothing more.
    let end = cause
        .resolved
        .map(|resolved| if one.severity == Severity::Error { resolved } else { cause.last_seen });
    match reach {
        Reach::Cascade => one.active && follows(effect, cause),
        Reach::Hindsight => !other.active && one.id > other.id && cause.since <= effect.last_seen,
        // Of two that could explain each other, the first stands.
        _ if one.kind() == other.kind()
            && (one.id >= other.id || !one.active || one.severity > other.severity) =>
        {
            false
        }
        // An effect that outlasts its cause by its own lifetime stands for itself again.
        _ => {
            // The time of a death is exact, and nothing that was over by then follows from it.
            cause.since
                <= effect.last_seen + if one.kind() == Kind::RankFailed { FACT_WAIT } else { lifetime }
                && end.is_none_or(|end| {
                    effect.since <= end + AFTERMATH && (!other.active || effect.last_seen < end + lifetime)
                })
        }
    }
}

/// Whether a silence began only once the requester of an earlier one could have given up.
pub fn follows(later: &Entry, first: &Entry) -> bool {
    (first.silent.max(Duration::from_nanos(1))..=first.silent + CASCADE)
        .contains(&(later.since - first.since))
}

/// For each finding that has one, the cause that nothing else explains.
pub fn roots(entries: &[&Entry]) -> BTreeMap<u64, u64> {
    let (mut at_port, mut anywhere) = (HashMap::<Address, Vec<&Entry>>::default(), Vec::new());
    let mut first_with = HashMap::<Cause, &Entry>::default();
    let preference = |cause: &&Entry| (!cause.finding.active, cause.finding.kind(), cause.finding.id);
    for &cause in entries.iter().filter(|cause| cause.finding.severity != Severity::Note) {
        if let Some(first) = cause.finding.cause().map(|named| first_with.entry(named).or_insert(cause)) {
            *first = std::cmp::min_by_key(*first, cause, preference);
        }
        let reaches = cause.finding.evidence.traits().explains;
        cause
            .scope
            .iter()
            .filter(|_| !reaches.is_empty())
            .for_each(|&port| at_port.entry(port).or_default().push(cause));
        anywhere.extend(reaches.iter().any(|&(reach, _)| reach == Reach::Unplaced).then_some(cause));
    }
    let best = |effect: &Entry| {
        let near = effect.scope.iter().chain(&effect.siblings).filter_map(|port| at_port.get(port)).flatten();
        let alike = effect.finding.cause().and_then(|named| first_with.get(&named));
        near.chain(&anywhere)
            .chain(alike)
            .copied()
            .filter(|cause| explains(cause, effect))
            .min_by_key(preference)
    };
    let direct: BTreeMap<_, _> =
        entries.iter().filter_map(|effect| Some((effect.finding.id, best(effect)?))).collect();

    let root = |(&id, &first): (&u64, &&Entry)| {
        let mut chain = vec![first];
        while let Some(&next) = chain.last().and_then(|last| direct.get(&last.finding.id)) {
            // In a circle, the finding that would be preferred as a cause stands for all.
            if let Some(start) = chain.iter().position(|seen| seen.finding.id == next.finding.id) {
                chain = Vec::from_iter(chain.drain(start..).min_by_key(preference));
                break;
            }
            chain.push(next);
        }
        Some((id, chain.last()?.finding.id)).filter(|&(id, root)| id != root)
    };
    direct.iter().filter_map(root).collect()
}

/// For each verdict that knows only where requests fail: one of those silences, if all of them name the same cause.
pub fn examples(entries: &[&Entry], roots: &BTreeMap<u64, u64>) -> BTreeMap<u64, Finding> {
    let is_vague = |entry: &&&Entry| matches!(entry.finding.kind(), Kind::Partitioned | Kind::HostDown);
    let mut silences: BTreeMap<_, Vec<&Finding>> =
        entries.iter().filter(is_vague).map(|entry| (entry.finding.id, Vec::new())).collect();
    for Entry { finding, .. } in entries.iter().filter(|entry| SILENCES.contains(&entry.finding.kind())) {
        if let Some(own) = roots.get(&finding.id).and_then(|root| silences.get_mut(root)) {
            own.extend(finding.evidence.unanswered().map(|_| finding));
        }
    }
    let example = |(id, own): (u64, Vec<&Finding>)| {
        let cause = own.first()?.cause()?;
        own.iter().all(|finding| finding.cause().as_ref() == Some(&cause)).then(|| (id, own[0].clone()))
    };
    silences.into_iter().filter_map(example).collect()
}
