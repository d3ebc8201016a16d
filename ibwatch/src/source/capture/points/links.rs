//! Which taps have seen the same traffic, by the sampled frames that they share.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{
    comparison::{Comparison, Shared},
    tap::Tap,
};
use crate::model::time::MILLISECOND;

/// Pairs of taps whose lags are this close have the same two clocks.
const SAME_LAG: u64 = MILLISECOND;

pub struct Link {
    /// By their indices, the lower first.
    pub taps: [usize; 2],
    pub comparison: Comparison,
    /// How far the second clock is ahead, at some times of the first. None unless the frames are known for copies.
    pub offsets: Option<Rc<[(u64, i64)]>>,
}

/// One for each pair of taps that share any frame.
pub fn links(taps: &[Tap]) -> Vec<Link> {
    let link = |(pair, shared): ([usize; 2], _)| {
        let comparison = Comparison::new(shared);
        let offsets =
            is_same_traffic(pair.map(|tap| &taps[tap]), &comparison).then(|| comparison.offsets().into());
        Link { taps: pair, comparison, offsets }
    };
    let mut links: Vec<_> = shared_frames(taps).into_iter().map(link).collect();
    pool_undecided(taps, &mut links);
    links
}

fn shared_frames(taps: &[Tap]) -> BTreeMap<[usize; 2], Vec<Shared>> {
    let samples = taps.iter().enumerate().flat_map(|(index, tap)| {
        tap.coverage.samples.iter().chain(&tap.coverage.sought).map(move |sample| (index, sample))
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort_unstable_by_key(|&(tap, sample)| (sample.fingerprint, tap, sample.stamp));
    samples.dedup_by_key(|(tap, sample)| (sample.fingerprint, *tap, sample.stamp));
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for frame in samples.chunk_by(|(_, one), (_, other)| one.fingerprint == other.fingerprint) {
        // Unless two points saw a frame equally often, it is not known which sightings belong together.
        let mut by_tap = frame.chunk_by(|(one, _), (other, _)| one == other);
        let Some(first @ &[(one, &sample), ..]) = by_tap.next() else { continue };
        for &(other, copy) in by_tap.filter(|other| other.len() == first.len()).map(|other| &other[0]) {
            let lag = copy.stamp.wrapping_sub(sample.stamp) as i64;
            shared.entry([one, other]).or_default().push(Shared { sample, lag });
        }
    }
    shared
}

/// The files of a ring share the frames that were resent, but do not overlap.
fn is_same_traffic(taps: [&Tap; 2], comparison: &Comparison) -> bool {
    let [one, other] = taps.map(|tap| &tap.coverage);
    let shorter = (one.last - one.first).min(other.last - other.first);
    let overlap = one.last.min(other.last).checked_sub(one.first.max(other.first));
    overlap.is_some_and(|overlap| {
        comparison.lag() <= overlap || overlap > shorter / 2 && comparison.has_many_exchanges()
    }) || comparison.shows_copies(is_mostly_shared(comparison, taps))
}

pub fn is_mostly_shared(comparison: &Comparison, [one, other]: [&Tap; 2]) -> bool {
    2 * comparison.shared.len() >= one.coverage.samples.len().min(other.coverage.samples.len())
}

/// Two short files share too few frames to tell. But all the files of two rings have one lag, and tell together.
fn pool_undecided(taps: &[Tap], links: &mut [Link]) {
    let mut undecided: Vec<_> = links.iter_mut().filter(|link| link.offsets.is_none()).collect();
    undecided.sort_by_cached_key(|link| link.comparison.signed_lag());
    let is_alike = |one: &&mut Link, other: &&mut Link| {
        one.comparison.signed_lag().abs_diff(other.comparison.signed_lag()) < SAME_LAG
    };
    for pool in undecided.chunk_by_mut(is_alike).filter(|pool| pool.len() > 1) {
        let pooled =
            Comparison::new(pool.iter().flat_map(|link| link.comparison.shared.iter().copied()).collect());
        let sampled = |side: usize| {
            let members: BTreeSet<_> = pool.iter().map(|link| link.taps[side]).collect();
            members.into_iter().map(|tap| taps[tap].coverage.samples.len()).sum::<usize>()
        };
        if pooled.shows_copies(2 * pooled.shared.len() >= sampled(0).min(sampled(1))) {
            let offsets: Rc<[_]> = pooled.offsets().into();
            for link in pool {
                link.offsets = Some(offsets.clone());
            }
        }
    }
}
