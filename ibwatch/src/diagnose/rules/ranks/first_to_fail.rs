//! Whether the first rank of a job to end has failed, or the job was cancelled.

use super::{activity, are_peers_heard, has_gone_quiet};
use crate::{
    diagnose::{
        inventory::{Change, Job, Rank},
        rules::Context,
        thresholds::{
            CASCADE, FACT_WAIT, GOES_ON, HANG_IS_CERTAIN, KILL_SPREAD, KILLED_TOGETHER, PLAIN_LEAD,
            QUIET_TIME, TICK, TOGETHER,
        },
    },
    model::{Instant, finding::Severity, host::Manner},
};

pub type Ending<'a> = (&'a Rank, &'a Change);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Undecided,
    /// With so many other ranks of its machine.
    Failed {
        together: usize,
    },
    Cancelled,
    /// The job did not need it.
    GoesOn,
    /// Nothing sets it apart.
    Unknown,
}

/// `later` are the job's other endings, in order.
pub fn judge(job: &Job, (rank, first): Ending<'_>, later: &[Ending<'_>], context: &Context<'_>) -> Outcome {
    let (together, others) = later.split_at(count_together(job, (rank, first), later));
    let latest = together.last().map_or(first.at, |(_, ending)| ending.at);
    let waited = context.now - latest;
    let wait_for =
        |time, outcome| if waited >= time || context.is_last { outcome } else { Outcome::Undecided };
    let is_whole = job.ranks().any(|rank| rank.is_listed);
    let has_stopped = is_whole && job.end().is_some() || has_gone_quiet(job, context);
    let finished =
        job.ranks().filter_map(|rank| rank.ending.as_ref()).filter(|ending| ending.at < first.at).count();
    let manner = match first.manner() {
        _ if activity(job, context).0 > Some(first.at + GOES_ON) => return Outcome::GoesOn,
        Some(Manner::Cancelled) if has_stopped => return Outcome::Cancelled,
        // Most of the job had finished before it.
        Some(Manner::Killed) if has_stopped && 2 * finished > job.ranks().count() => {
            return Outcome::Cancelled;
        }
        _ if has_stopped && 2 * finished > job.ranks().count() => return Outcome::Unknown,
        Some(manner) if manner != Manner::Cancelled && job.is_collective() => manner,
        Some(_) if !job.is_collective() => return wait_for(KILLED_TOGETHER, Outcome::Unknown),
        // It has closed its QPs, and may yet tell why.
        None if has_stopped => return wait_for(GOES_ON, Outcome::Unknown),
        _ => return Outcome::Undecided,
    };

    let is_together =
        |other: &Rank| std::ptr::eq(other, rank) || together.iter().any(|&(one, _)| std::ptr::eq(one, other));
    let is_outlived_at_home = job.ranks().any(|other| {
        other.is_beside(rank)
            && !is_together(other)
            && other.ending.as_ref().is_none_or(|ending| ending.at > first.at)
    });
    // The out-of-memory killer takes one process or one container, and a scheduler one machine after another.
    let takes_the_machine = manner == Manner::Killed && !is_outlived_at_home;
    let spreads = together.iter().any(|(other, _)| !other.is_beside(rank));
    let next_is_killed = others
        .first()
        .map(|(_, next)| next.manner() == Some(Manner::Killed) && next.at - first.at <= KILL_SPREAD);
    // A rank that exits or aborts may only have noticed another's death.
    let is_set_apart = manner == Manner::Crashed
        || manner == Manner::Killed && is_outlived_at_home
        || are_peers_heard(rank, context);
    let has_others =
        !is_whole || job.ranks().any(|other| !is_together(other)) || !are_peers_heard(rank, context);

    let outcome = if manner == Manner::Killed && spreads || takes_the_machine && next_is_killed == Some(true)
    {
        Outcome::Cancelled
    } else if spreads || !is_set_apart || !has_others {
        if takes_the_machine && !together.is_empty() { Outcome::Cancelled } else { Outcome::Unknown }
    } else if !has_stopped {
        return Outcome::Undecided;
    } else if manner == Manner::GaveUp
        && (has_earlier_error(job, rank, first.at, context)
            || has_timed_out(job, first, context)
            || may_follow_a_kill((rank, first), others))
    {
        Outcome::Unknown
    } else if takes_the_machine && next_is_killed.is_none() {
        return wait_for(KILL_SPREAD, Outcome::Failed { together: together.len() });
    } else {
        Outcome::Failed { together: together.len() }
    };
    wait_for(if outcome == Outcome::Unknown { KILLED_TOGETHER } else { FACT_WAIT }, outcome)
}

/// How many of the `later` endings are of the same kind as the first, and follow it without a break.
fn count_together(job: &Job, (rank, first): Ending<'_>, later: &[Ending<'_>]) -> usize {
    // The other ranks of its machine go by the same clock, so a short lead over them is a real one.
    let has_neighbours = job.ranks().any(|other| other.is_beside(rank) && !std::ptr::eq(other, rank));
    let gap = match first.manner() {
        Some(Manner::Killed) => KILLED_TOGETHER,
        _ if has_neighbours && later.first().is_some_and(|(_, next)| next.at - first.at > PLAIN_LEAD) => {
            return 0;
        }
        _ => TOGETHER,
    };
    let how = |change: &Change| change.how.as_ref().map(|how| (how.signal, how.exit_code));
    let previous = std::iter::once(first).chain(later.iter().map(|&(_, ending)| ending));
    later
        .iter()
        .zip(previous)
        .take_while(|((_, ending), previous)| ending.at - previous.at <= gap && how(ending) == how(first))
        .count()
}

/// Whether the job had stood still for so long that the rank has only given up waiting. A watchdog aborts, and an
/// exception may also come during a checkpoint. A machine that is not heard may have died just before.
fn has_timed_out(job: &Job, ending: &Change, context: &Context<'_>) -> bool {
    let (Some(last), usual_gap) = activity(job, context) else { return false };
    let pause = QUIET_TIME.max(usual_gap).max(job.longest_pause * 2);
    let patience = match &ending.how {
        _ if job.ports.iter().any(|&port| !context.inventory.machines.is_heard(port, ending.at)) => TICK,
        Some(how) if how.signal.is_some() => pause,
        _ => pause.max(HANG_IS_CERTAIN.0),
    };
    ending.at - last > patience
}

/// Whether a single rank on another machine was killed so soon after it that the clocks may have the order wrong.
fn may_follow_a_kill((rank, first): Ending<'_>, others: &[Ending<'_>]) -> bool {
    let mut killed = others
        .iter()
        .filter(|(_, other)| other.manner() == Some(Manner::Killed) && other.at - first.at <= FACT_WAIT);
    let is_first_at_home = |one: &Ending<'_>| {
        others.iter().all(|(other, ending)| !other.is_beside(one.0) || ending.at >= one.1.at)
    };
    killed.next().is_some_and(|one| !one.0.is_beside(rank) && is_first_at_home(one))
        && killed.next().is_none()
}

/// Whether it has given up over an error of its own connections, or on a job that had already failed or hung.
fn has_earlier_error(job: &Job, rank: &Rank, at: Instant, context: &Context<'_>) -> bool {
    let began = if rank.is_listed { job.first_seen } else { at - CASCADE };
    let mut errors = context.store.active().filter(|entry| {
        entry.finding.severity == Severity::Error
            && entry.last_seen >= began
            && entry.concerns(job.name.as_ref(), &job.ports)
    });
    errors.any(|error| {
        let requester = error.pair().map(|[requester, _]| requester);
        let is_own = requester.map_or(
            !error.is_of_a_rule && rank.addresses.iter().any(|own| error.scope.contains(own)),
            |own| rank.addresses.contains(&own),
        );
        // A port's counters are read up to a second late.
        if is_own { error.since <= at + FACT_WAIT / 2 } else { error.since + TOGETHER < at }
    })
}
