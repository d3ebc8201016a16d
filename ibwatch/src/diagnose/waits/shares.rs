//! Each machine's share of its job's waiting, over time. No rule reads it; the views draw it.

use std::collections::{BTreeMap, VecDeque};

use super::MachineId;
use crate::{
    diagnose::thresholds::TICK,
    model::{Duration, Instant},
};

/// Columns are merged in pairs until they are this long, and from then on the oldest gives way.
const COLUMN_LIMIT: usize = 64;
const LONGEST_COLUMN: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Shares {
    /// Seconds for which the others waited for a machine, less those for which it waited itself.
    columns: VecDeque<BTreeMap<MachineId, f32>>,
    pub column: Duration,
    /// Of the last column.
    pub end: Instant,
}

impl Shares {
    pub fn new(now: Instant) -> Self {
        Self { columns: VecDeque::new(), column: TICK, end: now - TICK }
    }

    /// The column that has the tick which ends `now`.
    pub fn at(&mut self, now: Instant) -> &mut BTreeMap<MachineId, f32> {
        self.end = self.end.max(now - LONGEST_COLUMN * COLUMN_LIMIT as u64);
        while self.end + TICK / 2 < now || self.columns.is_empty() {
            if self.columns.len() == COLUMN_LIMIT && self.column < LONGEST_COLUMN {
                let mut halves = std::mem::take(&mut self.columns).into_iter();
                while let Some((mut first, second)) = halves.next().zip(halves.next()) {
                    for (machine, time) in second {
                        *first.entry(machine).or_default() += time;
                    }
                    self.columns.push_back(first);
                }
                self.column = self.column * 2;
            }
            self.columns.drain(..usize::from(self.columns.len() == COLUMN_LIMIT));
            self.columns.push_back(BTreeMap::new());
            self.end = self.end + self.column;
        }
        let last = self.columns.len() - 1;
        &mut self.columns[last]
    }

    /// Waits cancel along a chain, so what remains is shared out. Less than one wait at a time is noise, and is not scaled up.
    pub fn percentages(&self) -> BTreeMap<MachineId, Vec<u8>> {
        let mut rows = BTreeMap::new();
        for (index, column) in self.columns.iter().enumerate() {
            let whole =
                column.values().map(|time| time.max(0.0)).sum::<f32>().max(self.column.nanos() as f32 / 1e9);
            for (&machine, time) in column {
                rows.entry(machine).or_insert_with(|| vec![0; self.columns.len()])[index] =
                    (100.0 * time / whole) as u8;
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::testing::host;

    #[test]
    fn longer_columns_keep_each_share_in_its_place() {
        let start = Instant::from_nanos(1 << 40);
        let mut shares = Shares::new(start + TICK);
        for second in 1..=256 {
            *shares.at(start + TICK * second).entry(host(u32::from(second > 128))).or_default() += 1.0;
        }
        let rows = shares.percentages();
        assert_eq!((shares.column, shares.end), (TICK * 4, start + TICK * 256));
        assert_eq!(
            [&rows[&host(0)], &rows[&host(1)]],
            [&[[100; 32], [0; 32]].concat(), &[[0; 32], [100; 32]].concat()]
        );
    }
}
