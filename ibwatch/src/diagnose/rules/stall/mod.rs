//! `host_stalled`: a job that had a rhythm has gone quiet before the end of a step. Also `host_down`, where
//! nothing was in flight to a host that is known to have died.

mod job;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;
use job::Job;

use super::Context;
use crate::{
    diagnose::{
        graph::Host,
        thresholds::{FACT_WAIT, QUIET_AT_THE_END, QUIET_STEPS, QUIET_TIME},
        verdicts::{Report, accounts_for},
    },
    model::{
        Limit, Table, Timestamp,
        fabric::{HOST_LIMIT, HostState},
        finding::{
            Evidence, Kind,
            verdicts::{HostDown, HostStalled},
        },
        time::TROUBLE_LIMIT,
    },
};

pub struct Stalls {
    /// The hosts that have a rhythm, and when each will have been quiet for too long.
    due: Table<Address, Timestamp>,
    /// With each, the last request of its culprit. No two have the same.
    standing: Vec<(Report, Option<Timestamp>)>,
}

/// How long a host must be quiet. Unless the quiet is to stay, that is well above any hiccup.
fn patience(host: &Host, is_certain: bool) -> Option<u64> {
    if host.fact.is_some_and(|fact| matches!(fact.state, HostState::Stopped | HostState::Killed)) {
        return Some(FACT_WAIT);
    }
    Some(host.period()?.saturating_mul(QUIET_STEPS).max(if is_certain {
        QUIET_AT_THE_END
    } else {
        QUIET_TIME
    }))
}

impl Stalls {
    pub fn new() -> Self {
        Self { due: Table::new(Limit::FabricHosts, HOST_LIMIT), standing: Vec::new() }
    }

    pub fn tick(&mut self, context: &Context<'_>) -> Vec<Report> {
        let &Context { now, graph, is_last, .. } = context;
        let facts = context.digest.facts.iter().map(|fact| fact.address);
        for address in context.changed.iter().copied().chain(facts) {
            if let Some(host) = graph.host(address)
                && let Some((last, patience)) = host.last_step.zip(patience(host, false))
            {
                self.due.insert(
                    address,
                    last.max(host.fact.map_or(last, |fact| fact.time)).after(patience),
                    now.0,
                );
            }
        }
        self.standing.retain(|(report, last_step)| {
            let culprit = report.culprits.first().and_then(|&culprit| graph.host(culprit));
            let stands = |host: &Host| match host.fact.map(|fact| fact.state) {
                Some(HostState::Stopped | HostState::Killed) => true,
                None if matches!(report.evidence, Evidence::HostDown(_)) => false,
                _ => host.last_step == *last_step,
            };
            culprit.is_some_and(stands) && now.age_of(report.seen[0]) < TROUBLE_LIMIT
        });

        let mut due = self.due.expire_if(now.0, |&due, _| due <= now || is_last);
        due.sort_unstable();
        let mut judged = BTreeSet::new();
        for (address, _) in due {
            if let Some(job) = Some(address)
                .filter(|address| !judged.contains(address))
                .and_then(|address| Job::around(address, graph))
            {
                judged.extend(job.hosts.keys().copied());
                if let Some(report) = judge(&job, context) {
                    self.standing.retain(|(earlier, _)| {
                        !earlier.culprits.iter().any(|host| job.hosts.contains_key(host))
                    });
                    let last_step = report.culprits.first().and_then(|&host| graph.host(host)?.last_step);
                    self.standing.push((report, last_step));
                }
            }
        }
        self.standing
            .iter()
            .map(|(report, _)| Report { seen: [report.seen[0], now], ..report.clone() })
            .collect()
    }
}

fn judge(job: &Job<'_>, context: &Context<'_>) -> Option<Report> {
    let &Context { now, graph, is_last, .. } = context;
    let quiet_since = job.last_request()?;
    let is_quiet = |host: &Host| {
        host.last_step
            .zip(patience(host, is_last))
            .is_none_or(|(last, patience)| now.age_of(last) >= patience)
    };
    let is_quiet = job.members().all(|(_, host)| is_quiet(host));
    let told = job.first_to_fail().filter(|fact| is_quiet || fact.state != HostState::Unreachable);
    if let Some(fact) = told.filter(|fact| fact.state != HostState::Stopped) {
        let (since, peers) = (fact.time.min(quiet_since), job.hosts.get(&fact.address)?.len());
        let evidence = HostDown { since, losing_peers: 0, lost_peers: 0, working_peers: 0, fact: Some(fact) };
        return Some(Report::blaming(fact.address, Evidence::HostDown(evidence), [since, now], peers));
    }
    let (culprit, waiting_peers) = match told {
        Some(fact) => (fact.address, job.waiting_for(fact.address)),
        None if !is_quiet || job.is_held_up_by_the_network() || has_other_cause(job, context) => return None,
        None => job.first_to_stop()?,
    };
    let host = graph.host(culprit)?;
    let evidence = HostStalled {
        quiet_since,
        last_request: host.last_step?,
        hosts: job.hosts.len(),
        step_ns: host.step_length(),
        waiting_peers,
        all_acknowledged: job.is_all_acknowledged(),
        fact: host.fact,
    };
    Some(Report::blaming(
        culprit,
        Evidence::HostStalled(evidence),
        [host.last_step?, now],
        job.hosts.len() - 1,
    ))
}

/// A failed connection stops a job too. And where ranks wait in mid-step, its end is not certain.
fn has_other_cause(job: &Job<'_>, context: &Context<'_>) -> bool {
    let is_member = |host: &Address| job.hosts.contains_key(host);
    let makes_ranks_wait =
        |kind| matches!(kind, Kind::Straggler | Kind::SlowPath) || accounts_for(kind, Kind::PacketLoss);
    let mut delays = context.verdicts.active().filter(|verdict| makes_ranks_wait(verdict.finding.kind()));
    context.symptoms.silences().iter().any(|(_, pair)| pair.iter().all(is_member))
        || delays.any(|verdict| verdict.scope.iter().any(is_member))
}
