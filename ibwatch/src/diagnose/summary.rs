//! What a diagnosis tells the views: its findings, ports, machines and jobs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use ibwatch_common::wire::Address;

use super::{
    Diagnosis, inventory,
    thresholds::{QUIET_STEPS, QUIET_TIME},
    waits,
};
use crate::model::{
    Duration, Instant, Scope,
    fabric::{Explanation, HostFigures},
    finding::{Finding, Kind, Severity},
    inventory::{Job, JobState, Machine, Waiting},
    tick::Basis,
};

/// How many resolved findings an interval lists. Each is copied every time.
const RESOLVED_ROWS: usize = 100;

/// How many machines of a job are drawn.
const WAITING_ROWS: usize = 12;

impl Diagnosis {
    /// The gravest first. While the input runs, the latest of the resolved ones follow the active.
    pub fn findings(&self, scope: Scope) -> Vec<Finding> {
        let mut listed: Vec<_> = match scope {
            Scope::Changes => return Vec::new(),
            Scope::Present | Scope::Status => self.store.active().map(|entry| &entry.finding).collect(),
            Scope::Run => {
                self.store.active().map(|entry| &entry.finding).chain(self.store.resolved()).collect()
            }
        };
        listed.sort_by_key(|finding| (finding.severity, finding.id));
        listed.extend(self.store.resolved().take(if scope == Scope::Present { RESOLVED_ROWS } else { 0 }));
        listed.into_iter().cloned().collect()
    }

    /// Without the stops and ends of processes.
    pub fn explanation(&self, scope: Scope) -> Explanation {
        Explanation {
            findings: self.findings(scope),
            hosts: self.hosts(),
            machines: self.machines(),
            jobs: self.jobs(),
            waiting: self.waiting(),
            owners: Vec::new(),
            end: self.now.timestamp(),
        }
    }

    /// The culprits first, then those with losses, then the busiest.
    pub fn hosts(&self) -> Vec<HostFigures> {
        let mut hosts = self.history.figures();
        let findings = self.store.active().map(|entry| &entry.finding).chain(self.store.resolved());
        let culprits: BTreeSet<_> =
            findings.filter(|finding| finding.is_verdict()).flat_map(|verdict| &verdict.culprits).collect();
        hosts.sort_by_cached_key(|HostFigures { address, sent, received, .. }| {
            let [losses, bytes] = [[sent.losses, received.losses], [sent.bytes, received.bytes]]
                .map(|[one, other]| one.saturating_add(other));
            (Reverse((culprits.contains(address), losses, bytes)), *address)
        });
        hosts
    }

    /// The figures of the ports begin again at zero.
    pub fn restart_figures(&mut self) {
        self.history.restart_figures();
    }

    /// Those that have had traffic, or have an instance.
    pub fn machines(&self) -> Vec<Machine> {
        let mut machines = BTreeMap::<_, BTreeSet<Address>>::new();
        let seen = self.history.hosts().map(|(address, _)| address);
        for address in seen.chain(self.inventory.machines.watched()) {
            let name = self.inventory.machines.name(address).ok_or(address);
            machines.entry(name).or_default().insert(address);
        }
        let machine = |(name, addresses): (Result<&str, Address>, BTreeSet<_>)| Machine {
            name: name.map_or_else(|address| address.to_string(), str::to_owned),
            addresses: addresses.into_iter().collect(),
        };
        machines.into_iter().map(machine).collect()
    }

    /// The latest first.
    pub fn jobs(&self) -> Vec<Job> {
        let of_ranks = self.inventory.jobs.iter().filter_map(|(id, job)| self.listed(id, job));
        let mut jobs: Vec<_> =
            of_ranks.chain(self.past_jobs.iter().cloned()).chain(self.jobs_on_the_wire()).collect();
        jobs.sort_by_cached_key(|job| {
            (job.state == JobState::Ended, Reverse(job.first_seen), job.job.clone(), job.machines.clone())
        });
        jobs
    }

    pub(super) fn listed(&self, id: inventory::JobId, job: &inventory::Job) -> Option<Job> {
        let of_rank = |rank: &inventory::Rank| {
            rank.machine.clone().or_else(|| Some(self.machine_of(*rank.addresses.first()?)))
        };
        // Of a job whose ranks were never listed, only some may be known.
        let is_listed = job.ranks().any(|rank| rank.is_listed);
        let unwatched = job
            .ports
            .iter()
            .filter(|&&port| !is_listed || !self.inventory.machines.is_watched(port))
            .map(|&port| self.machine_of(port));
        let machines: BTreeSet<_> = job.ranks().filter_map(of_rank).chain(unwatched).collect();
        let ranks: BTreeSet<_> = job.ranks().filter_map(|rank| rank.owner.placement.rank).collect();
        let last_seen = job.last_active.max(job.end()).unwrap_or(job.first_seen);
        let has_ended = job.end().is_some() && (is_listed || job.ranks().count() > 1);
        let state = if has_ended {
            JobState::Ended
        } else {
            self.state(job.name.as_ref(), &job.ports, job.first_seen)
        };
        let listed = self.job(&job.ports, machines, state, [job.first_seen, last_seen]);
        job.is_collective().then(|| Job {
            job: job.name.clone(),
            ranks: ranks.into_iter().collect(),
            step_ns: self
                .waits
                .of_ranks
                .get(id)
                .and_then(waits::Job::mean_step)
                .map(Duration::nanos)
                .or(listed.step_ns),
            ..listed
        })
    }

    /// The ports that wait for each other, and of which no rank is known.
    fn jobs_on_the_wire(&self) -> Vec<Job> {
        let mut taken: BTreeSet<_> =
            self.inventory.jobs.iter().flat_map(|(_, job)| job.ports.iter().copied()).collect();
        let mut jobs = Vec::new();
        for (_, job) in self.waits.jobs().filter(|(_, job)| job.is_under_way()) {
            let ports: BTreeSet<_> = job.ports().collect();
            let is_watched = |&port: &Address| self.inventory.machines.is_watched(port);
            let is_past = self.past_jobs.iter().next().is_some() && ports.iter().any(is_watched);
            if ports.len() <= 2 || !ports.is_disjoint(&taken) || is_past {
                continue;
            }
            taken.extend(&ports);
            let first = ports
                .iter()
                .filter_map(|&port| self.history.host(port)?.first_seen)
                .min()
                .unwrap_or(job.last_message);
            let is_quiet = self.now.instant() - job.last_message
                >= QUIET_TIME.max(job.step.unwrap_or_default() * QUIET_STEPS);
            let state = self.state(None, &ports, first);
            let state = if is_quiet && state != JobState::Stalled { JobState::Ended } else { state };
            let machines = ports.iter().map(|&port| self.machine_of(port)).collect();
            jobs.push(self.job(&ports, machines, state, [first, job.last_message]));
        }
        jobs
    }

    /// For each job, the machines that it has waited for most.
    pub fn waiting(&self) -> Vec<Waiting> {
        let of_ranks: BTreeSet<_> = self.waits.of_ranks.iter().flat_map(|(_, job)| job.ports()).collect();
        let is_shown = |job: &waits::Job| {
            job.basis == Basis::Queues || job.ports().all(|port| !of_ranks.contains(&port))
        };
        let jobs =
            self.waits.jobs().filter(|(_, job)| job.is_under_way() && job.is_collective() && is_shown(job));
        let of_job = |(id, job): (_, &waits::Job)| {
            let with_ports =
                |(id, shares)| Some((job.machines.get(&id)?.ports.iter().copied().collect(), shares));
            let mut machines: Vec<(_, Vec<u8>)> =
                job.shares.percentages().into_iter().filter_map(with_ports).collect();
            // Late columns weigh more, so that a fresh culprit is not crowded out.
            machines.sort_by_cached_key(|(_, shares)| {
                Reverse((1..).zip(shares).map(|(weight, &share)| weight * u64::from(share)).sum::<u64>())
            });
            machines.truncate(WAITING_ROWS);
            let (end, column_ns) = (self.now.timestamp_of(job.shares.end), job.shares.column.nanos());
            Waiting {
                job: self.inventory.jobs.get(id).and_then(|job| job.name.clone()),
                end,
                column_ns,
                machines,
            }
        };
        jobs.map(of_job).collect()
    }

    fn job(
        &self,
        ports: &BTreeSet<Address>,
        machines: BTreeSet<String>,
        state: JobState,
        span: [Instant; 2],
    ) -> Job {
        let [first_seen, last_seen] = span.map(|at| self.now.timestamp_of(at));
        let step = ports.iter().find_map(|&port| self.waits.job_of(port)?.mean_step());
        let (machines, step_ns) = (machines.into_iter().collect(), step.map(Duration::nanos));
        Job { job: None, machines, ranks: Vec::new(), state, step_ns, first_seen, last_seen }
    }

    fn state(&self, name: Option<&String>, ports: &BTreeSet<Address>, since: Instant) -> JobState {
        let troubles =
            self.store.active().filter(|entry| entry.last_seen >= since && entry.concerns(name, ports));
        let state = |finding: &Finding| match finding.kind() {
            Kind::JobSlowed => Some(JobState::Slowed),
            _ if finding.severity == Severity::Note => None,
            Kind::RankFailed
            | Kind::HostDown
            | Kind::Partitioned
            | Kind::ReceiverStuck
            | Kind::HostStalled
            | Kind::JobStalled
            | Kind::WentSilent
            | Kind::RetryExceeded => Some(JobState::Stalled),
            Kind::Straggler => Some(JobState::Slowed),
            _ => (finding.is_network == Some(true)).then_some(JobState::Slowed),
        };
        troubles.filter_map(|entry| state(&entry.finding)).max().unwrap_or(JobState::Running)
    }

    fn machine_of(&self, port: Address) -> String {
        self.inventory.machines.name(port).map_or_else(|| port.to_string(), str::to_owned)
    }
}
