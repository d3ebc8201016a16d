//! Watches the processes that own QPs: whether they are stopped, their place in a job, and with
//! `--inspect` their failed completions and what they do in a stall; then also the ranks that use [`tcp`] instead.
//! It has a thread of its own, since a process that hangs can hold up its readers.

mod cgroup;
mod environment;
mod family;
mod job;
mod kernel_log;
mod queues;
mod rank;
mod stat;
mod symbols;
mod tcp;
#[cfg(test)]
mod tests;
mod threads;

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    time::Duration,
};

use anyhow::{Context, Result};
use environment::Environment;
use family::Family;
use foldhash::HashMap;
use ibwatch_common::host::Queues;
use kernel_log::KernelLog;
use stat::Stat;
use tcp::TcpSearch;
use threads::Reading;

use super::{Timed, probe::completion};
use crate::{
    model::{
        host::{Observation, Placement, ProcessUpdate, QueuePair, Stall},
        time::{LAPSE, MILLISECOND, SECOND},
    },
    source::{clock, sysfs::Sysfs},
};

const PERIOD: u64 = 500 * MILLISECOND;
/// A debugger or a profiler stops a process again and again, but briefly.
const SHORTEST_STOP: u64 = SECOND;
/// How long the summary waits for what is still being read.
const LAST_READING: Duration = Duration::from_secs(2);
const PROCESS_LIMIT: usize = 4096;
/// Of requests, and of answers.
const BACKLOG: usize = 4096;

pub enum Request {
    Watch(u32),
    /// The QP is in the error state.
    Search(Box<(QueuePair, Queues)>),
    /// Its QPs have stood still since that steady time, or since before the watch began.
    Examine {
        pid: u32,
        since: Option<u64>,
    },
    Resumed(u32),
}

pub struct ProcessWatcher {
    /// Until it is started.
    worker: Option<Worker>,
    requests: Option<SyncSender<Request>>,
    answers: Receiver<Timed>,
    /// How many requests found the queue full.
    pub lost: u64,
}

struct Worker {
    sysfs: Sysfs,
    inspects: bool,
    kernel_log: KernelLog,
    on_tcp: TcpSearch,
    processes: HashMap<u32, Watched>,
    requests: Receiver<Request>,
    answers: SyncSender<Timed>,
}

struct Watched {
    /// Tells it from a later process with its PID.
    start_time: u64,
    stopped_since: Option<u64>,
    is_reported: bool,
    placement: Placement,
    /// While it is being examined: from when the kernel's log counts, and the first of two readings.
    examination: Option<(u64, Option<Reading>)>,
}

impl ProcessWatcher {
    pub fn new(sysfs: Sysfs, inspects: bool) -> Self {
        let ((requests, asked), (answered, answers)) =
            (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(BACKLOG));
        let kernel_log = if inspects { KernelLog::open() } else { KernelLog::default() };
        let worker = Worker {
            sysfs,
            inspects,
            kernel_log,
            on_tcp: TcpSearch::default(),
            processes: HashMap::default(),
            requests: asked,
            answers: answered,
        };
        Self { worker: Some(worker), requests: Some(requests), answers, lost: 0 }
    }

    /// Apart from `new`, so that the thread starts without the privileges that attaching took.
    pub fn start(&mut self) -> Result<()> {
        if let Some(worker) = self.worker.take() {
            let thread = std::thread::Builder::new().name("owners".into());
            thread
                .spawn(|| worker.run())
                .context("cannot start the thread that watches the owners of QPs")?;
        }
        Ok(())
    }

    /// It never waits.
    pub fn ask(&mut self, request: Request) {
        self.lost +=
            u64::from(self.requests.as_ref().is_some_and(|requests| requests.try_send(request).is_err()));
    }

    /// What has been found since the last call.
    pub fn take(&mut self) -> impl Iterator<Item = Timed> {
        self.answers.try_iter()
    }

    pub fn finish(&mut self) -> impl Iterator<Item = Timed> {
        (self.worker, self.requests) = (None, None);
        std::iter::from_fn(|| self.answers.recv_timeout(LAST_READING).ok())
    }
}

impl Worker {
    fn run(mut self) {
        let mut due = 0_u64;
        loop {
            let mut found =
                match self.requests.recv_timeout(Duration::from_nanos(due.saturating_sub(clock::steady()))) {
                    Ok(Request::Watch(pid)) => self.watch(pid),
                    Ok(Request::Search(wanted)) => Vec::from_iter(self.search(wanted.0, wanted.1)),
                    Ok(Request::Examine { pid, since }) => self.begin_examination(pid, since),
                    Ok(Request::Resumed(pid)) => {
                        self.processes.entry(pid).and_modify(|watched| watched.examination = None);
                        vec![Observation::Process { pid, update: ProcessUpdate::Examined(None) }]
                    }
                    Err(RecvTimeoutError::Timeout) => Vec::new(),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            if clock::steady() >= due {
                found.extend(self.poll(clock::steady()));
                found.extend(self.examine());
                found.extend(
                    self.inspects
                        .then(|| self.on_tcp.search(clock::steady()))
                        .flatten()
                        .map(Observation::OnTcp),
                );
                due = clock::steady() + PERIOD;
            }
            if found.into_iter().any(|found| self.answers.send((clock::steady(), found)).is_err()) {
                return;
            }
        }
    }

    fn watch(&mut self, pid: u32) -> Vec<Observation> {
        if self.processes.contains_key(&pid) || self.processes.len() >= PROCESS_LIMIT {
            return Vec::new();
        }
        let Some(Stat { start_time, parent, .. }) = Stat::of(pid) else { return Vec::new() };
        let environment = if self.inspects { Environment::of(pid) } else { Environment::default() };
        let (job, pod) = job::with_pod(pid, &environment);
        let placement = Placement { rank: self.rank(pid, &environment), job, pod, parent };
        let placed = Observation::Process { pid, update: ProcessUpdate::Placed(placement.clone()) };
        self.processes.insert(
            pid,
            Watched { start_time, stopped_since: None, is_reported: false, placement, examination: None },
        );
        [placed].into_iter().chain(self.withdraw_shared_ranks(pid, &environment)).collect()
    }

    fn rank(&self, pid: u32, environment: &Environment) -> Option<u32> {
        rank::of(pid, environment, &|pid| self.processes.contains_key(&pid))
    }

    /// A wrapper's only worker may turn out to have been its first.
    fn withdraw_shared_ranks(&mut self, newcomer: u32, environment: &Environment) -> Vec<Observation> {
        let claimed: Vec<_> = rank::variables(environment).map(|(_, rank)| rank).collect();
        let holders = self.processes.iter().filter(|&(&pid, watched)| {
            pid != newcomer && watched.placement.rank.is_some_and(|rank| claimed.contains(&rank))
        });
        let shared: Vec<_> = holders.map(|(&pid, _)| pid).filter(|&pid| self.has_lost_rank(pid)).collect();
        let withdraw = |pid| {
            let placement = &mut self.processes.get_mut(&pid)?.placement;
            placement.rank = None;
            Some(Observation::Process { pid, update: ProcessUpdate::Placed(placement.clone()) })
        };
        shared.into_iter().filter_map(withdraw).collect()
    }

    /// A process that has ended has no environment, and keeps the rank that it had.
    fn has_lost_rank(&self, pid: u32) -> bool {
        let environment = Environment::of(pid);
        !environment.0.is_empty() && self.rank(pid, &environment).is_none()
    }

    fn search(&self, qp: QueuePair, queues: Queues) -> Option<Observation> {
        let pid = qp.owner.as_ref()?.pid?;
        let found = queues::search(pid, queues, || self.sysfs.verbs_file(&qp.device))?;
        completion(qp, &found)
    }

    /// A cause is logged up to a minute before the queues run dry.
    fn begin_examination(&mut self, pid: u32, since: Option<u64>) -> Vec<Observation> {
        let found = self.watch(pid);
        if let Some(watched) = self.processes.get_mut(&pid) {
            let started = stat::since_boot(watched.start_time);
            watched
                .examination
                .get_or_insert((since.map_or(0, |since| since.saturating_sub(LAPSE)).max(started), None));
        }
        found
    }

    fn examine(&mut self) -> Vec<Observation> {
        let (mut family, mut found) = (None, Vec::new());
        for (&pid, watched) in &mut self.processes {
            let Some((since, first)) = watched.examination.take() else { continue };
            let reading = Reading::take(pid, family.get_or_insert_with(Family::read), clock::steady());
            if let Some(first) = first {
                let stall = Stall { threads: first.until(&reading), logged: self.kernel_log.since(since) };
                found.push(Observation::Process { pid, update: ProcessUpdate::Examined(Some(stall)) });
            } else {
                watched.examination = Some((since, Some(reading)));
            }
        }
        found
    }

    fn poll(&mut self, now: u64) -> Vec<Observation> {
        let mut found = Vec::new();
        self.processes.retain(|&pid, watched| {
            let Some(stat) = Stat::of(pid).filter(|stat| stat.start_time == watched.start_time) else {
                return false;
            };
            watched.stopped_since = stat.is_stopped.then(|| watched.stopped_since.unwrap_or(now));
            let stopped =
                watched.stopped_since.map(|since| now - since).filter(|&time| time >= SHORTEST_STOP);
            if std::mem::replace(&mut watched.is_reported, stopped.is_some()) != stopped.is_some()
                && !stat.is_dead
            {
                found.push(Observation::Process {
                    pid,
                    update: stopped.map_or(ProcessUpdate::Continued, ProcessUpdate::Stopped),
                });
            }
            true
        });
        found
    }
}
