//! What led up to a hang. It is kept apart from the latest ticks, since other jobs and storage push those out.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use ibwatch_common::wire::Address;

use crate::model::{
    Duration, Timestamp,
    tick::{PathRow, Place, QueueRow, RankRow, Tick},
    time::{LAPSE, TROUBLE_LIMIT},
};

/// Eight ports with 32 peers each. A pair's rows cover a dozen steps, or seconds.
const PAIR_LIMIT: usize = 256;
const ROWS_PER_PAIR: usize = 24;
/// How many rows go out, over all pairs.
const ROW_LIMIT: usize = 2048;
/// A pair has gone quiet after this long. Rows that come later still, such as of keep-alives, tell nothing of why.
const QUIET: Duration = Duration::from_secs(5);

/// The last rows of each pair of ports that a job has used.
#[derive(Clone, Default)]
pub struct LeadUp(BTreeMap<[Address; 2], Arc<Pair>>);

#[derive(Clone, Default)]
struct Pair {
    rows: VecDeque<(Place, Timestamp, PathRow)>,
    last_message: Duration,
}

impl LeadUp {
    pub fn add(&mut self, tick: &Tick) {
        let now = tick.place.steady_ns;
        let has_room = self.0.len() < PAIR_LIMIT;
        self.0.retain(|_, pair| {
            let is_waiting = || {
                pair.rows.iter().rev().take(2).any(|(.., row)| row.waits.is_some_and(|waits| waits.open != 0))
            };
            (now - pair.last_message).nanos() < if has_room || is_waiting() { TROUBLE_LIMIT } else { LAPSE }
        });
        for row in &tick.paths {
            let ends = [row.source.min(row.destination), row.source.max(row.destination)];
            let has_messages =
                row.waits.map_or(row.from_queues && row.packets != 0, |waits| waits.messages != 0);
            if has_messages && self.0.len() < PAIR_LIMIT {
                self.0.entry(ends).or_default();
            }
            if let Some(pair) =
                self.0.get_mut(&ends).filter(|pair| has_messages || now - pair.last_message < QUIET)
            {
                let pair = Arc::make_mut(pair);
                pair.last_message = if has_messages { now } else { pair.last_message };
                pair.rows.drain(..usize::from(pair.rows.len() == ROWS_PER_PAIR));
                pair.rows.push_back((tick.place, tick.time, row.clone()));
            }
        }
    }

    pub fn quiet(&self, now: Duration) -> Self {
        let quiet = self.0.iter().filter(|(_, pair)| now - pair.last_message >= QUIET);
        Self(quiet.map(|(&ends, pair)| (ends, pair.clone())).collect())
    }

    /// What stands in for the ticks up to `missing`: the last rows of these pairs, and the ranks. A rank that has stood still since
    /// before then comes at that time, with its queues.
    pub fn excerpts(&self, standing: &Tick, missing: Place) -> impl Iterator<Item = Tick> {
        let mut ticks = BTreeMap::<Duration, Tick>::new();
        let blank = |place: Place, time| Tick {
            time,
            place: Place { part: Place::EXCERPT, ..place },
            ..standing.empty()
        };
        for pair in self.0.values() {
            let latest = pair.rows.iter().rev().take(ROW_LIMIT / self.0.len());
            for &(place, time, ref row) in latest.filter(|(place, ..)| *place <= missing) {
                ticks.entry(place.steady_ns).or_insert_with(|| blank(place, time)).paths.push(row.clone());
            }
        }
        let began = Timestamp(standing.time.0.saturating_sub(standing.place.steady_ns.nanos()));
        let end = began.after(missing.steady_ns.nanos());
        for rank in standing.ranks.iter().filter(|rank| rank.first_seen <= end) {
            let time = rank.last_active.unwrap_or(end).min(end);
            let place = Place { steady_ns: Duration::from_nanos(time.age_of(began)), ..missing };
            let tick = ticks.entry(place.steady_ns).or_insert_with(|| blank(place, time));
            tick.queues.extend(standing.queues.iter().filter(|row| has_stood_still(row, rank, end)));
            tick.ranks.push(rank.clone());
        }
        ticks.into_values()
    }
}

fn has_stood_still(row: &QueueRow, rank: &RankRow, since: Timestamp) -> bool {
    let changed = row.receives.map(|receives| receives.unchanged_since).or(rank.last_active);
    rank.owner.pid == Some(row.pid) && changed < Some(since)
}
