//! `host_stalled`, where waits are not seen: a job that had a rhythm has gone quiet before the end of a step. Also `host_down`, where
//! nothing was in flight to a machine whose instance is gone.

mod job;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;
use job::Job;

use super::{Context, Rule, as_a_pause, explains_loss, severity_of_hang, silence};
use crate::{
    diagnose::{
        history::Host,
        thresholds::{PAUSE_MEMORY, QUIET_AT_THE_END, QUIET_STEPS, QUIET_TIME, TROUBLE_LIMIT},
    },
    model::{
        Duration, Instant, Limit, Limits, Table,
        fabric::{HOST_LIMIT, HostState},
        finding::{
            Detection, Evidence, Kind, Severity,
            verdicts::{HostDown, HostStalled},
        },
    },
};

pub struct Stalls {
    /// The ports that have a rhythm, and when each will have been quiet for too long.
    due: Table<Address, Instant>,
    /// No two have the same culprit.
    standing: Vec<Stall>,
    /// For each port, the longest stall after which its job has gone on.
    pauses: Table<Address, Duration>,
}

struct Stall {
    detection: Detection,
    culprit: Address,
    /// The culprit's last request.
    last_step: Option<Instant>,
    ports: Vec<Address>,
}

/// How long a port must be quiet. Unless the quiet is to stay, that is well above any hiccup.
fn patience(host: &Host, is_certain: bool) -> Option<Duration> {
    Some((host.period()? * QUIET_STEPS).max(if is_certain { QUIET_AT_THE_END } else { QUIET_TIME }))
}

impl Stalls {
    pub fn new(limits: &Limits) -> Self {
        let limit = || limits.of(Limit::FabricHosts);
        Self {
            due: Table::new(limit(), HOST_LIMIT),
            standing: Vec::new(),
            pauses: Table::new(limit(), HOST_LIMIT),
        }
    }

    fn longest_pause(&self, port: Address) -> Duration {
        self.pauses.get(&port).copied().unwrap_or_default()
    }

    /// Ends the stalls whose culprits have gone on. Returns those that were mere pauses.
    fn end(&mut self, &Context { now, history, .. }: &Context<'_>) -> Vec<Detection> {
        self.standing.retain(|stall| now - stall.detection.seen.first.instant() < TROUBLE_LIMIT);
        self.pauses.expire(now.nanos(), PAUSE_MEMORY.nanos());
        let has_gone_on = |stall: &mut Stall| {
            history.host(stall.culprit).is_none_or(|host| host.last_step != stall.last_step)
        };
        let mut pauses: Vec<_> = self.standing.extract_if(.., has_gone_on).collect();
        // After an error, what goes on is more likely the next job.
        pauses.retain(|stall| stall.detection.report.severity != Severity::Error);
        for Stall { detection, ports, .. } in &pauses {
            for &port in ports {
                let pause = self.longest_pause(port).max(now - detection.seen.first.instant());
                self.pauses.insert(port, pause, now.nanos());
            }
        }
        pauses.into_iter().map(|stall| as_a_pause(stall.detection)).collect()
    }
}

impl Rule for Stalls {
    fn judge(&mut self, context @ &Context { now, history, is_last, .. }: &Context<'_>) -> Vec<Detection> {
        let mut found = self.end(context);
        for &address in context.changed {
            if let Some((last, patience)) =
                history.host(address).and_then(|host| host.last_step.zip(patience(host, false)))
            {
                self.due.insert(address, last + patience.max(self.longest_pause(address) * 2), now.nanos());
            }
        }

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
                    self.standing.retain(|earlier| !job.hosts.contains_key(&earlier.culprit));
                    let last_step = history.host(culprit).and_then(|host| host.last_step);
                    self.standing.push(Stall {
                        detection,
                        culprit,
                        last_step,
                        ports: job.hosts.into_keys().collect(),
                    });
                }
            }
        }
        for Stall { detection: Detection { report, seen, .. }, culprit, .. } in &mut self.standing {
            let longest_pause = self.pauses.get(culprit).copied().unwrap_or_default();
            report.severity =
                report.severity.min(severity_of_hang(now - seen.first.instant(), longest_pause));
            seen.last = context.clock;
        }
        found.extend(self.standing.iter().map(|stall| stall.detection.clone()));
        found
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
    let has_waits = job.hosts.keys().any(|&port| context.waits.covers(port, quiet_since));
    if has_waits || job.is_held_up_by_the_network() || has_other_cause(job, context) {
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
        others_go_on: false,
        waits: Vec::new(),
    });
    let knows_cause =
        host.fact.is_some_and(|fact| matches!(fact.state, HostState::Stopped | HostState::Killed));
    let severity = if knows_cause { Severity::Error } else { Severity::Warning };
    Some((context.blaming(culprit, evidence, severity, [host.last_step?, now], job.hosts.len() - 1), culprit))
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
