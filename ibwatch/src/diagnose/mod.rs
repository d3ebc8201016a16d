//! The half that diagnoses. It reads ticks and nothing else, so it serves one instance and many logs alike.
//!
//! The [`inventory`] learns from them which machines, ranks and jobs there are, the [`history`] what each path has
//! carried, and [`waits`] who waits for whom. The [`rules`] read all three. What they detect and what the ticks report meet in the [`store`].

mod history;
mod inventory;
mod rules;
mod store;
mod summary;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod thresholds;
mod waits;

use std::sync::Arc;

use history::History;
use inventory::Inventory;
use rules::{Context, Rule};
use store::{Reporter, Store};
use waits::Waits;

use crate::model::{
    Limit, Limits, Moment, Queue, TurnedAway,
    fabric::PAIR_LIMIT,
    finding::{Finding, OpenReports},
    inventory::Job,
    names::Names,
    tick::Tick,
};

/// Both directions of every pair, as two instances see them.
const UNJUDGED_ROWS: usize = 4 * PAIR_LIMIT;
/// A job that ends has a note for each of its ranks.
const OPEN_LIMIT: usize = 32_768;
/// How many jobs that have ended a summary still lists.
const PAST_JOBS: usize = 256;

pub struct Diagnosis {
    inventory: Inventory,
    history: History,
    waits: Waits,
    rules: Vec<Box<dyn Rule>>,
    /// Of the rules.
    open: OpenReports,
    store: Store,
    past_jobs: Queue<Job>,
    /// Since the last judgement.
    waiting: Vec<Tick>,
    waiting_rows: usize,
    unread_rows: TurnedAway,
    /// The traffic of the last judgement, in which all counts once.
    traffic: Tick,
    now: Moment,
}

impl Diagnosis {
    pub fn new(names: Arc<Names>, limits: &Limits) -> Self {
        Self {
            inventory: Inventory::new(names, limits),
            history: History::new(limits),
            waits: Waits::new(limits),
            rules: rules::all(limits),
            open: OpenReports::new(limits, OPEN_LIMIT),
            store: Store::new(limits),
            past_jobs: Queue::new(limits.of(Limit::Jobs), PAST_JOBS),
            waiting: Vec::new(),
            waiting_rows: 0,
            unread_rows: limits.of(Limit::Digests),
            traffic: Tick::default(),
            now: Moment::default(),
        }
    }

    /// Its times must be by the clock of the next judgement.
    pub fn take(&mut self, mut tick: Tick) {
        self.waiting_rows += tick.paths.len();
        if self.waiting_rows > UNJUDGED_ROWS {
            self.unread_rows.add(std::mem::take(&mut tick.paths).len() as u64);
        }
        self.waiting.push(tick);
    }

    /// Applies the rules, about once a second. Returns the findings that were raised, became graver, were explained or
    /// resolved, with causes before their effects. After the last, no more will be seen.
    pub fn judge(&mut self, now: Moment, is_last: bool) -> Vec<Finding> {
        let mut ticks = std::mem::take(&mut self.waiting);
        (self.now, self.waiting_rows) = (now, 0);
        ticks.retain(|tick| self.inventory.machines.note_run(tick, now));
        let changed;
        (self.traffic, changed) = self.history.add(&mut ticks, &self.inventory.machines, now);
        self.waits.add(&self.traffic, &self.inventory.machines, now);
        for tick in &mut ticks {
            self.inventory.note_settings(tick);
            self.inventory.note_ranks(tick, now, |ports| self.history.reach(ports, now.instant()));
            for report in tick.reports.drain(..) {
                self.store.take(Reporter::Run(tick.run), report, &self.inventory, now);
            }
            if tick.is_last {
                self.store.note_end(tick.run);
            }
        }
        for run in self.inventory.forget(now.instant()) {
            self.store.forget(run, now);
        }
        for (id, job) in std::mem::take(&mut self.inventory.jobs.ended) {
            self.listed(id, &job).into_iter().for_each(|job| self.past_jobs.push(job));
        }
        self.waits.of_ranks.add(&ticks, &self.inventory, now);

        let (traffic, history, inventory, store) =
            (&self.traffic, &self.history, &self.inventory, &self.store);
        let context = Context {
            now: now.instant(),
            clock: now,
            is_last,
            traffic,
            changed: &changed,
            history,
            waits: &self.waits,
            inventory,
            store,
        };
        let mut detections: Vec<_> = self.rules.iter_mut().flat_map(|rule| rule.judge(&context)).collect();
        // A cause comes first, so that what it explains need not be raised at all.
        detections.sort_by_key(|detection| detection.report.evidence.kind());
        for detection in detections {
            if self.open.get(&detection.report.key()).is_some()
                || !self.store.makes_needless(&detection, inventory)
            {
                self.open.add(now.instant(), detection);
                self.open
                    .take_changes()
                    .into_iter()
                    .for_each(|report| self.store.take(Reporter::Rules, report, inventory, now));
            }
        }
        self.open.end_lapsed(now.instant());
        self.open
            .take_changes()
            .into_iter()
            .for_each(|report| self.store.take(Reporter::Rules, report, inventory, now));
        self.store.settle(now.instant())
    }

    pub fn traffic(&self) -> &Tick {
        &self.traffic
    }

    /// Frees that before the next tick is made, since each may take many megabytes.
    pub fn forget_traffic(&mut self) {
        self.traffic = Tick::default();
    }
}
