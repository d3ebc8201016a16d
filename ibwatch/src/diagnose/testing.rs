//! Makes ticks for the tests of this half: those of a mirror, and those of machines that see no frames.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use ibwatch_common::wire::Address;

use super::Diagnosis;
use crate::model::{
    End, Fingerprint, Instant, Limits, Moment, Scope, Timestamp,
    finding::{Evidence, Finding, Report, Severity, State, evidence::Unanswered},
    host::{Instance, Owner, OwnerChange, OwnerChangeKind, Placement},
    inventory::Attribution,
    names::Names,
    tick::{OwnerRow, PathRow, RankRow, Requests, Tick},
    time::{MILLISECOND, SECOND},
};

/// `10.RAIL.x.y`, where machine 0 ends in 1.
pub fn port(machine: u32, rail: u32) -> Address {
    Address::from_ipv4(10 << 24 | rail << 16 | (machine + 1))
}

/// The first port of a machine.
pub fn host(machine: u32) -> Address {
    port(machine, 0)
}

#[derive(Clone, Copy)]
pub enum Fate {
    Exit(u8),
    Signal(u8),
    Stop,
    Continue,
}

struct Process {
    machine: u32,
    row: RankRow,
    is_alive: bool,
}

struct Job {
    processes: Vec<Process>,
    is_working: bool,
}

pub struct Bench {
    pub diagnosis: Diagnosis,
    pub limits: Limits,
    /// The end of the latest tick.
    pub now: Timestamp,
    /// Of the second that is under way, by machine; a mirror's has none.
    ticks: BTreeMap<Option<u32>, Tick>,
    jobs: BTreeMap<u32, Job>,
    last_pid: u32,
    /// Every change of a finding so far.
    pub changes: Vec<Finding>,
}

impl Bench {
    pub fn new() -> Self {
        Self::named(Names::default())
    }

    pub fn named(names: Names) -> Self {
        let (limits, (ticks, jobs, last_pid, changes)) = (Limits::default(), Default::default());
        let (diagnosis, now) = (Diagnosis::new(Arc::new(names), &limits), Timestamp(1_800_000_000 * SECOND));
        Self { diagnosis, limits, now, ticks, jobs, last_pid, changes }
    }

    pub fn mirror(&mut self) -> &mut Tick {
        self.ticks.entry(None).or_default()
    }

    pub fn machine(&mut self, machine: u32) -> &mut Tick {
        self.ticks
            .entry(Some(machine))
            .or_insert_with(|| Tick { run: Fingerprint::of(machine), ..Tick::default() })
    }

    /// A hundred requests of ten packets, all answered.
    pub fn traffic(&mut self, source: Address, destination: Address) -> &mut PathRow {
        let last = self.now.after(SECOND / 2);
        let (requests, last_answer) =
            (Some(Requests { count: 100, last, ..Requests::default() }), Some(last));
        let paths = &mut self.mirror().paths;
        paths.push(PathRow {
            source,
            destination,
            packets: 1000,
            bytes: 1 << 20,
            requests,
            last_answer,
            ..PathRow::default()
        });
        paths.last_mut().unwrap()
    }

    /// One second among the first ports of so many machines. `change` may alter each path.
    pub fn all_to_all(&mut self, machines: u32, change: impl Fn([u32; 2], &mut PathRow)) {
        for from in 0..machines {
            (0..machines)
                .filter(|&to| to != from)
                .for_each(|to| change([from, to], self.traffic(host(from), host(to))));
        }
        self.pass(1);
    }

    pub fn report(&self, evidence: Evidence, severity: Severity, ends: &[Address]) -> Report {
        let (ends, seen) = (ends.iter().copied().map(End::host).collect(), Some(self.now));
        let (culprits, scope, attribution, is_repeat) = Default::default();
        Report {
            state: State::Open,
            evidence,
            severity,
            ends,
            count: 1,
            first_seen: seen,
            last_seen: seen,
            culprits,
            scope,
            attribution,
            is_repeat,
        }
    }

    pub fn silence(&self, requester: Address, responder: Address) -> Report {
        let unanswered = Unanswered { psn: Some(1), resends: 3, silent_ns: SECOND, ..Unanswered::default() };
        let evidence = Evidence::WentSilent { unanswered, last_answer: None, joined_late: false };
        self.report(evidence, Severity::Error, &[requester, responder])
    }

    /// A rank on each rail of each machine, in a ring on that rail. Ranks count through one machine after another.
    pub fn launch(&mut self, id: u32, machines: Range<u32>, rails: u32) {
        let (mut processes, size) = (Vec::new(), machines.len() as u32);
        for (index, machine) in (0..).zip(machines.clone()) {
            let addresses = (0..rails).map(|rail| port(machine, rail)).collect();
            self.machine(machine).instance =
                Some(Instance { host_name: format!("gpu{:02}", machine + 1), addresses });
            for rail in 0..rails {
                self.last_pid += 1;
                let placement = Placement {
                    rank: Some(index * rails + rail),
                    job: Some(id.to_string()),
                    ..Placement::default()
                };
                let row = RankRow {
                    owner: Owner { name: "python".into(), pid: Some(self.last_pid), placement },
                    first_seen: self.now,
                    addresses: vec![port(machine, rail)],
                    peers: [1, size - 1]
                        .map(|ahead| port(machines.start + (index + ahead) % size, rail))
                        .into(),
                    ..RankRow::default()
                };
                self.machine(machine).ranks.push(row.clone());
                processes.push(Process { machine, row, is_alive: true });
            }
        }
        self.jobs.insert(id, Job { processes, is_working: true });
    }

    pub fn set_working(&mut self, job: u32, is_working: bool) {
        self.jobs.get_mut(&job).unwrap().is_working = is_working;
    }

    /// It happens so many milliseconds into the second that is under way, and the job stands still from then on.
    pub fn befall(&mut self, job: u32, rank: usize, fate: Fate, milliseconds: u64) {
        let job = self.jobs.get_mut(&job).unwrap();
        let (process, (change, exit_code, signal)) = (
            &mut job.processes[rank],
            match fate {
                Fate::Exit(code) => (OwnerChangeKind::Exited, Some(code), None),
                Fate::Signal(signal) => (OwnerChangeKind::Killed, None, Some(signal)),
                Fate::Stop => (OwnerChangeKind::Stopped, None, None),
                Fate::Continue => (OwnerChangeKind::Continued, None, None),
            },
        );
        (job.is_working, process.is_alive) =
            (matches!(fate, Fate::Continue), matches!(fate, Fate::Stop | Fate::Continue));
        let (machine, RankRow { owner, addresses, .. }) = (process.machine, process.row.clone());
        let (signal_name, device) = (signal.and_then(OwnerChange::signal_name), "mlx5_0".into());
        let change = OwnerChange {
            change,
            owner,
            exit_code,
            signal,
            signal_name,
            open_queue_pairs: 2,
            device,
            port: Some(1),
            addresses,
        };
        let time = self.now.after(milliseconds * MILLISECOND);
        self.machine(machine).owners.push(OwnerRow { time, change });
    }

    /// The same for all its ranks that still live.
    pub fn befall_all(&mut self, job: u32, fate: Fate) {
        let alive: Vec<_> = self.jobs[&job]
            .processes
            .iter()
            .enumerate()
            .filter(|(_, process)| process.is_alive)
            .map(|(rank, _)| rank)
            .collect();
        for rank in alive {
            self.befall(job, rank, fate, 100);
        }
    }

    pub fn pass(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.judge_after(1));
    }

    /// One judgement for so many seconds.
    pub fn judge_after(&mut self, seconds: u64) {
        self.now = self.now.after(seconds * SECOND);
        let mut jobs = std::mem::take(&mut self.jobs);
        jobs.retain(|_, job| job.processes.iter().any(|process| process.is_alive));
        let working = jobs.values().filter(|job| job.is_working).flat_map(|job| &job.processes);
        for Process { machine, row, .. } in working.filter(|process| process.is_alive) {
            let (tick, own) = (self.machine(*machine), row.addresses[0]);
            tick.active_ranks.extend(row.owner.pid);
            for [source, destination] in [[own, row.peers[0]], [row.peers[1], own]] {
                tick.paths.push(PathRow {
                    source,
                    destination,
                    packets: 1000,
                    from_queues: true,
                    ..PathRow::default()
                });
            }
        }
        self.jobs = jobs;
        self.judge(false);
    }

    /// With `is_last`, no more ticks will come.
    pub fn judge(&mut self, is_last: bool) {
        for tick in std::mem::take(&mut self.ticks).into_values() {
            self.diagnosis.take(Tick { time: self.now, ..tick });
        }
        self.changes
            .extend(self.diagnosis.judge(Moment::new(Instant::from_nanos(self.now.0), self.now), is_last));
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.diagnosis.findings(Scope::Run)
    }

    /// The active ones, such as `error rank_failed gpu02 rank 5 job 100`.
    pub fn verdicts(&self) -> Vec<String> {
        self.findings().iter().filter(|finding| finding.active && finding.is_verdict()).map(words).collect()
    }

    pub fn has_raised_a_verdict(&self) -> bool {
        self.changes.iter().any(Finding::is_verdict)
    }
}

pub fn words(finding: &Finding) -> String {
    let Attribution { machine, rank, job } = finding.attribution.clone();
    let culprit = machine.or(finding.culprits.first().map(ToString::to_string));
    let known = [culprit, rank.map(|rank| format!("rank {rank}")), job.map(|job| format!("job {job}"))];
    [finding.severity.to_string(), finding.kind().to_string()]
        .into_iter()
        .chain(known.into_iter().flatten())
        .collect::<Vec<_>>()
        .join(" ")
}
