//! Which findings, machines and ports are those of some jobs.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    fabric::Explanation,
    finding::{Finding, Kind},
    inventory::{Job, JobState, Machine},
};

pub struct JobFilter<'a> {
    jobs: Vec<&'a Job>,
    machines: BTreeSet<&'a str>,
    ports: BTreeSet<Address>,
}

impl<'a> JobFilter<'a> {
    pub fn new(jobs: impl IntoIterator<Item = &'a Job>, all: &[Machine]) -> Self {
        let jobs: Vec<_> = jobs.into_iter().collect();
        let machines: BTreeSet<_> = jobs.iter().flat_map(|job| &job.machines).map(String::as_str).collect();
        let own = all.iter().filter(|machine| machines.contains(machine.name.as_str()));
        let ports = own.flat_map(|machine| machine.addresses.iter().copied()).collect();
        Self { jobs, machines, ports }
    }

    /// A fault of a machine or of the network is that of every job that was there at its time.
    pub fn admits(&self, finding: &Finding) -> bool {
        let is_of_one_job =
            finding.is_network == Some(false) || matches!(finding.kind(), Kind::JobStalled | Kind::JobSlowed);
        let mut places = finding.culprits.iter().chain(finding.ends.iter().map(|end| &end.address));
        let is_there = places.any(|port| self.ports.contains(port))
            || finding.attribution.machine.as_deref().is_some_and(|machine| self.machines.contains(machine));
        let is_about = |job: &&Job| match (&finding.attribution.job, &job.job) {
            (Some(own), Some(name)) if own == name => true,
            (Some(_), _) if is_of_one_job => false,
            _ => {
                (is_there
                    || is_of_one_job
                        && finding.ends.is_empty()
                        && finding.culprits.is_empty()
                        && job.job.is_none())
                    && (finding.active || finding.last_seen >= Some(job.first_seen))
                    && (job.state != JobState::Ended || finding.first_seen <= Some(job.last_seen))
            }
        };
        self.jobs.iter().any(is_about)
    }

    /// With the causes of the jobs' findings, wherever those lie.
    pub fn narrow(&self, whole: &Explanation) -> Explanation {
        fn kept<T: Clone>(all: &[T], is_kept: impl Fn(&T) -> bool) -> Vec<T> {
            all.iter().filter(|&one| is_kept(one)).cloned().collect()
        }
        let own = whole.findings.iter().filter(|finding| self.admits(finding));
        let ids: BTreeSet<_> =
            own.flat_map(|finding| finding.explained_by.into_iter().chain([finding.id])).collect();
        let is_own = |name: &Option<String>, ports: &[Address]| {
            ports.iter().any(|port| self.ports.contains(port))
                && (name.is_none() || self.jobs.iter().any(|job| job.job == *name))
        };
        Explanation {
            findings: kept(&whole.findings, |finding| ids.contains(&finding.id)),
            hosts: kept(&whole.hosts, |host| self.ports.contains(&host.address)),
            machines: kept(&whole.machines, |machine| self.machines.contains(machine.name.as_str())),
            jobs: self.jobs.iter().copied().cloned().collect(),
            waiting: kept(&whole.waiting, |job| {
                job.machines.iter().any(|(ports, _)| is_own(&job.job, ports))
            }),
            owners: kept(&whole.owners, |row| is_own(&row.change.owner.placement.job, &row.change.addresses)),
            end: whole.end,
        }
    }
}
