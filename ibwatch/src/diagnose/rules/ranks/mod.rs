//! The rules on what becomes of ranks: who died first, and who was stopped.

mod endings;
mod first_to_fail;
mod stops;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use endings::Endings;
pub use stops::Stops;

use super::Context;
use crate::{
    diagnose::{
        history::Host,
        inventory::{Job, Rank},
        thresholds::QUIET_AT_THE_END,
    },
    model::{Duration, Instant},
};

/// When a job last moved data, and how long it must be quiet to have stopped. Where its ranks do not tell, the ports of
/// those that are known do.
fn activity(job: &Job, context: &Context<'_>) -> (Option<Instant>, Duration) {
    let ports =
        || job.ranks().flat_map(|rank| &rank.addresses).filter_map(|&port| context.history.host(port));
    let last = job.last_active.or_else(|| ports().filter_map(|port| port.last_active).max());
    let usual_gap = ports().map(Host::longest_gap).min().unwrap_or_default();
    (last, if context.is_last { QUIET_AT_THE_END } else { QUIET_AT_THE_END.max(usual_gap * 2) })
}

/// Until when any of its machines has been heard.
fn heard_until(job: &Job, context: &Context<'_>) -> Instant {
    job.ranks()
        .filter_map(|rank| Some(context.inventory.machines.run(rank.run)?.heard_until(context.now)))
        .max()
        .unwrap_or_default()
}

fn has_gone_quiet(job: &Job, context: &Context<'_>) -> bool {
    let (last, patience) = activity(job, context);
    last.is_none_or(|last| heard_until(job, context) - last >= patience)
}

/// Whether enough of a rank's peers are heard to know that none of them went first. One instance seldom does.
fn are_peers_heard(rank: &Rank, context: &Context<'_>) -> bool {
    let known =
        rank.addresses.iter().filter(|_| rank.peers.is_empty()).flat_map(|&port| context.history.peers(port));
    let peers: BTreeSet<_> = rank.peers.iter().copied().chain(known).collect();
    let machines = &context.inventory.machines;
    let heard: Vec<_> = peers.iter().filter(|&&peer| machines.is_watched(peer)).collect();
    let is_remote = |&&peer: &&_| machines.name(peer) != rank.machine.as_deref();
    !peers.is_empty() && heard.len() == peers.len()
        || heard.iter().any(is_remote) && 2 * heard.len() >= peers.len()
}
