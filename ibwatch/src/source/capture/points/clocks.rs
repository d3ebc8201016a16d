//! Brings the taps onto one clock, by the frames that they share.

use std::collections::{BTreeMap, VecDeque};

use super::{
    comparison::{Comparison, Shared},
    tap::{Correction, Tap},
};
use crate::model::time::{MILLISECOND, SECOND};

/// How long a frame waits for its copies: this much longer than twice what the survey has seen, up to a limit.
const WAIT_MARGIN: u64 = 20 * MILLISECOND;
const LONGEST_WAIT: u64 = 5 * SECOND;

/// The taps that have seen the same traffic, by their indices, the lower first.
type Links = BTreeMap<[usize; 2], Comparison>;

/// What follows from shared traffic.
pub struct Overlap {
    /// On the common clock, the copies of a frame are this close together.
    pub wait: u64,
    /// The taps that share any.
    pub taps: Vec<usize>,
}

/// Sets each tap's correction. Among those that share traffic, the first keeps its clock.
pub fn align(taps: &mut [Tap]) -> Option<Overlap> {
    let links = links(taps);
    let mut neighbours = vec![Vec::new(); taps.len()];
    for (&[one, other], comparison) in &links {
        neighbours[one].push((other, comparison));
        neighbours[other].push((one, comparison));
    }
    let mut is_aligned = vec![false; taps.len()];
    for root in (0..taps.len()).filter(|&root| !neighbours[root].is_empty()) {
        let mut open = VecDeque::from_iter((!std::mem::replace(&mut is_aligned[root], true)).then_some(root));
        while let Some(known) = open.pop_front() {
            for &(next, comparison) in &neighbours[known] {
                if !std::mem::replace(&mut is_aligned[next], true) {
                    taps[next].correction = correction(&taps[known], &taps[next], comparison, known < next);
                    open.push_back(next);
                }
            }
        }
    }
    let (sharing, alone): (Vec<_>, Vec<_>) = (0..taps.len()).partition(|&tap| is_aligned[tap]);
    for tap in alone {
        if let Some(sibling) = sibling(&taps[tap], sharing.iter().map(|&other| &taps[other])) {
            taps[tap].correction = sibling.correction.clone();
        }
    }
    let spread = |(&[one, other], comparison): (&[usize; 2], &Comparison)| {
        let gap = |&Shared { sample, lag }: &Shared| {
            let there = taps[other].correction.apply(sample.stamp.saturating_add_signed(lag));
            taps[one].correction.apply(sample.stamp).abs_diff(there)
        };
        let mut gaps: Vec<_> = comparison.shared.iter().map(gap).collect();
        gaps.sort_unstable();
        gaps[gaps.len() * 99 / 100]
    };
    let spread = links.iter().map(spread).max()?;
    Some(Overlap { wait: (2 * spread.min(LONGEST_WAIT) + WAIT_MARGIN).min(LONGEST_WAIT), taps: sharing })
}

fn correction(known: &Tap, next: &Tap, comparison: &Comparison, is_known_first: bool) -> Correction {
    if known.file == next.file && !next.has_own_clock {
        return known.correction.clone();
    }
    let knot = |(first, offset): (u64, i64)| {
        let second = first.saturating_add_signed(offset);
        let (theirs, own) = if is_known_first { (first, second) } else { (second, first) };
        (own, known.correction.apply(theirs).wrapping_sub(own) as i64)
    };
    let mut knots: Vec<_> = comparison.offsets().into_iter().map(knot).collect();
    knots.sort_unstable();
    Correction(knots)
}

/// A file of a ring may be older than all that the other points have kept. Its clock is that of the nearest
/// file whose name is most like its own.
fn sibling<'a>(tap: &Tap, aligned: impl Iterator<Item = &'a Tap>) -> Option<&'a Tap> {
    aligned.max_by_key(|other| {
        let likeness =
            tap.name.bytes().zip(other.name.bytes()).take_while(|(one, other)| one == other).count();
        (likeness, std::cmp::Reverse(other.coverage.first.abs_diff(tap.coverage.first)))
    })
}

fn links(taps: &[Tap]) -> Links {
    let samples = taps
        .iter()
        .enumerate()
        .flat_map(|(index, tap)| tap.coverage.samples.iter().map(move |sample| (index, sample)));
    let mut samples: Vec<_> = samples.collect();
    samples.sort_unstable_by_key(|&(tap, sample)| (sample.fingerprint, tap, sample.stamp));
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
    let comparisons = shared.into_iter().map(|(pair, shared)| (pair, Comparison::new(shared)));
    comparisons
        .filter(|([one, other], comparison)| is_same_traffic(&taps[*one], &taps[*other], comparison))
        .collect()
}

/// The files of a ring share the frames that were resent, but do not overlap.
fn is_same_traffic(one: &Tap, other: &Tap, comparison: &Comparison) -> bool {
    let (one, other) = (&one.coverage, &other.coverage);
    let overlap = one.last.min(other.last).checked_sub(one.first.max(other.first));
    let is_mostly_shared = 2 * comparison.shared.len() >= one.samples.len().min(other.samples.len());
    overlap.is_some_and(|overlap| comparison.lag() <= overlap) || comparison.shows_copies(is_mostly_shared)
}
