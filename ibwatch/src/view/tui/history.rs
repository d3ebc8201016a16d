//! What the screen remembers for someone who arrives late: the total rate, and the verdicts that are over.

use std::collections::VecDeque;

use crate::{
    model::{finding::Finding, time::SECOND},
    view::verdicts::Folded,
};

/// How many points the chart remembers. Where they would cover less than the span, neighbours are merged.
const POINT_LIMIT: usize = 3600;
pub const SPAN: u64 = 900 * SECOND;
const VERDICT_LIMIT: usize = 100;

/// One or more intervals.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub elapsed: u64,
    pub bytes: u64,
    pub is_troubled: bool,
}

impl Point {
    pub fn join(self, other: &Self) -> Self {
        Self {
            elapsed: self.elapsed + other.elapsed,
            bytes: self.bytes + other.bytes,
            is_troubled: self.is_troubled || other.is_troubled,
        }
    }
}

#[derive(Clone, Default)]
pub struct History {
    /// The oldest first.
    pub points: VecDeque<Point>,
    /// The least time that a point covers.
    resolution: u64,
    /// Verdicts that are resolved or explain others, the newest first.
    verdicts: VecDeque<Finding>,
}

impl History {
    pub fn add(&mut self, point: Point) {
        if let Some(last) = self.points.back_mut().filter(|last| last.elapsed < self.resolution) {
            *last = last.join(&point);
            return;
        }
        if self.points.len() == POINT_LIMIT {
            let covered: u64 = self.points.iter().map(|point| point.elapsed).sum();
            if covered < SPAN {
                let pairs = self.points.make_contiguous().chunks(2);
                self.points = pairs.map(|pair| pair.iter().fold(Point::default(), Point::join)).collect();
                self.resolution = 2 * covered / POINT_LIMIT as u64;
            } else {
                self.points.pop_front();
            }
        }
        self.points.push_back(point);
    }

    /// An interval lists only the latest resolved findings, and those that a verdict explains can crowd it out.
    pub fn restore_verdicts(&mut self, findings: &mut Vec<Finding>) {
        for group in Folded::new(&*findings).verdicts.iter().rev() {
            let lead = group.lead;
            let is_kept = !lead.active || !group.explained.is_empty();
            match self.verdicts.iter_mut().find(|known| known.id == lead.id) {
                Some(known) => known.clone_from(lead),
                None if is_kept => self.verdicts.push_front(lead.clone()),
                None => {}
            }
        }
        self.verdicts.truncate(VERDICT_LIMIT);
        let is_missing = |known: &&Finding| findings.iter().all(|finding| finding.id != known.id);
        let missing: Vec<_> = self.verdicts.iter().filter(is_missing).cloned().collect();
        findings.extend(missing.into_iter().map(|finding| Finding { active: false, ..finding }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_intervals_still_cover_a_quarter_of_an_hour() {
        let mut history = History::default();
        for _ in 0..100_000 {
            history.add(Point { elapsed: SECOND / 100, bytes: 1, is_troubled: false });
        }
        let all = history.points.iter().fold(Point::default(), Point::join);
        assert_eq!((all.elapsed, all.bytes), (1000 * SECOND, 100_000));
        assert!(history.points.len() <= POINT_LIMIT);
    }
}
