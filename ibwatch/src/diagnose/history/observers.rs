//! Which of the runs that see a path is believed, so that all counts once.

use smallvec::SmallVec;

use crate::{
    diagnose::{inventory::Machines, thresholds::FACT_WAIT},
    model::{
        Instant,
        tick::{PathRow, RunId},
    },
};

/// A path's two ends, and the mirrors on its way.
const OBSERVER_LIMIT: usize = 6;

/// One run's frames of a path, or its queues.
struct Observer {
    id: (RunId, bool),
    /// The path's packets and bytes, as far as this one can tell.
    counts: [u64; 2],
    sees_requests: bool,
    quickest_ns: Option<u64>,
    last_row: Instant,
}

impl Observer {
    /// The one nearest the requester sees the whole round trip, and every resend. Only a plain lead counts, since their
    /// ticks do not end together.
    fn sees_better_than(&self, other: &Self) -> bool {
        let kind = |one: &Self| (one.sees_requests, !one.id.1, one.id.1 && one.quickest_ns.is_some());
        let leads = |one: u64, other: u64| one / 5 > other / 4;
        let [own, others] = [self, other].map(|one| one.quickest_ns.unwrap_or(0));
        kind(self) > kind(other)
            || kind(self) == kind(other)
                && (leads(own, others) || !leads(others, own) && self.counts[0] / 2 > other.counts[0])
    }
}

#[derive(Default)]
pub struct Observers {
    /// The first is believed.
    all: SmallVec<[Observer; 1]>,
    /// The most that any has counted.
    counts: [u64; 2],
    first_row: Option<Instant>,
}

impl Observers {
    /// Returns the packets and bytes that no other has counted yet.
    pub fn add(&mut self, run: RunId, row: &PathRow, machines: &Machines, now: Instant) -> [u64; 2] {
        let Some(index) = self.find_or_add(run, row, machines, now) else { return [0; 2] };
        let observer = &mut self.all[index];
        let previous_row = std::mem::replace(&mut observer.last_row, now);
        observer.counts =
            [observer.counts[0].saturating_add(row.packets), observer.counts[1].saturating_add(row.bytes)];
        observer.sees_requests |= row.requests.is_some();
        observer.quickest_ns =
            observer.quickest_ns.into_iter().chain(row.round_trip.map(|trip| trip.min_ns)).min();
        let fresh = [0, 1].map(|kind| observer.counts[kind].saturating_sub(self.counts[kind]));
        self.counts = [0, 1].map(|kind| self.counts[kind] + fresh[kind]);

        let (believed, observer) = (&self.all[0], &self.all[index]);
        let has_missed_traffic = previous_row > believed.last_row + FACT_WAIT;
        let has_left = believed.last_row != now && !machines.is_running(believed.id.0);
        if has_left || has_missed_traffic || observer.sees_better_than(believed) {
            self.all.swap(0, index);
        }
        fresh
    }

    pub fn believes(&self, run: RunId, row: &PathRow) -> bool {
        self.all.first().is_some_and(|believed| believed.id == (run, row.from_queues))
    }

    /// The path's packets that a run has seen, and the most that any has.
    pub fn share_of(&self, run: RunId) -> [u64; 2] {
        let own = self.all.iter().find(|observer| observer.id == (run, false));
        [own.map_or(0, |own| own.counts[0]), self.counts[0]]
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.all.iter().map(|observer| observer.id.0)
    }

    fn find_or_add(&mut self, run: RunId, row: &PathRow, machines: &Machines, now: Instant) -> Option<usize> {
        let id = (run, row.from_queues);
        if let Some(index) = self.all.iter().position(|observer| observer.id == id) {
            return Some(index);
        }
        self.all.retain(|observer| observer.last_row == now || machines.is_running(observer.id.0));
        // One that joins late has missed what the others have counted, but for what they count beside it now.
        let has_seen_all =
            machines.run(run).is_some_and(|run| run.began <= *self.first_row.get_or_insert(now) + FACT_WAIT);
        let counts = match (self.all.is_empty(), has_seen_all) {
            (true, _) if !has_seen_all || self.first_row < Some(now - FACT_WAIT) => self.counts,
            (_, true) => [0; 2],
            (_, false) => {
                [self.counts[0].saturating_sub(row.packets), self.counts[1].saturating_sub(row.bytes)]
            }
        };
        let observer = Observer { id, counts, sees_requests: false, quickest_ns: None, last_row: now };
        (self.all.len() < OBSERVER_LIMIT).then(|| {
            self.all.push(observer);
            self.all.len() - 1
        })
    }
}
