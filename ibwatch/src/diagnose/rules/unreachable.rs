//! `host_down`, where nothing was in flight to a machine: its job is quiet in mid-step, and its instance alone is gone.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::{
        history::Host,
        inventory::{Job, only},
        thresholds::{QUIET_AT_THE_END, QUIET_STEPS, QUIET_TIME},
    },
    model::{
        fabric::HostState,
        finding::{Detection, Evidence, Severity, verdicts::HostDown},
    },
};

/// The ports whose instances do not answer. The history bounds them.
#[derive(Default)]
pub struct Unreachable(BTreeSet<Address>);

impl Rule for Unreachable {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let is_gone =
            |&port: &Address| context.history.host(port).is_some_and(|host| is(host, HostState::Unreachable));
        self.0.retain(is_gone);
        self.0.extend(context.changed.iter().copied().filter(is_gone));
        let mut judged = BTreeSet::new();
        let mut of_job = |&port: &Address| {
            let last = context.history.host(port)?.last_active.filter(|_| !judged.contains(&port))?;
            // Ranks tell a job from another that shares its ports.
            let ports = [port];
            let launched =
                context.inventory.jobs.ranks_on(&ports, last).find(|(_, rank)| rank.ending.is_none());
            let launched = launched.map(|(job, _)| job).filter(|job| job.last_active.is_some());
            let job = launched.map_or_else(|| context.history.reach(&ports, last), |job| job.ports.clone());
            judged.extend(job.iter().copied());
            host_down(port, &job, launched, context)
        };
        self.0.iter().filter_map(&mut of_job).collect()
    }
}

fn is(host: &Host, state: HostState) -> bool {
    host.fact.is_some_and(|fact| fact.state == state)
}

fn host_down(
    port: Address,
    job: &BTreeSet<Address>,
    launched: Option<&Job>,
    context @ &Context { now, clock, history, .. }: &Context<'_>,
) -> Option<Detection> {
    let hosts = || job.iter().filter_map(|&port| Some((port, history.host(port)?)));
    let last = launched
        .map_or_else(|| hosts().filter_map(|(_, host)| host.last_active).max(), |job| job.last_active)?;
    let own = history.host(port)?;
    let waits = context.waits.job_of(port).filter(|_| context.waits.covers(port, last));
    let patience = (waits.and_then(|job| job.step).or(own.period())? * QUIET_STEPS).max(if context.is_last {
        QUIET_AT_THE_END
    } else {
        QUIET_TIME
    });
    let gone = || hosts().filter(|(_, host)| is(host, HostState::Unreachable)).map(|(port, _)| port);
    let is_alone = only(gone().map(|port| context.inventory.machines.name(port).ok_or(port))).is_some();
    let is_unanswered =
        |peer| history.path(peer, port).is_some_and(|path| path.is_unacknowledged == Some(true));
    let has_ended_well = waits.map_or_else(
        || hosts().any(|(_, host)| is(host, HostState::Exited)),
        |job| !job.has_open_waits && !history.peers(port).any(is_unanswered),
    );
    let (since, fact) = (clock.timestamp_of(last), Some(own.fact?.quoted(port, clock)));
    let evidence =
        Evidence::HostDown(HostDown { since, losing_peers: 0, lost_peers: 0, working_peers: 0, fact });
    (job.len() > 1 && is_alone && now - last >= patience && !has_ended_well).then(|| {
        context.blaming(port, evidence, Severity::Error, [last, now], own.peers.len()).blaming(gone())
    })
}
