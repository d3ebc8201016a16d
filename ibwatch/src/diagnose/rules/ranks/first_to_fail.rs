//! Whether the first rank of a job to end has failed, or the job was cancelled.

use super::{activity, are_peers_heard, has_gone_quiet, heard_until};
use crate::{
    diagnose::{
        inventory::{Change, Job, Rank},
        rules::Context,
        thresholds::{CASCADE, FACT_WAIT, GOES_ON, KILL_SPREAD, KILLED_TOGETHER, TOGETHER},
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
    let waited =
        heard_until(job, context).max(if context.is_last { first.at } else { context.now }) - first.at;
    let wait_for =
        |time, outcome| if waited >= time || context.is_last { outcome } else { Outcome::Undecided };
    let is_whole = job.ranks().any(|rank| rank.is_listed);
    let has_stopped = is_whole && job.end().is_some() || has_gone_quiet(job, context);
    let manner = match first.manner() {
        _ if activity(job, context).0 > Some(first.at + GOES_ON) => return Outcome::GoesOn,
        Some(Manner::Cancelled) if has_stopped => return Outcome::Cancelled,
        Some(manner) if manner != Manner::Cancelled && job.is_collective() => manner,
        Some(_) if !job.is_collective() => return wait_for(KILLED_TOGETHER, Outcome::Unknown),
        // It has closed its QPs, and may yet tell why.
        None if has_stopped => return wait_for(GOES_ON, Outcome::Unknown),
        _ => return Outcome::Undecided,
    };

    let window = if manner == Manner::Killed { KILLED_TOGETHER } else { TOGETHER };
    let how = |change: &Change| change.how.as_ref().map(|how| (how.signal, how.exit_code));
    let (together, others): (Vec<Ending<'_>>, Vec<_>) =
        later.iter().partition(|(_, other)| other.at - first.at <= window && how(other) == how(first));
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
    } else if manner == Manner::GaveUp && has_earlier_error(job, rank, first.at, context) {
        Outcome::Unknown
    } else if takes_the_machine && next_is_killed.is_none() {
        return wait_for(KILL_SPREAD, Outcome::Failed { together: together.len() });
    } else {
        Outcome::Failed { together: together.len() }
    };
    wait_for(if outcome == Outcome::Unknown { KILLED_TOGETHER } else { FACT_WAIT }, outcome)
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
