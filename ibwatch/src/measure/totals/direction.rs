//! The figures of one direction of traffic, and the rows that are made of two.

use std::{cmp::Reverse, ops::AddAssign};

use ibwatch_common::layout::{Counter, Protocol};

use crate::model::{End, Row, Scope, Seen, Traffic, TrafficStats};

#[derive(Clone, Default)]
pub struct Direction {
    pub total: TrafficStats,
    pub seen: Seen,
    /// Only while it has traffic in the current interval.
    interval: Option<Box<TrafficStats>>,
}

impl Direction {
    pub fn add(&mut self, traffic: &Traffic, keeps_interval: bool) {
        self.total += &traffic.stats;
        if keeps_interval {
            **self.interval.get_or_insert_default() += &traffic.stats;
        }
        self.seen = self.seen.join(traffic.seen);
    }

    pub fn close_interval(&mut self) {
        self.interval = None;
    }

    pub fn packets(&self) -> u64 {
        self.total.counters[Counter::PACKETS]
    }

    pub fn operations(&self) -> u64 {
        self.total.operations()
    }

    pub fn over(&self, scope: Scope) -> Option<&TrafficStats> {
        if scope.is_interval() { self.interval.as_deref() } else { Some(&self.total) }
    }

    /// Puts what each has counted of the other's requests under the requester.
    pub fn exchange_feedback(&mut self, other: &mut Self) {
        let take = |one: &mut Self| {
            (one.total.take_feedback(), one.interval.as_mut().and_then(|stats| stats.take_feedback()))
        };
        let feedback = [take(other), take(self)];
        for (requester, (total, interval)) in [self, other].into_iter().zip(feedback) {
            if let Some(total) = &total {
                requester.total.counters += total;
            }
            if let Some(interval) = &interval {
                requester.interval.get_or_insert_default().counters += interval;
            }
        }
    }
}

impl AddAssign<&Self> for Direction {
    fn add_assign(&mut self, other: &Self) {
        self.total += &other.total;
        if let Some(interval) = &other.interval {
            **self.interval.get_or_insert_default() += interval;
        }
        self.seen = self.seen.join(other.seen);
    }
}

/// Whether the second of two directions should come first in their row: it makes more requests.
pub fn is_reversed(ends: [End; 2], [out, back]: [&Direction; 2]) -> bool {
    (back.operations(), ends[0]) > (out.operations(), ends[1])
}

pub fn row(ends: [End; 2], protocol: Option<Protocol>, directions: [&Direction; 2], scope: Scope) -> Row {
    let [out, back] = directions;
    let total = scope.is_interval().then(|| out.total.plus(&back.total));
    let figures = directions.map(|direction| direction.over(scope).cloned().unwrap_or_default());
    Row::new(ends, protocol, figures, total, out.seen.join(back.seen).span())
}

/// Sorts first what deserves attention first: trouble, and then bytes.
pub type Rank = Reverse<(bool, u64)>;

pub fn rank<'a>(all: impl IntoIterator<Item = &'a TrafficStats>) -> Rank {
    let add = |(troubled, bytes), stats: &TrafficStats| {
        (troubled || stats.troubles() != 0, bytes + stats.counters[Counter::BYTES])
    };
    Reverse(all.into_iter().fold((false, 0), add))
}

/// The entries that make the list, of which an interval has few.
pub fn listed(mut ranked: Vec<(Rank, usize)>, scope: Scope) -> impl ExactSizeIterator<Item = usize> {
    if scope.is_interval() && ranked.len() > Scope::INTERVAL_ROWS {
        ranked.select_nth_unstable_by_key(Scope::INTERVAL_ROWS, |(rank, _)| *rank);
        ranked.truncate(Scope::INTERVAL_ROWS);
    }
    ranked.into_iter().map(|(_, index)| index)
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_cached_key(|row| (rank(&row.directions), row.ends, row.protocol));
    rows
}

/// Which entries of a table a snapshot looks at, given those that changed in the interval and all by recency.
pub fn in_scope(
    scope: Scope,
    changed: impl Iterator<Item = usize>,
    newest_first: impl Iterator<Item = usize>,
) -> Vec<usize> {
    match scope {
        Scope::Changes => changed.collect(),
        Scope::Present => newest_first.take(2 * Scope::INTERVAL_ROWS).chain(changed).collect(),
        Scope::Status => Vec::new(),
        Scope::Run => newest_first.collect(),
    }
}
