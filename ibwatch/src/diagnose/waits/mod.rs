//! Who waits for whom, in the jobs whose receivers clear each message. A machine's ranks meet out of sight, so the waits
//! of all its ports are joined.
//!
//! The culprit is waited for, and itself waits for nobody. [`hang`] asks that of waits that stay open, and [`pace`] of
//! those that recur.

pub mod hang;
mod job;
pub mod pace;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;
pub use job::{Job, Link, Machine};

use super::{
    inventory::Machines,
    thresholds::{QUIET_AT_THE_END, QUIET_TIME, TROUBLE_LIMIT},
};
use crate::model::{
    Instant, Limit, Limits, Moment, TurnedAway,
    fabric::PAIR_LIMIT,
    tick::{PathRow, Tick},
};

pub type JobId = u64;
/// A machine goes by the lowest of its addresses.
pub type MachineId = Address;

pub struct Waits {
    jobs: BTreeMap<JobId, Job>,
    /// The jobs' links bound these two.
    of_port: HashMap<Address, MachineId>,
    of_machine: HashMap<MachineId, JobId>,
    links: usize,
    last_id: JobId,
    refused: TurnedAway,
}

impl Waits {
    pub fn new(limits: &Limits) -> Self {
        let (jobs, of_port, of_machine, links, last_id) = Default::default();
        Self { jobs, of_port, of_machine, links, last_id, refused: limits.of(Limit::FabricPaths) }
    }

    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.jobs.iter().map(|(&id, job)| (id, job))
    }

    pub fn job_of(&self, port: Address) -> Option<&Job> {
        self.jobs.get(&self.id_of(port)?)
    }

    /// Whether what a port did at that time was part of a job whose waits are known.
    pub fn covers(&self, port: Address, at: Instant) -> bool {
        self.job_of(port).is_some_and(|job| at - job.last_message < QUIET_TIME)
    }

    /// In `traffic`, all counts once.
    pub fn add(&mut self, traffic: &Tick, machines: &Machines, clock: Moment) {
        let (now, mut changed) = (clock.instant(), BTreeSet::new());
        for row in &traffic.paths {
            self.drop_outdated(row, machines, now);
        }
        for row in &traffic.paths {
            let Some(waits) = &row.waits else { continue };
            let path = [row.source, row.destination];
            if let Some(job) = self.join(path, machines, now).and_then(|id| self.jobs.get_mut(&id)) {
                job.add(path, waits, clock);
                changed.insert(row.source);
            }
        }
        for row in &traffic.paths {
            if let Some((loss, job)) = row.loss.and_then(|loss| Some((loss, self.job_mut(row.source)?.0))) {
                job.add_stall(loss.stall_ns);
            }
        }
        for row in traffic.timings.iter().filter(|row| row.idle_ns != 0) {
            self.job_mut(row.address).into_iter().for_each(|(job, machine)| job.add_timing(machine, row));
        }
        for id in changed.into_iter().filter_map(|port| self.id_of(port)).collect::<BTreeSet<_>>() {
            self.jobs.entry(id).and_modify(|job| job.end_tick(now));
        }
        let old = self.jobs().filter(|(_, job)| now - job.last_message >= TROUBLE_LIMIT).map(|(id, _)| id);
        old.collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
    }

    fn id_of(&self, port: Address) -> Option<JobId> {
        self.of_machine.get(self.of_port.get(&port)?).copied()
    }

    fn job_mut(&mut self, port: Address) -> Option<(&mut Job, MachineId)> {
        let machine = *self.of_port.get(&port)?;
        Some((self.jobs.get_mut(self.of_machine.get(&machine)?)?, machine))
    }

    fn machine(&self, port: Address, machines: &Machines) -> MachineId {
        let known = self.of_port.get(&port).copied();
        known.or_else(|| machines.siblings(port).into_iter().min()).unwrap_or(port)
    }

    /// A quiet job is over once new connections work on its machines. And one whose waits are no longer counted, as under
    /// sampling, would seem to be quiet.
    fn drop_outdated(&mut self, row: &PathRow, machines: &Machines, now: Instant) {
        let path = [row.source, row.destination];
        let is_new = row.waits.is_some_and(|waits| waits.is_new);
        let is_uncounted = row.waits.is_none() && row.requests.is_some_and(|requests| requests.count != 0);
        for port in path.into_iter().filter(|_| is_new || is_uncounted) {
            let id = if is_new {
                self.of_machine.get(&self.machine(port, machines)).copied()
            } else {
                self.id_of(port)
            };
            let is_outdated = |job: &Job| {
                if is_new {
                    now - job.last_message > QUIET_AT_THE_END.max(job.usual_quiet())
                } else {
                    job.links.contains_key(&path)
                }
            };
            if let Some(id) = id.filter(|id| self.jobs.get(id).is_some_and(is_outdated)) {
                self.remove(id);
            }
        }
    }

    /// Makes one job of those at a path's two ends. None if there is no room for the path, or it stays within a machine.
    fn join(&mut self, path: [Address; 2], machines: &Machines, now: Instant) -> Option<JobId> {
        let known = self.id_of(path[0]);
        if known.and_then(|id| self.jobs.get(&id)).is_some_and(|job| job.links.contains_key(&path)) {
            return known;
        } else if self.links >= PAIR_LIMIT {
            self.refused.add(1);
            return None;
        }
        let ends = Some(path.map(|port| self.machine(port, machines))).filter(|[one, other]| one != other)?;
        let ids: BTreeSet<_> =
            ends.iter().filter_map(|machine| self.of_machine.get(machine).copied()).collect();
        let largest = ids.iter().copied().max_by_key(|id| self.jobs.get(id).map(|job| job.links.len()));
        self.last_id += u64::from(largest.is_none());
        let id = largest.unwrap_or(self.last_id);
        let other = ids.into_iter().find(|&other| other != id).and_then(|other| self.jobs.remove(&other));
        let job = self.jobs.entry(id).or_insert_with(|| Job::new(now));
        if let Some(other) = other {
            self.of_machine.extend(other.machines.keys().map(|&machine| (machine, id)));
            job.absorb(other);
        }
        job.connect(path, ends, now);
        self.of_port.extend(path.into_iter().zip(ends));
        self.of_machine.extend(ends.map(|machine| (machine, id)));
        self.links += 1;
        Some(id)
    }

    fn remove(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.links -= job.links.len();
        job.machines.keys().for_each(|machine| _ = self.of_machine.remove(machine));
        job.ports().for_each(|port| _ = self.of_port.remove(&port));
    }
}
