//! Who waits for whom, in each job. A machine's ranks meet out of sight, so the waits
//! of all its ports are joined.
//!
//! The culprit is waited for, and itself waits for nobody. [`hang`] asks that of waits that stay open, and [`pace`] of
//! those that recur.

pub mod hang;
mod job;
mod link;
pub mod pace;
mod queues;
mod shares;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;
pub use job::{Job, Machine};
pub use link::Link;
pub use queues::QueueJobs;

use super::{
    inventory::Machines,
    thresholds::{QUIET_AT_THE_END, QUIET_TIME, TROUBLE_LIMIT},
};
use crate::model::{
    Instant, Limit, Limits, Moment, TurnedAway,
    fabric::PAIR_LIMIT,
    tick::{Basis, PathRow, Tick},
};

/// That of the inventory where queues tell, and else a number beyond all of those.
pub type JobId = u64;
const FIRST_ON_THE_WIRE: JobId = 1 << 62;
/// A machine goes by the lowest of its addresses.
pub type MachineId = Address;

pub struct Waits {
    jobs: BTreeMap<JobId, Job>,
    /// Waits that are known in different ways are not joined. The jobs' links bound these two.
    of_port: HashMap<(Basis, Address), MachineId>,
    of_machine: HashMap<(Basis, MachineId), JobId>,
    links: usize,
    /// Queues say whose they are, so these need not be found by whom they talk to.
    pub of_ranks: QueueJobs,
    last_id: JobId,
    refused: TurnedAway,
}

impl Waits {
    pub fn new(limits: &Limits) -> Self {
        let (jobs, of_port, of_machine, links) = Default::default();
        Self {
            jobs,
            of_port,
            of_machine,
            links,
            of_ranks: QueueJobs::new(limits),
            last_id: FIRST_ON_THE_WIRE,
            refused: limits.of(Limit::FabricPaths),
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.jobs.iter().map(|(&id, job)| (id, job)).chain(self.of_ranks.iter())
    }

    pub fn job_of(&self, port: Address) -> Option<&Job> {
        self.jobs.get(&self.best_of(port)?.0)
    }

    /// Whether what a port did at that time was part of a job whose waits are known.
    pub fn covers(&self, port: Address, at: Instant) -> bool {
        self.job_of(port).is_some_and(|job| at - job.last_message < QUIET_TIME)
    }

    /// In `traffic`, all counts once.
    pub fn add(&mut self, traffic: &Tick, machines: &Machines, clock: Moment) {
        let (now, mut changed) = (clock.instant(), Vec::new());
        for row in &traffic.paths {
            self.drop_outdated(row, machines, now);
        }
        for row in &traffic.paths {
            let (Some(waits), path) = (&row.waits, [row.source, row.destination]) else { continue };
            let link = match self.link_mut(waits.basis, path) {
                Some(known) => Some(known),
                None => self.join(waits.basis, path, machines, now),
            };
            if let Some(link) = link {
                link.add(waits, clock);
                changed.extend(Some((waits.basis, row.source)).filter(|port| changed.last() != Some(port)));
            }
        }
        for row in &traffic.paths {
            if let Some((loss, job)) =
                row.loss.as_deref().and_then(|loss| Some((loss, self.job_mut(row.source)?.0)))
            {
                job.add_stall(loss.stall_ns);
            }
        }
        for row in traffic.timings.iter().filter(|row| row.idle_ns != 0) {
            self.job_mut(row.address)
                .into_iter()
                .for_each(|(job, machine)| job.add_timing(machine, row, now));
        }
        let changed: BTreeSet<_> =
            changed.into_iter().filter_map(|(basis, port)| self.id_of(basis, port)).collect();
        for (id, job) in self.jobs.iter_mut().filter(|(id, job)| job.has_open_waits || changed.contains(id)) {
            job.share_out_waiting(now);
            if changed.contains(id) {
                job.end_tick(now);
            }
        }
        let old =
            self.jobs.iter().filter(|(_, job)| now - job.last_message >= TROUBLE_LIMIT).map(|(&id, _)| id);
        old.collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
    }

    fn id_of(&self, basis: Basis, port: Address) -> Option<JobId> {
        self.of_machine.get(&(basis, *self.of_port.get(&(basis, port))?)).copied()
    }

    fn link_mut(&mut self, basis: Basis, path: [Address; 2]) -> Option<&mut Link> {
        let id = self.id_of(basis, path[0])?;
        self.jobs.get_mut(&id)?.links.get_mut(&(path, 0)).map(Box::as_mut)
    }

    /// The job of a port whose waits are known best.
    fn best_of(&self, port: Address) -> Option<(JobId, MachineId)> {
        let of = |basis| self.id_of(basis, port).zip(self.of_port.get(&(basis, port)).copied());
        of(Basis::ClearToSend).or_else(|| of(Basis::Exchange))
    }

    fn job_mut(&mut self, port: Address) -> Option<(&mut Job, MachineId)> {
        let (id, machine) = self.best_of(port)?;
        Some((self.jobs.get_mut(&id)?, machine))
    }

    fn machine(&self, basis: Basis, port: Address, machines: &Machines) -> MachineId {
        let known = self.of_port.get(&(basis, port)).copied();
        known.or_else(|| machines.siblings(port).into_iter().min()).unwrap_or(port)
    }

    /// A quiet job is over once new connections work on its machines. And one whose waits are no longer counted, or are
    /// known in another way, would seem to be quiet.
    fn drop_outdated(&mut self, row: &PathRow, machines: &Machines, now: Instant) {
        let path = [row.source, row.destination];
        let mut outdated = Vec::new();
        if let Some(basis) = row.waits.filter(|waits| waits.is_new).map(|waits| waits.basis) {
            let ids = path
                .iter()
                .filter_map(|&port| self.of_machine.get(&(basis, self.machine(basis, port, machines))));
            let is_quiet = |job: &Job| now - job.last_message > QUIET_AT_THE_END.max(job.usual_quiet());
            outdated.extend(ids.filter(|id| self.jobs.get(id).is_some_and(is_quiet)));
        }
        if row.requests.is_some_and(|requests| requests.count != 0) {
            let others = [Basis::ClearToSend, Basis::Exchange].into_iter();
            let others = others.filter(|&basis| row.waits.is_none_or(|waits| waits.basis != basis));
            let ids = others.filter_map(|basis| self.id_of(basis, row.source));
            outdated.extend(
                ids.filter(|id| self.jobs.get(id).is_some_and(|job| job.links.contains_key(&(path, 0)))),
            );
        }
        for id in outdated {
            self.remove(id);
        }
    }

    /// Makes one job of those at a new path's two ends. None if there is no room for the path, or it stays within a machine.
    fn join(
        &mut self,
        basis: Basis,
        path: [Address; 2],
        machines: &Machines,
        now: Instant,
    ) -> Option<&mut Link> {
        if self.links >= PAIR_LIMIT {
            self.refused.add(1);
            return None;
        }
        let ends =
            Some(path.map(|port| self.machine(basis, port, machines))).filter(|[one, other]| one != other)?;
        let ids: BTreeSet<_> =
            ends.iter().filter_map(|&machine| self.of_machine.get(&(basis, machine)).copied()).collect();
        let largest = ids.iter().copied().max_by_key(|id| self.jobs.get(id).map(|job| job.links.len()));
        self.last_id += u64::from(largest.is_none());
        let id = largest.unwrap_or(self.last_id);
        let other = ids.into_iter().find(|&other| other != id).and_then(|other| self.jobs.remove(&other));
        let job = self.jobs.entry(id).or_insert_with(|| Job::new(basis, now));
        if let Some(other) = other {
            self.of_machine.extend(other.machines.keys().map(|&machine| ((basis, machine), id)));
            job.absorb(other);
        }
        self.of_port.extend(path.map(|port| (basis, port)).into_iter().zip(ends));
        self.of_machine.extend(ends.map(|machine| ((basis, machine), id)));
        self.links += 1;
        Some(job.connect((path, 0), ends, now))
    }

    fn remove(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.links -= job.links.len();
        job.machines.keys().for_each(|&machine| _ = self.of_machine.remove(&(job.basis, machine)));
        job.ports().for_each(|port| _ = self.of_port.remove(&(job.basis, port)));
    }
}
