//! Counts that are scaled up from samples, and how far they can be trusted.

use std::ops::AddAssign;

use ibwatch_common::layout::{Counter, Counters, Protocol};

use crate::model::{
    End, Row, Scope, Span,
    switches::{Sampled, Uncertainty},
};

/// Standard deviations, for 999 times in 1,000.
const CONFIDENCE: f64 = 3.3;
/// One sample adds no more to a count, whatever it claims.
const SAMPLE_LIMIT: u64 = 1 << 48;
const ESTIMATED: [Counter; 2] = [Counter::PACKETS, Counter::BYTES];

#[derive(Clone, Default)]
pub struct Estimate {
    pub counters: Counters,
    pub samples: u64,
    pub seen: Option<Span>,
    /// Of the packets and the bytes.
    variances: [f64; 2],
}

pub fn scaled(count: u64, weight: u64) -> u64 {
    count.saturating_mul(weight).min(SAMPLE_LIMIT)
}

impl Estimate {
    /// Horvitz and Thompson's, for one frame that had a chance of one in `weight`.
    pub fn of(frame: &Counters, weight: u64, seen: Span) -> Self {
        let spread = weight as f64 * (weight as f64 - 1.0);
        Self {
            counters: Counters(frame.0.map(|count| scaled(count, weight))),
            samples: 1,
            seen: Some(seen),
            variances: ESTIMATED.map(|counter| spread * (frame[counter] as f64).powi(2)),
        }
    }

    /// The wider side of Wilson's interval, which holds for a few samples too.
    pub fn uncertainty(&self) -> Uncertainty {
        let [packets, bytes] = std::array::from_fn(|index| {
            let variance = self.variances[index];
            let shift = CONFIDENCE.powi(2) * variance / (2.0 * self.counters[ESTIMATED[index]].max(1) as f64);
            (shift + (CONFIDENCE.powi(2) * variance + shift.powi(2)).sqrt()).ceil() as u64
        });
        Uncertainty { packets, bytes, samples: self.samples }
    }
}

impl AddAssign<&Self> for Estimate {
    fn add_assign(&mut self, other: &Self) {
        self.counters += &other.counters;
        self.samples += other.samples;
        Span::extend(&mut self.seen, other.seen);
        self.variances = [0, 1].map(|index| self.variances[index] + other.variances[index]);
    }
}

/// Of one direction of traffic.
#[derive(Default)]
pub struct Estimates {
    pub total: Estimate,
    interval: Option<Box<Estimate>>,
}

impl Estimates {
    pub fn add(&mut self, estimate: &Estimate) {
        self.total += estimate;
        **self.interval.get_or_insert_default() += estimate;
    }

    pub fn close_interval(&mut self) {
        self.interval = None;
    }

    pub fn over(&self, scope: Scope) -> Option<&Estimate> {
        if scope.is_interval() { self.interval.as_deref() } else { Some(&self.total) }
    }

    pub fn bytes(&self, scope: Scope) -> u64 {
        self.over(scope).map_or(0, |estimate| estimate.counters[Counter::BYTES])
    }
}

pub fn row(ends: [End; 2], protocol: Option<Protocol>, directions: [&Estimates; 2], scope: Scope) -> Row {
    let sum = |[mut out, back]: [Estimate; 2]| {
        out += &back;
        out
    };
    let spans = directions.map(|direction| direction.over(scope).cloned().unwrap_or_default());
    let total = sum(directions.map(|direction| direction.total.clone()));
    let row = Row::new(
        ends,
        protocol,
        spans.each_ref().map(|span| span.counters.into()),
        Some(total.counters.into()),
        total.seen,
    );
    Row {
        sampled: Some(Box::new(Sampled { uncertainty: Some(sum(spans).uncertainty()), path: Vec::new() })),
        ..row
    }
}

/// The entries of a table that a snapshot lists, given those that changed in the interval and all by recency.
pub fn listed<R: Ord>(
    scope: Scope,
    changed: &[usize],
    newest_first: impl Iterator<Item = usize>,
    rank: impl Fn(usize) -> R,
) -> Vec<usize> {
    let mut listed: Vec<_> = match scope {
        Scope::Changes => changed.to_vec(),
        Scope::Present | Scope::Run => newest_first.collect(),
        Scope::Status => Vec::new(),
    };
    listed.sort_by_cached_key(|&index| std::cmp::Reverse(rank(index)));
    listed.truncate(if scope.is_interval() { Scope::INTERVAL_ROWS } else { usize::MAX });
    listed
}
