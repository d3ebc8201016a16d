//! Brings the taps onto one clock, by the frames that they share.

use std::collections::VecDeque;

use super::{
    comparison::{Comparison, Shared},
    links::{Link, is_mostly_shared},
    tap::{Correction, Tap},
};
use crate::model::time::{MILLISECOND, SECOND};

/// How long a frame waits for its copies: this much longer than twice what the survey has seen, up to a limit.
const WAIT_MARGIN: u64 = 20 * MILLISECOND;
const LONGEST_WAIT: u64 = 5 * SECOND;

/// What follows from shared traffic.
pub struct Overlap {
    /// On the common clock, the copies of a frame are this close together.
    pub wait: u64,
    /// The taps that share any.
    pub taps: Vec<usize>,
}

/// Sets each tap's correction. Among those that share traffic, the first keeps its clock.
pub fn align(taps: &mut [Tap], links: &[Link]) -> Option<Overlap> {
    let mut neighbours = vec![Vec::new(); taps.len()];
    for Link { taps: [one, other], offsets, .. } in links {
        neighbours[*one].extend(offsets.as_deref().map(|offsets| (*other, offsets)));
        neighbours[*other].extend(offsets.as_deref().map(|offsets| (*one, offsets)));
    }
    let mut is_aligned = vec![false; taps.len()];
    for root in (0..taps.len()).filter(|&root| !neighbours[root].is_empty()) {
        let mut open = VecDeque::from_iter((!std::mem::replace(&mut is_aligned[root], true)).then_some(root));
        while let Some(known) = open.pop_front() {
            for &(next, offsets) in &neighbours[known] {
                if !std::mem::replace(&mut is_aligned[next], true) {
                    taps[next].correction = correction(&taps[known], &taps[next], offsets, known < next);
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
    let spread = |link: &Link| {
        let mut gaps: Vec<_> = link.comparison.shared.iter().map(|frame| gap(taps, link, frame)).collect();
        gaps.sort_unstable();
        gaps[gaps.len() * 99 / 100]
    };
    let spread = links.iter().filter(|link| link.offsets.is_some()).map(spread).max()?;
    Some(Overlap { wait: (2 * spread.min(LONGEST_WAIT) + WAIT_MARGIN).min(LONGEST_WAIT), taps: sharing })
}

/// How far apart the two sightings of a frame are on the common clock.
fn gap(taps: &[Tap], Link { taps: [one, other], .. }: &Link, &Shared { sample, lag }: &Shared) -> u64 {
    let there = taps[*other].correction.apply(sample.stamp.saturating_add_signed(lag));
    taps[*one].correction.apply(sample.stamp).abs_diff(there)
}

/// Whether two taps share frames that are too far apart to be taken for copies, and that resends do not explain.
pub fn is_unaligned(taps: &[Tap], link: &Link, overlap: Option<&Overlap>) -> bool {
    let is_apart = |frame: &Shared| overlap.is_none_or(|overlap| gap(taps, link, frame) > overlap.wait);
    let apart = Comparison::new(link.comparison.shared.iter().copied().filter(is_apart).collect());
    apart.may_show_copies(is_mostly_shared(&apart, link.taps.map(|tap| &taps[tap])))
}

fn correction(known: &Tap, next: &Tap, offsets: &[(u64, i64)], is_known_first: bool) -> Correction {
    if known.file == next.file && !next.has_own_clock {
        return known.correction.clone();
    }
    let knot = |(first, offset): (u64, i64)| {
        let second = first.saturating_add_signed(offset);
        let (theirs, own) = if is_known_first { (first, second) } else { (second, first) };
        (own, known.correction.apply(theirs).wrapping_sub(own) as i64)
    };
    let mut knots: Vec<_> = offsets.iter().copied().map(knot).collect();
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
