//! An interface that has most frames twice or more, as mergecap makes of captures at several points.

use super::{
    comparison::{Comparison, Shared},
    rank::{Rank, Sightings},
    survey::Sample,
    tap::Tap,
};
use crate::model::{
    median,
    time::{MILLISECOND, SECOND},
};

const POINT_LIMIT: usize = 4;
/// The parser itself tells copies that come sooner, with an IPv4 identification and without.
const QUICK_COPIES: (u64, u64) = (5 * MILLISECOND, 8_000);

/// A tap for each point; or the tap itself, if its frames are not doubled.
pub fn split(tap: Tap, is_from_mergecap: bool) -> Vec<Tap> {
    let Some(rank) = first_rank(&tap.coverage.samples, is_from_mergecap) else { return vec![tap] };
    let mut samples = tap.coverage.samples.clone();
    samples.sort_by_key(|sample| sample.stamp);
    let part = |own| {
        let (rank, mut part) = (Rank { own, ..rank }, tap.clone());
        let mut sightings = Sightings::new(rank);
        let is_own =
            |sample: &&Sample| sightings.is_own(sample.fingerprint, sample.is_response, sample.stamp);
        part.coverage.sought.clear();
        part.coverage.samples = samples.iter().filter(is_own).copied().collect();
        Tap {
            name: format!("point {} of {}", own + 1, tap.name),
            rank: Some(rank),
            has_own_clock: true,
            ..part
        }
    };
    (0..rank.points).map(part).collect()
}

fn first_rank(samples: &[Sample], is_from_mergecap: bool) -> Option<Rank> {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable_by_key(|sample| (sample.fingerprint, sample.stamp));
    let frames: Vec<_> = sorted.chunk_by(|one, other| one.fingerprint == other.fingerprint).collect();
    let repeated = || frames.iter().filter(|sightings| sightings.len() > 1);
    let points =
        median(repeated().map(|sightings| sightings.len())).filter(|&points| points <= POINT_LIMIT)?;
    let shared = repeated().filter(|sightings| sightings.len() == points).map(|sightings| Shared {
        sample: sightings[0],
        lag: sightings[points - 1].stamp.wrapping_sub(sightings[0].stamp) as i64,
    });
    let comparison = Comparison::new(shared.collect());

    // The captures need not begin and end together. While both run, nearly every frame is doubled.
    let stamps = || comparison.shared.iter().map(|frame| frame.sample.stamp);
    let both_run = stamps().min()?..=stamps().max()?;
    let meanwhile = frames.iter().filter(|sightings| both_run.contains(&sightings[0].stamp)).count();
    let is_mostly_shared = 3 * repeated().count() >= frames.len() && 5 * repeated().count() >= 4 * meanwhile;

    let has_ip_ids = 2 * repeated().filter(|sightings| sightings[0].has_ip_id).count() > repeated().count();
    let is_left_to_the_parser = comparison.lag() < if has_ip_ids { QUICK_COPIES.0 } else { QUICK_COPIES.1 };
    let is_doubled = is_mostly_shared
        && if is_from_mergecap {
            comparison.shows_copies(true) || comparison.lag() < SECOND && has_ip_ids
        } else {
            // A capture of one direction has no exchanges, but a resend would have a new identification.
            let is_one_way = has_ip_ids && comparison.has_many_requests_alone() && comparison.lag() < SECOND;
            (comparison.shows_copies(true) && comparison.has_many_exchanges() || is_one_way)
                && !is_left_to_the_parser
        };
    let mut lags: Vec<_> = comparison.shared.iter().map(|frame| frame.lag.unsigned_abs()).collect();
    lags.sort_unstable();
    is_doubled.then(|| Rank {
        own: 0,
        points: points as u8,
        reach: lags[lags.len() * 99 / 100].saturating_mul(2).saturating_add(MILLISECOND),
        is_nested: comparison.is_nested(),
        is_certain: is_from_mergecap || has_ip_ids,
    })
}
