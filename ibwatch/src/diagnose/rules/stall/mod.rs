//! `host_stalled`: a job that had a rhythm has gone quiet before the end of a step. Also `host_down`, where
//! nothing was in flight to a machine whose instance is gone.

mod job;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;
use job::Job;

use super::{Context, Rule, explains_loss, silence};
use crate::{
    diagnose::{
        history::Host,
        thresholds::{QUIET_AT_THE_END, QUIET_STEPS, QUIET_TIME, TROUBLE_LIMIT},
    },
    model::{
        Duration, Instant, Limit, Limits, Table,
        fabric::HOST_LIMIT,
        finding::{
            Detection, Evidence, Kind, Severity,
            verdicts::{HostDown, HostStalled},
        },
    },
};

pub struct Stalls {
    /// The ports that have a rhythm, and when each will have been quiet for too long.
    due: Table<Address, Instant>,
    /// With each, its culprit and that one's last request. No two have the same culprit.
    standing: Vec<(Detection, Address, Option<Instant>)>,
}

/// How long a port must be quiet. Unless the quiet is to stay, that is well above any hiccup.
fn patience(host: &Host, is_certain: bool) -> Option<Duration> {
    Some((host.period()? * QUIET_STEPS).max(if is_certain { QUIET_AT_THE_END } else { QUIET_TIME }))
}

impl Stalls {
    pub fn new(limits: &Limits) -> Self {
        Self { due: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT), standing: Vec::new() }
    }
}

impl Rule for Stalls {
    fn judge(&mut self, context @ &Context { now, history, is_last, .. }: &Context<'_>) -> Vec<Detection> {
        for &address in context.changed {
            if let Some((last, patience)) =
                history.host(address).and_then(|host| host.last_step.zip(patience(host, false)))
            {
                self.due.insert(address, last + patience, now.nanos());
            }
        }
        self.standing.retain(|(detection, culprit, last_step)| {
            history.host(*culprit).is_some_and(|host| host.last_step == *last_step)
                && now - detection.seen.first.instant() < TROUBLE_LIMIT
        });

        let mut due = self.due.expire_if(now.nanos(), |&due, _| due <= now || is_last);
        due.sort_unstable();
        let mut judged = BTreeSet::new();
        for (address, _) in due {
            if let Some(job) = Some(address)
                .filter(|address| !judged.contains(address))
                .and_then(|address| Job::around(address, history))
            {
                judged.extend(job.hosts.keys().copied());
                if let Some((detection, culprit)) = judge(&job, context) {
                    self.standing.retain(|(_, earlier, _)| !job.hosts.contains_key(earlier));
                    self.standing.push((
                        detection,
                        culprit,
                        history.host(culprit).and_then(|host| host.last_step),
                    ));
                }
            }
        }
        self.standing.iter_mut().for_each(|(detection, ..)| detection.seen.last = context.clock);
        self.standing.iter().map(|(detection, ..)| detection.clone()).collect()
    }
}

fn judge(
    job: &Job<'_>,
    context @ &Context { now, clock, history, is_last, .. }: &Context<'_>,
) -> Option<(Detection, Address)> {
    let is_quiet = |host: &Host| {
        host.last_step.zip(patience(host, is_last)).is_none_or(|(last, patience)| now - last >= patience)
    };
    let quiet_since = job.last_request().filter(|_| job.members().all(|(_, host)| is_quiet(host)))?;
    let machines = &context.inventory.machines;
    if let Some((port, fact)) = job
        .unreachable(|one, other| machines.name(one).is_some_and(|name| machines.name(other) == Some(name)))
    {
        let (since, fact) = (clock.timestamp_of(quiet_since), Some(fact.quoted(port, clock)));
        let evidence =
            Evidence::HostDown(HostDown { since, losing_peers: 0, lost_peers: 0, working_peers: 0, fact });
        return Some((
            context.blaming(port, evidence, Severity::Error, [quiet_since, now], job.hosts.get(&port)?.len()),
            port,
        ));
    }
    if job.is_held_up_by_the_network() || has_other_cause(job, context) {
        return None;
    }
    let (culprit, waiting_peers) =
        job.first_to_stop().filter(|&(culprit, _)| !job.has_failed_elsewhere(culprit))?;
    let host = history.host(culprit)?;
    let evidence = Evidence::HostStalled(HostStalled {
        quiet_since: clock.timestamp_of(quiet_since),
        last_request: clock.timestamp_of(host.last_step?),
        hosts: job.hosts.len(),
        step_ns: host.step_length().map(Duration::nanos),
        waiting_peers,
        all_acknowledged: job.is_all_acknowledged(),
        fact: host.fact.map(|fact| fact.quoted(culprit, clock)),
    });
    Some((
        context.blaming(culprit, evidence, Severity::Error, [host.last_step?, now], job.hosts.len() - 1),
        culprit,
    ))
}

/// A failed connection stops a job too. And where ranks wait in mid-step, its end is not certain.
fn has_other_cause(job: &Job<'_>, context: &Context<'_>) -> bool {
    let is_member = |host: &Address| job.hosts.contains_key(host);
    let makes_ranks_wait = |evidence: &Evidence| {
        matches!(evidence.kind(), Kind::Straggler | Kind::SlowPath) || explains_loss(evidence)
    };
    let mut delays = context.store.judged().filter(|entry| makes_ranks_wait(&entry.finding.evidence));
    silence::unanswered(context.store).iter().any(|(_, pair)| pair.iter().all(is_member))
        || delays.any(|entry| entry.scope.iter().any(is_member))
}
