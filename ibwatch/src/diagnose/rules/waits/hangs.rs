//! `host_stalled` and `job_stalled`: waits that stay open. Also `host_down`, where a job was torn down before its
//! requesters had given up.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::Case;
use crate::{
    diagnose::{
        history::Fact,
        inventory::{Rank, only},
        rules::{Context, Rule, as_a_pause, explains_loss, severity_of_hang, silence},
        thresholds::{FLAPPING_TIME, GOES_ON, IDLE_LIMIT, LAPSE, QUIET_AT_THE_END, QUIET_TIME, TOGETHER},
        waits::{
            Job, JobId, Machine, MachineId,
            hang::{self, Hang},
        },
    },
    model::{
        Duration, Instant,
        fabric::HostState,
        finding::{
            Detection, Evidence, Kind, Severity, State,
            verdicts::{HostDown, HostStalled, JobStalled, Wait},
        },
        host::Stall,
        tick::Basis,
    },
};

/// What was last detected of a job or of one of its machines, and its last message then. The waits bound it.
#[derive(Default)]
pub struct Hangs(BTreeMap<(JobId, Option<MachineId>), (Detection, Option<Instant>)>);

impl Rule for Hangs {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (mut earlier, mut found) = (std::mem::take(&mut self.0), Vec::new());
        for (id, case @ Case { job, .. }) in Case::all(context) {
            let silent = if job.has_open_waits { hang::silent_machines(job) } else { BTreeMap::new() };
            let last_message = |machine: Option<MachineId>| {
                machine.map_or(Some(job.last_message), |id| Some(silent.get(&id)?.1))
            };
            let standing = earlier.get(&(id, None)).map(|(detection, _)| detection.report.evidence.kind());
            for ((_, machine), (detection, last)) in
                earlier.extract_if((id, None)..(id + 1, None), |_, _| true)
            {
                if last_message(machine) != last {
                    let mut pause = as_a_pause(detection);
                    // The job had gone on all along, out of the capture's sight.
                    if job.links.values().any(|link| link.is_uncertain) {
                        pause.report.state = State::Withdrawn;
                    }
                    found.push(pause);
                }
            }
            for (machine, detection) in detect(case, &silent, standing) {
                found.push(detection.clone());
                self.0.insert((id, machine), (detection, last_message(machine)));
            }
        }
        found
    }
}

/// With each, the machine whose next message ends it; or none, if any message does.
fn detect(
    case @ Case { job, context, .. }: Case<'_>,
    silent: &BTreeMap<MachineId, (BTreeSet<Address>, Instant)>,
    standing: Option<Kind>,
) -> Vec<(Option<MachineId>, Detection)> {
    let has_ended = context.is_last && job.basis != Basis::Queues;
    let patience = job.usual_quiet().max(if has_ended { QUIET_AT_THE_END } else { QUIET_TIME });
    let quiet = context.now - job.last_message;
    // The store forgets what may have excused an exchange that only seems unfinished.
    let is_forgotten = job.basis == Basis::Exchange && quiet >= FLAPPING_TIME && standing.is_none();
    let is_stuck = quiet >= patience && !is_forgotten || !silent.is_empty();
    if !job.has_open_waits
        || !job.is_under_way()
        || !job.is_collective()
        || !is_stuck
        || has_other_cause(case)
    {
        return Vec::new();
    } else if silent.is_empty() {
        let detection =
            if job.basis == Basis::Queues { of_still_queues(case, standing) } else { of_quiet_job(case) };
        return Vec::from_iter(detection.map(|detection| (None, detection)));
    }
    // A machine that does not even acknowledge is down, which its peers' time-outs will show.
    let unanswered = unanswered(job, context);
    silent
        .iter()
        .filter(|(id, (ports, _))| {
            unanswered.iter().all(|(_, [_, to])| to != *id) && !awaits_the_network(job, ports)
        })
        .filter_map(|(&id, &(_, last))| Some((Some(id), host_stalled(case, id, Some(last))?)))
        .collect()
}

/// A failed connection or rank stops a job too, and has its own verdict. And where ranks are held up in mid-step, the period does not
/// show where a step ends.
fn has_other_cause(Case { job, launched, context }: Case<'_>) -> bool {
    let has_left = |rank: &Rank| {
        rank.stop.is_some()
            || rank.ending.as_ref().is_some_and(|ending| ending.at + GOES_ON >= job.last_message)
    };
    let ports: BTreeSet<_> = job.ports().collect();
    let holds_ranks_up = |evidence: &Evidence| {
        job.basis == Basis::Exchange
            && (matches!(evidence.kind(), Kind::Straggler | Kind::SlowPath) || explains_loss(evidence))
    };
    launched.is_some_and(|launched| launched.ranks().any(has_left))
        || silence::unanswered(context.store)
            .iter()
            .any(|(_, pair)| pair.iter().all(|port| ports.contains(port)))
        || context
            .store
            .judged_since(job.last_message - LAPSE)
            .any(|entry| holds_ranks_up(&entry.finding.evidence) && !entry.scope.is_disjoint(&ports))
}

fn awaits_the_network(job: &Job, ports: &BTreeSet<Address>) -> bool {
    job.queues.unacknowledged.iter().any(|(path, _)| path.iter().any(|port| ports.contains(port)))
}

/// Nobody is newly named while machines are still being heard of. A send that is outstanding is the network's.
fn of_still_queues(case @ Case { job, context, .. }: Case<'_>, standing: Option<Kind>) -> Option<Detection> {
    let is_settled = (standing == Some(Kind::HostStalled)
        || context.now - job.queues.changed >= QUIET_AT_THE_END)
        && !awaits_the_network(job, &job.ports().collect());
    let culprit = match hang::of_quiet_job(job, job.last_message) {
        _ if !is_settled => None,
        Hang::Culprit(id) => Some(id),
        _ => {
            let blocked = case.launched?.ranks().filter(|rank| rank.is_blocked());
            let port = only(blocked.map(|rank| rank.addresses.first())).flatten();
            job.machines
                .iter()
                .find(|(_, machine)| {
                    port.is_some_and(|port| machine.ports.contains(port)) && !machine.waiters.is_empty()
                })
                .map(|(&id, _)| id)
        }
    };
    culprit.map_or_else(|| Some(job_stalled(case, false)), |id| host_stalled(case, id, None))
}

fn of_quiet_job(case @ Case { job, context, .. }: Case<'_>) -> Option<Detection> {
    let mut unanswered = unanswered(job, context);
    // A path that the job has long left says nothing of its end.
    unanswered.retain(|&(sent, _)| job.last_message - sent < QUIET_TIME);
    let clearings =
        job.links.keys().filter_map(|&([source, destination], _)| context.history.path(destination, source));
    let last_request = clearings.filter_map(|path| path.last_active).fold(job.last_message, Instant::max);
    let hang =
        if unanswered.is_empty() { hang::of_quiet_job(job, last_request) } else { Hang::StoppedTogether };
    // What has become of a process says more than the wire does, and is another rule's business.
    let mut facts = job.machines.iter().filter(|(_, machine)| fact(machine, context).is_some());
    if facts.any(|(&id, _)| hang != Hang::Culprit(id)) {
        return None;
    }
    match hang {
        Hang::Culprit(id) => host_stalled(case, id, None),
        // An exchange that only seems unfinished is no reason to speak.
        Hang::Unclear | Hang::StoppedTogether if job.basis == Basis::Exchange => None,
        Hang::Unclear => Some(job_stalled(case, false)),
        Hang::StoppedTogether => host_down(case, &unanswered).or_else(|| {
            (QUIET_TIME..IDLE_LIMIT)
                .contains(&(context.now - job.last_message))
                .then(|| job_stalled(case, true))
        }),
    }
}

fn fact(machine: &Machine, context: &Context<'_>) -> Option<(Address, Fact)> {
    machine.ports.iter().find_map(|&port| Some((port, context.history.host(port)?.fact?)))
}

/// The requests after which nothing has come back: when each was sent, by which machine and to which.
fn unanswered(job: &Job, context: &Context<'_>) -> Vec<(Instant, [MachineId; 2])> {
    let directions = job.links.iter().flat_map(|(&([source, destination], _), link)| {
        let [from, to] = link.machines;
        [
            (context.history.path(source, destination), [from, to]),
            (context.history.path(destination, source), [to, from]),
        ]
    });
    let unanswered = directions.filter_map(|(path, machines)| {
        Some((path.filter(|path| path.is_unacknowledged == Some(true))?.last_active?, machines))
    });
    unanswered.collect()
}

/// One machine has answered nobody, while the others lived on.
fn host_down(
    case @ Case { job, context, .. }: Case<'_>,
    unanswered: &[(Instant, [MachineId; 2])],
) -> Option<Detection> {
    let id = only(unanswered.iter().map(|&(_, [_, to])| to))?;
    let (machine, since) = (job.machines.get(&id)?, unanswered.iter().map(|&(sent, _)| sent).min()?);
    let last_packet = |machine: &Machine| {
        machine.ports.iter().filter_map(|&port| context.history.host(port)?.last_packet).max()
    };
    let others =
        job.machines.iter().filter(|&(&other, _)| other != id).filter_map(|(_, other)| last_packet(other));
    if others.max()? - since.max(last_packet(machine)?) < TOGETHER / 2 {
        return None;
    }
    let mut peers: Vec<_> = unanswered.iter().map(|&(_, [from, _])| from).collect();
    peers.sort_unstable();
    peers.dedup();
    let evidence = HostDown {
        since: context.clock.timestamp_of(since),
        losing_peers: peers.len(),
        lost_peers: 0,
        working_peers: 0,
        fact: None,
    };
    let span = [since, context.now];
    Some(case.blaming(
        machine,
        None,
        context.detection(Evidence::HostDown(evidence), Severity::Error, span, peers.len()),
    ))
}

fn open_waits(job: &Job, first: MachineId, now: Instant) -> Vec<Wait> {
    job.chain(first, |link| Some((link.open.into(), now - link.waiting_since?)))
}

/// `silent_since` is for a machine whose other ports may go on.
fn host_stalled(
    case @ Case { job, context, .. }: Case<'_>,
    id: MachineId,
    silent_since: Option<Instant>,
) -> Option<Detection> {
    let &Context { now, clock, .. } = context;
    let machine = job.machines.get(&id)?;
    let (last_sent, fact) = (
        silent_since.or(machine.last_sent).unwrap_or(job.last_message),
        fact(machine, context).filter(|_| job.basis != Basis::Queues),
    );
    let others_go_on = now - job.last_message < QUIET_AT_THE_END;
    let suspects = case.suspects(machine);
    let rank = suspects.stuck();
    let stall = rank.map_or_else(
        || only(suspects.ranks.iter().map(|rank| &rank.stall))?.clone(),
        |rank| rank.stall.clone(),
    );
    let knows_cause = fact
        .is_some_and(|(_, fact)| matches!(fact.state, HostState::Stopped | HostState::Killed))
        || stall.as_ref().is_some_and(Stall::is_a_fault);
    let has_launched = only(
        rank.iter()
            .chain(suspects.ranks.iter().filter(|_| rank.is_none()))
            .map(|rank| suspects.has_launched(rank)),
    );
    let evidence = Evidence::HostStalled(HostStalled {
        quiet_since: clock.timestamp_of(if others_go_on { last_sent } else { job.last_message }),
        last_request: clock.timestamp_of(last_sent),
        hosts: job.machines.len(),
        step_ns: job.mean_step().map(Duration::nanos),
        waiting_peers: machine.waiters.len(),
        all_acknowledged: !others_go_on,
        fact: fact.map(|(port, fact)| fact.quoted(port, clock)),
        others_go_on,
        waits: open_waits(job, id, now),
        began_unseen: began_unseen(job),
        has_launched: has_launched.flatten(),
        stall,
    });
    let severity =
        if knows_cause { Severity::Error } else { severity_of_hang(now - last_sent, job.longest_pause) };
    Some(case.blaming(
        machine,
        rank,
        context.detection(evidence, severity, [last_sent, now], job.machines.len() - 1),
    ))
}

fn began_unseen(job: &Job) -> bool {
    job.basis == Basis::Queues && !job.queues.has_moved
}

fn job_stalled(case @ Case { job, launched, context }: Case<'_>, stopped_together: bool) -> Detection {
    let &Context { now, clock, .. } = context;
    let quiet = now - job.last_message;
    let awaited = job
        .machines
        .iter()
        .filter_map(|(&id, machine)| Some((machine.is_waiting, machine.awaited_since?, id)));
    let evidence = Evidence::JobStalled(JobStalled {
        quiet_since: clock.timestamp_of(job.last_message),
        quiet_ns: quiet.nanos(),
        longest_pause_ns: job.longest_pause.nanos(),
        machines: job.machines.len(),
        ranks: launched.map_or(0, |launched| launched.ranks().count()),
        stopped_together,
        began_unseen: began_unseen(job),
        is_waiting: Some(true),
        waits: awaited
            .min()
            .filter(|_| !stopped_together)
            .map_or(Vec::new(), |(.., id)| open_waits(job, id, now)),
    });
    let severity = if stopped_together { Severity::Note } else { severity_of_hang(quiet, job.longest_pause) };
    case.about_the_job(context.detection(evidence, severity, [job.last_message, now], job.machines.len()))
}
