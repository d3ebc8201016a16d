//! Waits that stay open: which machine a quiet job waits for.

use super::{Job, Link, Machine, MachineId};
use crate::{
    diagnose::{
        inventory::only,
        thresholds::{QUIET_STEPS, QUIET_TIME, SEVERAL_PEERS},
    },
    model::{Duration, Instant},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hang {
    Culprit(MachineId),
    /// The waits form a cycle, or lead out of sight.
    Unclear,
    /// No machine went on without another, as when a job is cancelled or a capture breaks off.
    StoppedTogether,
}

/// Of a job that is quiet with waits open. `last_request` may be a clear-to-send.
pub fn of_quiet_job(job: &Job, last_request: Instant) -> Hang {
    match job.step.map_or_else(|| by_open_waits(job), |step| by_step_before(job, step, last_request)) {
        // A machine that is seen with one peer only may itself wait for one that is out of sight.
        Hang::Culprit(id)
            if job.machines.get(&id).is_none_or(|machine| machine.peers.len() < SEVERAL_PEERS) =>
        {
            Hang::Unclear
        }
        hang => hang,
    }
}

/// While the rest of the job goes on: the machines that several have long waited for, and that send nothing.
pub fn silent_machines(job: &Job) -> impl Iterator<Item = MachineId> {
    let is_silent = move |machine: &Machine| {
        let since = machine.awaited_since.map(|since| since.max(machine.last_sent.unwrap_or(since)));
        let patience = QUIET_TIME.max(job.usual_quiet()).max(machine.longest_silence * 2);
        since.is_some_and(|since| job.last_message - since >= patience)
    };
    let is_culprit =
        move |machine: &Machine| is_at_the_head(machine) && machine.waiters.len() >= SEVERAL_PEERS;
    job.machines
        .iter()
        .filter(move |(_, machine)| is_culprit(machine) && is_silent(machine))
        .map(|(&id, _)| id)
}

/// Of a chain of waits.
fn is_at_the_head(machine: &Machine) -> bool {
    !machine.waiters.is_empty() && !machine.is_waiting
}

fn heads(job: &Job) -> impl Iterator<Item = (MachineId, &Machine)> {
    job.machines.iter().filter(|(_, machine)| is_at_the_head(machine)).map(|(&id, machine)| (id, machine))
}

fn by_open_waits(job: &Job) -> Hang {
    let mut heads = heads(job);
    match (heads.next(), heads.next()) {
        (None, _) => Hang::Unclear,
        (Some((id, machine)), None) if machine.waiters.len() >= SEVERAL_PEERS => Hang::Culprit(id),
        _ => Hang::StoppedTogether,
    }
}

/// Receivers clear messages long before they need them, so open waits alone mislead. But of all missing messages, the
/// one that came first in the step before depends only on messages that have come.
fn by_step_before(job: &Job, step: Duration, last_request: Instant) -> Hang {
    // When the link's last message, and the one that is missing, came in the step before.
    let place = |link: &Link| -> Option<[Instant; 2]> {
        let latest = link.step.filter(|&latest| job.is_in_step(latest) && !link.is_uncertain)?;
        let last = link.last_message - Duration::from_nanos(latest.length_ns);
        Some([last, last + Duration::from_nanos(latest.next_ns)])
    };
    let is_in_use =
        |link: &&Link| link.open != 0 || job.last_message - link.last_message <= step * QUIET_STEPS;
    let links = || job.links.values().filter(is_in_use);
    let placed = || links().filter_map(|link| Some((place(link)?, link)));
    let Some(([_, due], first)) = placed().min_by_key(|&([_, next], _)| next) else { return Hang::Unclear };
    // A message that has not been cleared is held up by its receiver.
    let culprit = first.machines[usize::from(first.open == 0)];
    // The others have gone on without it, or had nothing left to do. One message may only have overtaken another.
    let have_gone_on =
        placed().filter(|&([last, _], _)| last > due).count() > 1 || last_request > due + step + step / 2;
    if !have_gone_on && only(heads(job).map(|(id, _)| id)) != Some(culprit) {
        return if placed().count() == links().count() { Hang::StoppedTogether } else { Hang::Unclear };
    }
    // The first missing message may be on a link whose place is not known.
    let may_hold_it_up =
        |link: &Link| place(link).is_none() && link.machines[usize::from(link.open != 0)] == culprit;
    let is_at_the_head = job.machines.get(&culprit).is_some_and(is_at_the_head);
    if links().any(may_hold_it_up) && !is_at_the_head { Hang::Unclear } else { Hang::Culprit(culprit) }
}
