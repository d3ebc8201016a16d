//! `owner_stopped`, for each rank that is stopped; and `host_stalled`, for the one that its job waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::{activity, are_peers_heard, has_gone_quiet};
use crate::{
    diagnose::{
        inventory::{Job, JobId, Rank},
        rules::{Context, Rule},
        thresholds::{FACT_WAIT, KILL_SPREAD, KILLED_TOGETHER},
    },
    model::{
        Duration, End, Instant,
        fabric::{HostFact, HostState},
        finding::{Detection, Evidence, Severity, verdicts::HostStalled},
    },
};

/// For each job that waits for a stopped rank: since when that one is stopped. The inventory bounds it.
#[derive(Default)]
pub struct Stops(BTreeMap<JobId, (Instant, Detection)>);

impl Rule for Stops {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (mut found, mut earlier) = (Vec::new(), std::mem::take(&mut self.0));
        for (id, job) in context.inventory.jobs.iter().filter(|(_, job)| job.has_changes) {
            let mut stopped: Vec<_> =
                job.ranks().filter_map(|rank| Some((rank.stop.as_ref()?.at, rank))).collect();
            stopped.sort_by_key(|&(at, _)| at);
            found.extend(stopped.iter().filter_map(|&(at, rank)| {
                let evidence = Evidence::OwnerStopped(rank.stop.clone()?.how?);
                let stop = context.detection(evidence, Severity::Warning, [at, context.now], 1);
                Some(stop.blaming(rank.addresses.iter().copied()).of(rank.attribution()))
            }));
            let Some(&(at, _)) = stopped.first() else { continue };
            // It stands while the rank is stopped, whatever a late listing of QPs shows.
            let standing =
                earlier.remove(&id).filter(|&(since, _)| since.max(at) - since.min(at) < KILLED_TOGETHER);
            if let Some(mut stall) =
                standing.map(|(_, stall)| stall).or_else(|| stall(job, &stopped, context))
            {
                stall.seen.last = context.clock;
                found.push(stall.clone());
                self.0.insert(id, (at, stall));
            }
        }
        found
    }
}

fn stall(
    job: &Job,
    stopped: &[(Instant, &Rank)],
    context @ &Context { clock, .. }: &Context<'_>,
) -> Option<Detection> {
    let &(at, rank) = stopped.first()?;
    let together: Vec<_> = stopped.iter().filter(|&&(other, _)| other - at <= KILLED_TOGETHER).collect();
    // A scheduler that suspends a job stops all its ranks, one machine after another.
    let runs = |other: &Rank| other.stop.is_none() && other.ending.is_none();
    let has_running_neighbour = job.ranks().any(|other| other.is_beside(rank) && runs(other));
    let patience = if together.len() > 1 && !has_running_neighbour && !context.is_last {
        KILL_SPREAD
    } else {
        FACT_WAIT
    };
    let is_set_apart = stopped.iter().all(|(_, other)| other.is_beside(rank))
        && (job.ranks().any(runs) || !rank.is_listed && stopped.len() == together.len())
        && (has_running_neighbour || are_peers_heard(rank, context));
    if !is_set_apart || !job.is_collective() || context.now - at < patience || !has_gone_quiet(job, context) {
        return None;
    }
    let (&port, quiet_since) = (rank.addresses.first()?, activity(job, context).0?);
    let machines = &context.inventory.machines;
    let evidence = Evidence::HostStalled(HostStalled {
        quiet_since: clock.timestamp_of(quiet_since),
        last_request: clock.timestamp_of(rank.last_active.unwrap_or(quiet_since).min(at)),
        hosts: job.ports.iter().map(|&port| machines.name(port).ok_or(port)).collect::<BTreeSet<_>>().len(),
        step_ns: context.waits.job_of(port).and_then(|job| job.step).map(Duration::nanos),
        waiting_peers: 0,
        all_acknowledged: false,
        fact: Some(HostFact { address: port, time: clock.timestamp_of(at), state: HostState::Stopped }),
        others_go_on: false,
        waits: Vec::new(),
        began_unseen: false,
        has_launched: None,
        stall: None,
    });
    let mut attribution = rank.attribution();
    attribution.rank.take_if(|_| together.len() > 1);
    let ports: BTreeSet<_> = together.iter().flat_map(|(_, rank)| rank.addresses.iter().copied()).collect();
    let stall =
        context.detection(evidence, Severity::Error, [at, context.now], job.ports.len().saturating_sub(1));
    Some(stall.at([End::host(port)]).blaming(ports).of(attribution))
}
