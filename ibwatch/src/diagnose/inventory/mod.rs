//! Which machines, ranks and jobs there are. Nothing of a run or a job outlives it.

mod jobs;
mod machines;
mod rank;
mod settings;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use ibwatch_common::wire::Address;
pub use jobs::{Job, JobId, Jobs};
pub use machines::{Machines, Origin};
pub use rank::{Change, Rank};
use settings::Settings;

use crate::model::{
    Instant, Limits, Moment,
    finding::Report,
    inventory::Attribution,
    names::Names,
    tick::{RunId, Tick},
};

pub struct Inventory {
    pub machines: Machines,
    pub jobs: Jobs,
    pub settings: Settings,
}

impl Inventory {
    pub fn new(names: Arc<Names>, limits: &Limits) -> Self {
        Self {
            machines: Machines::new(names, limits),
            jobs: Jobs::new(limits),
            settings: Settings::new(limits),
        }
    }

    pub fn note_settings(&mut self, tick: &Tick) {
        self.settings.version += u64::from(!tick.settings.is_empty() || !tick.ranks.is_empty());
        for port in &tick.settings {
            self.settings.note(&self.machines.origin(tick.run), tick.run, port);
        }
    }

    /// `reach` gives the ports that some have worked with, for a rank that does not name its peers.
    pub fn note_ranks(
        &mut self,
        tick: &Tick,
        clock: Moment,
        reach: impl Fn(&[Address]) -> BTreeSet<Address>,
    ) {
        if tick.ranks.is_empty() && tick.owners.is_empty() && tick.active_ranks.is_empty() {
            return;
        }
        let origin = self.machines.origin(tick.run);
        for row in &tick.ranks {
            self.jobs.note_rank(&origin, Rank::listed(row, tick.run, &self.machines, clock), &reach);
        }
        for (&pid, &packets) in
            tick.active_ranks.iter().zip(tick.rank_packets.iter().chain(std::iter::repeat(&0)))
        {
            self.jobs.note_activity(&origin, pid, packets, clock.instant_of(tick.time));
        }
        for row in &tick.owners {
            self.jobs.note_rank(&origin, Rank::changed(row, tick.run, &self.machines, clock), &reach);
        }
    }

    /// Returns the runs that are forgotten.
    pub fn forget(&mut self, now: Instant) -> Vec<RunId> {
        let runs = self.machines.forget(now);
        self.jobs.forget(&runs, now);
        self.settings.forget(&runs);
        self.settings.version += self.jobs.ended.len() as u64;
        runs
    }

    /// Whom a report that began at `since` is about. `run` is its reporter.
    pub fn attribute(&self, report: &Report, run: Option<RunId>, since: Instant) -> Attribution {
        let own_machine = || run.and_then(|run| self.machines.run(run)?.machine.clone());
        let name = |&address: &Address| self.machines.name(address).map(str::to_owned);
        if let Some(owner) =
            report.evidence.owner().filter(|_| report.culprits.is_empty() || report.ends.is_empty())
        {
            let machine = report.ends.first().and_then(|end| name(&end.address)).or_else(own_machine);
            return Attribution { machine, rank: owner.placement.rank, job: owner.placement.job.clone() };
        }
        let machine = match &report.culprits[..] {
            [] => report.evidence.port().and_then(|_| own_machine()),
            culprits => only(culprits.iter().map(name)).flatten(),
        };
        // A port's job is known only if it has just one, and its rank likewise.
        let ends: Vec<_> = report.ends.iter().map(|end| end.address).collect();
        let ports = if report.culprits.is_empty() { &ends } else { &report.culprits };
        let ranks: Vec<_> = self.jobs.ranks_on(ports, since).collect();
        let blames_a_rank = !report.culprits.is_empty() && report.evidence.traits().is_network != Some(true);
        let job = only(ranks.iter().map(|(job, _)| &job.name)).cloned().flatten();
        let rank = only(ranks.iter().map(|(job, rank)| (&job.name, rank.owner.placement.rank)))
            .filter(|_| blames_a_rank);
        Attribution { machine, rank: rank.and_then(|(_, number)| number), job }
    }
}

/// The value that all have.
pub fn only<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    values.next().filter(|first| values.all(|other| other == *first))
}
