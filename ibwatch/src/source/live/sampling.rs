//! Sets the probe's sampling levels, so that its records stay within their budget.
//!
//! Nothing is sampled until a second's worth of the budget has been overspent. The budget is then
//! shared out evenly, so that a quiet pair of hosts is not thinned because of a loud one. The records that only time
//! waits have a budget of their own, which lengthens their quantum.

use anyhow::Result;
use aya::maps::{Array, MapData};
use ibwatch_common::{
    layout::{Record, TransportRecord},
    parser::sampling::{CLASSES, DOUBLINGS_AT, HIGHEST_LEVEL, class},
};

use super::probe::Probe;
use crate::{model::time::MILLISECOND, units::per_second};

const PERIOD: u64 = 100 * MILLISECOND;
/// When the budget is overspent, levels are set after as little as this.
const SHORTEST_PERIOD: u64 = 5 * MILLISECOND;

/// Records a second that only time waits: those of 400 busy flows in the shortest quantum.
const WAITS_BUDGET: f64 = 100_000.0;

pub struct Sampling {
    in_probe: Array<MapData, [u8; CLASSES]>,
    /// Records a second; 0 for no limit.
    budget: f64,
    /// What is left of the budget, up to one second's worth.
    credit: f64,
    levels: [u8; CLASSES],
    /// Since the period began.
    counts: [u64; CLASSES],
    records: u64,
    for_waits: u64,
    doublings: u8,
    period_start: u64,
    lost_before: u64,
    pub has_been_active: bool,
}

impl Sampling {
    pub fn new(probe: &mut Probe, budget: u64, now: u64) -> Result<Self> {
        Ok(Self {
            in_probe: probe.take_map(".data.sampling")?.try_into()?,
            budget: budget as f64,
            credit: budget as f64,
            levels: [0; CLASSES],
            counts: [0; CLASSES],
            records: 0,
            for_waits: 0,
            doublings: 0,
            period_start: now,
            lost_before: 0,
            has_been_active: false,
        })
    }

    pub fn is_active(&self) -> bool {
        self.levels != [0; CLASSES]
    }

    pub fn count(&mut self, record: Record<'_>) {
        if matches!(record, Record::Transport(record) if record.has(TransportRecord::ONLY_FOR_WAITS)) {
            self.for_waits += 1;
        } else if matches!(
            record,
            Record::Transport(_) | Record::Fpdu(_) | Record::Command(_) | Record::TcpAck(_)
        ) {
            self.counts[usize::from(class(&record.head().key))] += 1;
            self.records += 1;
        }
    }

    /// `lost` tells how many records have found the ring full.
    pub fn adjust(&mut self, now: u64, lost: impl FnOnce() -> u64) {
        let elapsed = now.saturating_sub(self.period_start);
        let is_urgent = !self.is_active() && self.records as f64 > self.credit && elapsed >= SHORTEST_PERIOD;
        if self.budget == 0.0 || (elapsed < PERIOD && !is_urgent) {
            return;
        }
        let lost = lost();
        let offered = self.records + lost.saturating_sub(std::mem::replace(&mut self.lost_before, lost));
        self.credit =
            (self.credit + self.budget * elapsed as f64 / 1e9 - offered as f64).clamp(0.0, self.budget);

        if self.credit == 0.0 || self.is_active() {
            let scale = per_second(offered, elapsed) / self.records.max(1) as f64;
            let demands =
                std::array::from_fn(|class| (self.counts[class] << self.levels[class]) as f64 * scale);
            let share = fair_share(&demands, self.budget);
            for (level, demand) in self.levels.iter_mut().zip(demands) {
                // A high level sees too few records to trust a sudden calm, so it steps down slowly.
                *level = ((demand / share).log2().ceil() as u8).clamp(level.saturating_sub(1), HIGHEST_LEVEL);
            }
            self.doublings = match per_second(self.for_waits, elapsed) / WAITS_BUDGET {
                1.0.. => (self.doublings + 1).min(u8::MAX >> DOUBLINGS_AT),
                0.25.. => self.doublings,
                _ => self.doublings.saturating_sub(1),
            };
            let settings = self.levels.map(|level| level | self.doublings << DOUBLINGS_AT);
            if let Err(error) = self.in_probe.set(0, settings, 0) {
                log::warn!(
                    "cannot set the probe's sampling: {error}; records that overflow are counted as lost"
                );
            }
            self.has_been_active |= self.is_active();
        }
        (self.counts, self.records, self.for_waits, self.period_start) = ([0; CLASSES], 0, 0, now);
    }
}

/// The highest rate to which the demands can be capped without their sum exceeding the budget.
fn fair_share(demands: &[f64; CLASSES], mut budget: f64) -> f64 {
    let mut rising = *demands;
    rising.sort_by(f64::total_cmp);
    for (index, demand) in rising.into_iter().enumerate() {
        let share = budget / (CLASSES - index) as f64;
        if demand > share {
            return share;
        }
        budget -= demand;
    }
    f64::INFINITY
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_pairs_keep_all_and_loud_ones_share_the_rest() {
        let mut demands = [0.0; CLASSES];
        demands[..3].copy_from_slice(&[100.0, 5000.0, 9000.0]);
        assert!((fair_share(&demands, 1000.0) - 450.0).abs() < 1e-9);
        assert!(fair_share(&demands, 20_000.0).is_infinite());
    }
}
