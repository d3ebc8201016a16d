//! What happened when, in a few lines.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::{Report, aligned};
use crate::{
    model::{
        Timestamp,
        finding::{Finding, Kind},
        names::printable,
        tick::OwnerRow,
        time::SECOND,
    },
    units::count,
    view::{
        Detail,
        verdicts::Group,
        wording::{self, Naming},
    },
};

/// Without `--all`: how many lines there are, and how many of them may be about processes, resets and logs that end.
const LINE_LIMIT: usize = 12;
const OWNER_LIMIT: usize = 4;
const RESET_LIMIT: usize = 3;
const ENDING_LIMIT: usize = 3;
/// A log that ends this long before the last one is worth a line, and so is a process that ends this long before a verdict.
const EARLY: u64 = 10 * SECOND;

pub fn write(
    out: &mut Vec<u8>,
    report: &Report,
    verdicts: &[Group<'_>],
    naming: Naming<'_>,
    detail: Detail,
) -> io::Result<()> {
    if verdicts.is_empty() {
        return Ok(());
    }
    let mut lines: Vec<_> = verdicts.iter().flat_map(|group| of_verdict(group, naming)).collect();
    lines.extend(owners(report, verdicts, naming).into_iter().take(detail.limit(OWNER_LIMIT)));
    lines.extend(resets(report, naming).take(detail.limit(RESET_LIMIT)));
    lines.extend(endings(report).into_iter().take(detail.limit(ENDING_LIMIT)));
    lines.sort_by_key(|&(time, _)| time);
    // The cause is among the first.
    let more = lines.split_off(lines.len().min(detail.limit(LINE_LIMIT))).len();
    writeln!(out, "\nTime line")?;
    for (time, text) in lines {
        writeln!(out, "  {}  {text}", wording::clock(time))?;
    }
    if more == 0 { Ok(()) } else { writeln!(out, "  and {more} more; --all lists them") }
}

fn of_verdict(group: &Group<'_>, naming: Naming<'_>) -> Vec<(Timestamp, String)> {
    // A released log has only the time at which a finding was raised.
    let began = |finding: &Finding| finding.first_seen.unwrap_or(finding.raised);
    let (lead, kind) = (group.lead, group.lead.kind());
    let mut lines = Vec::from_iter(
        lead.first_seen.map(|first| (first, format!("{kind} begins{}", subject(lead, naming)))),
    );
    lines.push((lead.raised, format!("the evidence for {kind} is complete")));
    let last =
        if lead.active { "is last seen, and is not resolved" } else { "is last seen, and later resolves" };
    lines.extend(
        lead.last_seen
            .filter(|_| lead.last_seen != lead.first_seen)
            .map(|time| (time, format!("{kind} {last}"))),
    );

    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    // The owners have lines of their own.
    let is_of_owner = |finding: &Finding| matches!(finding.kind(), Kind::OwnerKilled | Kind::OwnerStopped);
    for &finding in group.explained.iter().filter(|finding| !is_of_owner(finding)) {
        kinds.entry(finding.kind()).or_default().push((began(finding), finding));
    }
    for (kind, findings) in kinds {
        if let Some(&(time, first)) = findings.iter().min_by_key(|&&(time, _)| time) {
            let more = match findings.len() as u64 - 1 {
                0 => String::new(),
                more => format!(", and then {}", count(more, "more time")),
            };
            lines.push((time, format!("{kind}{}{more}", subject(first, naming))));
        }
    }
    lines
}

fn subject(finding: &Finding, naming: Naming<'_>) -> String {
    let naming = naming.within(finding);
    match (&finding.ends[..], naming.culprit()) {
        ([from, to, ..], _) => format!(" from {} to {}", naming.of(from.address), naming.of(to.address)),
        (_, Some(machine)) => format!(" on {machine}"),
        ([end], None) => format!(" on {}", naming.of(end.address)),
        ([], None) => String::new(),
    }
}

/// What became of processes since shortly before the first verdict began.
fn owners(report: &Report, verdicts: &[Group<'_>], naming: Naming<'_>) -> Vec<(Timestamp, String)> {
    let began = verdicts.iter().filter_map(|group| group.lead.first_seen).min().unwrap_or_default();
    let line = |OwnerRow { time, change }: &OwnerRow| {
        let place =
            change.addresses.first().map_or(String::new(), |&port| format!("on {}, ", naming.machine(port)));
        (*time, printable(&format!("{place}{change}")))
    };
    let mut lines: Vec<_> = report.explanation.owners.iter().map(line).collect();
    lines.retain(|(time, _)| time.0.saturating_add(EARLY) >= began.0);
    lines.sort_by_key(|&(time, _)| time);
    lines
}

/// They are only notes, but say what a fault has cost the storage.
fn resets(report: &Report, naming: Naming<'_>) -> impl Iterator<Item = (Timestamp, String)> {
    let resets = report.explanation.findings.iter().filter(|finding| finding.kind() == Kind::ControllerReset);
    resets.filter_map(move |finding| Some((finding.last_seen?, wording::message(finding, naming))))
}

/// A host that dies takes its log with it.
fn endings(report: &Report) -> Vec<(Timestamp, String)> {
    let ends = report.sources.iter().filter_map(|source| Some((aligned(source.last_seen?, source), source)));
    let mut early: Vec<_> =
        ends.filter(|(end, _)| report.explanation.end.0.saturating_sub(end.0) >= EARLY).collect();
    early.sort_by_key(|&(end, _)| end);
    early.into_iter().map(|(end, source)| (end, format!("{} ends", source.source))).collect()
}
