//! Drives `diagnose` with the ticks of many instances, as if one had seen it all.

use std::{collections::VecDeque, io, ops::RangeInclusive, sync::Arc};

use crate::{
    diagnose::Diagnosis,
    model::{
        Instant, Limits, Moment, Overflow, Scope, Timestamp,
        fabric::Explanation,
        finding::{Finding, Severity},
        inventory::JobState,
        names::Names,
        tick::{OwnerRow, Tick},
        time::SECOND,
    },
};

/// In a long quiet, a judgement covers this share of the quiet so far.
const STRIDE_DIVISOR: u64 = 32;
/// How many of the latest stops and ends of processes are kept for the time line.
const OWNER_LIMIT: usize = 4096;
/// Of those within ten seconds, as at the end of a large job, only the first are.
const BURST: (usize, u64) = (256, 10 * SECOND);

/// `ticks` are in order and on one clock, and `end` follows them all. What comes before `window` is diagnosed too, since
/// a hang shows only with the steps before it, but is not shown. `show` gets each judgement, and the findings that it has changed.
pub fn replay(
    ticks: impl Iterator<Item = io::Result<Tick>>,
    window: RangeInclusive<Timestamp>,
    names: Arc<Names>,
    mut show: impl FnMut(&Diagnosis, Vec<Finding>),
) -> io::Result<(Explanation, Overflow)> {
    let (limits, (since, end)) = (Limits::default(), window.into_inner());
    let (mut diagnosis, mut owners, mut ticks) =
        (Diagnosis::new(names, &limits), VecDeque::new(), ticks.peekable());
    let time_of = |tick: &io::Result<Tick>| tick.as_ref().map_or(Timestamp(0), |tick| tick.time);
    let mut now = ticks.peek().map_or(end, time_of).min(end);
    let (mut busy, mut is_shown) = (now, false);
    loop {
        while let Some(tick) = ticks.next_if(|tick| time_of(tick) <= now).transpose()? {
            busy = now;
            tick.owners.iter().for_each(|row| keep(&mut owners, row));
            diagnosis.take(tick);
        }
        let begins = now >= since && !std::mem::replace(&mut is_shown, true);
        if begins {
            diagnosis.restart_figures();
        }
        let changed = diagnosis.judge(Moment::new(Instant::from_nanos(now.0), now), now == end);
        if is_shown {
            let mut findings =
                if begins && since != Timestamp(0) { diagnosis.findings(Scope::Status) } else { changed };
            findings.retain(|finding| is_in_window(finding, since));
            show(&diagnosis, findings);
        }
        if now == end {
            break;
        }
        let next = ticks.peek().map_or(end, time_of);
        now = now.after(stride(now.age_of(busy), next.age_of(now))).min(end);
    }

    let mut explanation = Explanation { owners: owners.into(), ..diagnosis.explanation(Scope::Run) };
    let Explanation { findings, jobs, .. } = &mut explanation;
    let causes: foldhash::HashSet<_> = findings
        .iter()
        .filter(|finding| is_in_window(finding, since))
        .filter_map(|finding| finding.explained_by)
        .collect();
    findings.retain(|finding| is_in_window(finding, since) || causes.contains(&finding.id));
    jobs.retain(|job| job.state != JobState::Ended || job.last_seen >= since);
    Ok((explanation, limits.overflow(&[])))
}

/// The time until the next judgement, given the quiet so far and the time until the next tick.
pub fn stride(quiet: u64, until_next: u64) -> u64 {
    (quiet / STRIDE_DIVISOR).min(until_next).max(SECOND) / SECOND * SECOND
}

/// A connection that has failed shows nothing more, and is still broken.
pub fn is_in_window(finding: &Finding, since: Timestamp) -> bool {
    finding.last_seen.unwrap_or(finding.raised) >= since
        || finding.active && finding.severity == Severity::Error
}

/// A stop is told again for as long as it lasts.
fn keep(owners: &mut VecDeque<OwnerRow>, row: &OwnerRow) {
    let is_same_process = |other: &&OwnerRow| {
        other.change.owner.pid == row.change.owner.pid && other.change.addresses == row.change.addresses
    };
    let is_surplus =
        owners.iter().nth_back(BURST.0 - 1).is_some_and(|first| row.time.age_of(first.time) < BURST.1);
    if !is_surplus
        && owners.iter().rfind(is_same_process).is_none_or(|latest| latest.change.change != row.change.change)
    {
        owners.drain(..usize::from(owners.len() == OWNER_LIMIT));
        owners.push_back(row.clone());
    }
}
