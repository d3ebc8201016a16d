//! The owners of this host's QPs: their place in a job, their state, and their packets.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::meter::{Advance, Cover, Meter, Paces};
use crate::model::{
    Limit, Limits, Moment, Table,
    host::{
        Activity, Owner, OwnerChangeKind, OwnerState, ProcessActivity, ProcessUpdate, QueuePair, QueueTotals,
        Stall,
    },
};

/// The one that has been idle longest gives way.
const PROCESS_LIMIT: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Process(u32),
    Module(String),
}

impl Key {
    pub fn of(owner: &Owner) -> Self {
        owner.pid.map_or_else(|| Self::Module(owner.name.clone()), Self::Process)
    }
}

#[derive(Default)]
struct Process {
    owner: Owner,
    state: OwnerState,
    stopped_at: Option<Moment>,
    stall: Option<Stall>,
    queues: Option<QueueTotals>,
    /// Counts up, so that rows keep their order.
    serial: u64,
    /// By device.
    meters: BTreeMap<String, Meter>,
    /// The steady time of the latest update of it.
    updated: u64,
}

impl Process {
    fn has_ended(&self) -> bool {
        matches!(self.state, OwnerState::Exited | OwnerState::Killed)
    }
}

pub struct Processes {
    processes: Table<Key, Process>,
    serial: u64,
}

impl Processes {
    pub fn new(limits: &Limits) -> Self {
        Self { processes: Table::new(limits.of(Limit::Processes), PROCESS_LIMIT), serial: 0 }
    }

    /// Notes a process that sets a QP up. If one with its PID has ended, this is another.
    pub fn note_alive(&mut self, owner: &Owner, at: Moment) {
        let key = Key::of(owner);
        if self.processes.get(&key).is_some_and(Process::has_ended) {
            self.processes.remove(&key);
        }
        self.entry(owner, at);
    }

    pub fn add(&mut self, qp: &QueuePair, advance: Advance, at: Moment) {
        if let Some(process) = qp.owner.as_ref().and_then(|owner| self.entry(owner, at)) {
            process.meters.entry(qp.device.clone()).or_default().add(advance, at);
        }
    }

    pub fn add_queues(&mut self, pid: u32, totals: QueueTotals) {
        if let Some(process) = self.processes.get_mut(&Key::Process(pid)) {
            *process.queues.get_or_insert_default() += totals;
        }
    }

    pub fn stall(&self, pid: u32) -> Option<Stall> {
        self.processes.get(&Key::Process(pid))?.stall.clone()
    }

    /// The change that this is, if the process is known to have owned a QP.
    pub fn learn(
        &mut self,
        pid: u32,
        update: &ProcessUpdate,
        at: Moment,
    ) -> Option<(OwnerChangeKind, Moment)> {
        if let ProcessUpdate::Placed(placement) = update {
            self.entry(&Owner::new(String::new(), Some(pid)), at)?.owner.placement = placement.clone();
            return None;
        }
        let process = self.processes.get_mut(&Key::Process(pid)).filter(|process| !process.has_ended())?;
        let (state, change, at) = match *update {
            ProcessUpdate::Stopped(ago) => (OwnerState::Stopped, OwnerChangeKind::Stopped, at.before(ago)),
            ProcessUpdate::Exited(_) => (OwnerState::Exited, OwnerChangeKind::Exited, at),
            ProcessUpdate::Killed(_) => (OwnerState::Killed, OwnerChangeKind::Killed, at),
            ProcessUpdate::Examined(ref stall) => {
                process.stall.clone_from(stall);
                return None;
            }
            ProcessUpdate::Continued | ProcessUpdate::Placed(_) => {
                (OwnerState::Running, OwnerChangeKind::Continued, at)
            }
        };
        process.stopped_at = (state == OwnerState::Stopped).then(|| process.stopped_at.unwrap_or(at));
        (std::mem::replace(&mut process.state, state) != state).then_some((change, at))
    }

    /// Each PID, and since when.
    pub fn stopped(&self) -> impl Iterator<Item = (u32, Moment)> {
        self.processes.values().filter_map(|process| process.owner.pid.zip(process.stopped_at))
    }

    pub fn has_ended(&self, pid: u32) -> bool {
        self.processes.get(&Key::Process(pid)).is_some_and(Process::has_ended)
    }

    /// With its place in a job.
    pub fn placed(&self, owner: &Owner) -> Owner {
        let known = self.processes.get(&Key::of(owner)).map(|process| process.owner.placement.clone());
        Owner { placement: known.unwrap_or_default(), ..owner.clone() }
    }

    pub fn close_interval(&mut self) {
        self.processes
            .values_mut()
            .flat_map(|process| process.meters.values_mut())
            .for_each(Meter::close_interval);
    }

    pub fn rows(&self, counts: &HashMap<Key, u64>, paces: &Paces, cover: Cover) -> Vec<ProcessActivity> {
        let mut processes: Vec<_> =
            self.processes.values().filter(|process| !process.owner.name.is_empty()).collect();
        processes.sort_by_key(|process| process.serial);
        let row = |process: &Process| {
            let open_queue_pairs = counts.get(&Key::of(&process.owner)).copied().unwrap_or(0);
            let activities =
                process.meters.iter().map(|(device, meter)| meter.activity(paces.of(device), cover));
            (open_queue_pairs != 0 || cover.reaches_back_to(process.updated)).then(|| ProcessActivity {
                owner: process.owner.clone(),
                state: process.state,
                open_queue_pairs,
                activity: activities.fold(
                    Activity { queues: process.queues.map(QueueTotals::figures), ..Activity::default() },
                    Activity::plus,
                ),
            })
        };
        processes.into_iter().filter_map(row).collect()
    }

    fn entry(&mut self, owner: &Owner, at: Moment) -> Option<&mut Process> {
        let key = Key::of(owner);
        if self.processes.find(&key).is_none() {
            self.serial += 1;
            let new = Process { owner: owner.clone(), serial: self.serial, ..Process::default() };
            self.processes.insert(key.clone(), new, at.steady);
        }
        let process = self.processes.entry(&key, at.steady, Process::default)?;
        if !owner.name.is_empty() {
            process.owner.name.clone_from(&owner.name);
        }
        process.updated = at.steady;
        Some(process)
    }
}
