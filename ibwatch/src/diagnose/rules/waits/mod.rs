//! The rules on jobs whose [waits](crate::diagnose::waits) are known.

mod culprit;
mod hangs;
mod slow_nic;
mod slowdowns;
#[cfg(test)]
mod tests;

use culprit::Suspects;
pub use hangs::Hangs;
pub use slow_nic::SlowNics;
pub use slowdowns::Slowdowns;

use super::Context;
use crate::{
    diagnose::{
        inventory::{self, Rank},
        waits::{Job, JobId, Machine},
    },
    model::{End, finding::Detection, inventory::Attribution},
};

/// A job's waits, and what else is known.
#[derive(Clone, Copy)]
struct Case<'a> {
    job: &'a Job,
    /// Only where the waits are those of its queues.
    launched: Option<&'a inventory::Job>,
    context: &'a Context<'a>,
}

impl<'a> Case<'a> {
    fn all(context: &'a Context<'a>) -> impl Iterator<Item = (JobId, Self)> {
        context
            .waits
            .jobs()
            .map(move |(id, job)| (id, Self { job, launched: context.inventory.jobs.get(id), context }))
    }

    fn suspects(self, machine: &'a Machine) -> Suspects<'a> {
        Suspects::on(machine, self.job, self.launched)
    }

    /// Without a rank, all of the machine's ports are blamed.
    fn blaming(self, machine: &Machine, rank: Option<&Rank>, detection: Detection) -> Detection {
        let ports = || machine.ports.iter().copied();
        let detection = detection.at(ports().next().map(End::host)).blaming(ports()).covering(ports());
        match (rank, Suspects::on(machine, self.job, self.launched).ranks.first()) {
            (Some(rank), _) => detection
                .at(rank.addresses.first().copied().map(End::host))
                .blaming(rank.addresses.iter().copied())
                .of(rank.attribution()),
            (None, Some(any)) => detection.of(Attribution { rank: None, ..any.attribution() }),
            (None, None) => detection,
        }
    }

    fn about_the_job(self, detection: Detection) -> Detection {
        let mut ports: Vec<_> = self.job.ports().collect();
        ports.sort_unstable();
        let has_all_ports = |launched: &&inventory::Job| {
            launched.end().is_none() && ports.iter().all(|port| launched.ports.contains(port))
        };
        let launched = self
            .launched
            .or_else(|| self.context.inventory.jobs.iter().map(|(_, job)| job).find(has_all_ports));
        detection
            .covering(ports)
            .of(Attribution { job: launched.and_then(|job| job.name.clone()), ..Attribution::default() })
    }
}
