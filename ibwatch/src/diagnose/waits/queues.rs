//! The waits that queues tell of, by the job of the rank that has them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{Job, JobId, MachineId, job::LinkId};
use crate::{
    diagnose::{
        inventory::{self, Inventory},
        thresholds::{FACT_WAIT, QUIET_TIME, TICK},
    },
    model::{
        Limit, Limits, Moment, TurnedAway,
        tick::{Basis, QueueRow, RunId, Tick},
    },
};

/// Eight ports with 16 peers each, on 4,096 machines.
const ROW_LIMIT: usize = 1 << 19;

pub struct QueueJobs {
    jobs: BTreeMap<JobId, Job>,
    /// The latest row of each path and rank. From these a job is built again when its ranks or machines turn out to be others.
    rows: HashMap<LinkId, Placed>,
    /// Those that are more than a client and its server.
    collective: BTreeSet<JobId>,
    refused: TurnedAway,
}

#[derive(Clone, Copy)]
struct Placed {
    row: QueueRow,
    run: RunId,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    job: JobId,
    /// Of the row's own port, and of its peer.
    machines: [MachineId; 2],
    is_older: bool,
}

/// Finds places by the inventory as it stands.
struct Placer<'a> {
    inventory: &'a Inventory,
    machines: HashMap<Address, MachineId>,
}

impl Placer<'_> {
    fn place(&mut self, run: RunId, row: &QueueRow) -> Option<Place> {
        let Inventory { machines, jobs, .. } = self.inventory;
        let (job, rank) = jobs.find(machines.origin(run), row.pid)?;
        let mut machine = |port| {
            *self
                .machines
                .entry(port)
                .or_insert_with(|| machines.siblings(port).into_iter().min().unwrap_or(port))
        };
        let is_older = rank.is_older_than_the_watch(machines);
        Some(Place { job, machines: [row.address, row.peer].map(&mut machine), is_older })
    }
}

impl QueueJobs {
    pub fn new(limits: &Limits) -> Self {
        let (jobs, rows, collective) = Default::default();
        Self { jobs, rows, collective, refused: limits.of(Limit::FabricPaths) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.collective.iter().filter_map(|&id| Some((id, self.get(id)?)))
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).filter(|job| !job.links.is_empty())
    }

    /// The inventory must have had these ticks.
    pub fn add(&mut self, ticks: &[Tick], inventory: &Inventory, clock: Moment) {
        let (now, mut placer) = (clock.instant(), Placer { inventory, machines: HashMap::default() });
        let has_news = ticks.iter().any(|tick| tick.instance.is_some() || !tick.ranks.is_empty());
        let mut changed = BTreeSet::new();
        if has_news || self.jobs.keys().any(|&id| !inventory.jobs.contains(id)) {
            changed = self.place_again(&mut placer, clock);
        }
        for (run, row) in ticks.iter().flat_map(|tick| tick.queues.iter().map(|row| (tick.run, row))) {
            let id = ([row.address, row.peer], row.pid);
            let known = self.rows.remove(&id).map(|known| known.place);
            let Some(place) = known.or_else(|| placer.place(run, row)) else { continue };
            if self.rows.len() >= ROW_LIMIT {
                self.refused.add(1);
                continue;
            }
            changed.extend(self.tell(row, place, clock));
            if row.receives.is_some() || row.sends.is_some() {
                self.rows.insert(id, Placed { row: row.without_counts(), run, place });
            }
        }
        let ended: BTreeSet<_> = ticks.iter().filter(|tick| tick.is_last).map(|tick| tick.run).collect();
        if !ended.is_empty() {
            changed.extend(self.lose_sight(&ended, inventory, clock));
        }

        for (id, job) in self.jobs.iter_mut().filter(|(id, job)| job.has_open_waits || changed.contains(id)) {
            job.share_out_waiting(now);
            if changed.contains(id) {
                job.end_tick(now);
            }
        }
        let is_collective = |id: &JobId| inventory.jobs.get(*id).is_some_and(inventory::Job::is_collective);
        self.collective = self.jobs.keys().copied().filter(is_collective).collect();
    }

    /// Returns the job, unless the row stays within a machine.
    fn tell(&mut self, row: &QueueRow, place: Place, clock: Moment) -> Option<JobId> {
        Some(place.machines).filter(|[own, peer]| own != peer)?;
        let began = row
            .receives
            .map_or(clock.instant(), |receives| clock.instant_of(receives.unchanged_since) + TICK);
        let job =
            self.jobs.entry(place.job).or_insert_with(|| Job::new(Basis::Queues, began.min(clock.instant())));
        job.queues.is_older |= place.is_older;
        job.add_queues(row, place.machines, clock);
        Some(place.job)
    }

    /// Returns the jobs that have changed.
    fn place_again(&mut self, placer: &mut Placer<'_>, clock: Moment) -> BTreeSet<JobId> {
        let (mut outdated, mut moved) = (BTreeSet::new(), BTreeSet::new());
        self.rows.retain(|&id, known| {
            let place = placer.place(known.run, &known.row);
            if place != Some(known.place) {
                outdated.insert(known.place.job);
                moved.insert(id);
            }
            place.map(|place| known.place = place).is_some()
        });
        self.jobs.retain(|id, _| !outdated.contains(id) && placer.inventory.jobs.contains(*id));
        let is_untold =
            |(id, known): &(&LinkId, &Placed)| moved.contains(id) || outdated.contains(&known.place.job);
        let untold: BTreeMap<_, _> =
            self.rows.iter().filter(is_untold).map(|(&id, &known)| (id, known)).collect();
        untold.into_values().filter_map(|known| self.tell(&known.row, known.place, clock)).collect()
    }

    /// The end of a log would look like a hang, as when `pdsh` asks one wave of machines after another. So only what had long
    /// stood still is believed to stay so.
    fn lose_sight(&mut self, runs: &BTreeSet<RunId>, inventory: &Inventory, clock: Moment) -> Vec<JobId> {
        let mut lost = Vec::new();
        for Placed { row, run, place } in self.rows.values_mut().filter(|known| runs.contains(&known.run)) {
            self.jobs.entry(place.job).and_modify(|job| job.queues.has_lost_sight = true);
            let end = inventory.machines.run(*run).map_or(clock.instant(), |run| run.latest);
            if let Some(receives) = row
                .receives
                .as_mut()
                .filter(|receives| end - clock.instant_of(receives.unchanged_since) < QUIET_TIME - FACT_WAIT)
            {
                (receives.open, receives.is_uncertain) = (0, true);
                lost.push((*row, *place));
            }
        }
        lost.into_iter().filter_map(|(row, place)| self.tell(&row, place, clock)).collect()
    }
}
