//! A report to paste into a ticket: each verdict, who suffers and what to do; then the time line and the tables.

use std::io::{self, Write};

use super::{Report, timeline};
use crate::{
    model::{
        finding::Kind,
        log::{SourceReport, SourceState},
        time::MILLISECOND,
    },
    units::{count, duration},
    view::{
        Detail,
        tables::{self, Cluster},
        text::{findings, table},
        verdicts::{self, Folded, Group},
        wording::{self, Naming},
    },
};

/// Without `--all`: how many verdicts are written out, and how many machines and sources are named in a list.
const VERDICT_LIMIT: usize = 5;
const NAME_LIMIT: usize = 8;
const WIDTH: usize = 100;
/// Clocks that differ by less are not worth a remark.
const NOTABLE_OFFSET: u64 = 10 * MILLISECOND;

pub fn write(out: &mut Vec<u8>, report: &Report, detail: Detail) -> io::Result<()> {
    let explanation = &report.explanation;
    let names = report.names.with_machines(&explanation.machines);
    let naming = Naming::new(&names);
    let cluster = Cluster::of_explanation(explanation, naming);
    let read = report.sources.iter().filter(|source| source.last_seen.is_some()).count();
    let asked = if read == report.sources.len() { String::new() } else { format!("{read} of ") };
    writeln!(
        out,
        "{asked}{} saw {}, from {} to {} UTC",
        count(report.sources.len() as u64, "instance"),
        count(cluster.machine_count(std::iter::empty()), "machine"),
        wording::date(report.start()),
        wording::date(explanation.end),
    )?;

    let folded = Folded::new(&explanation.findings);
    let all = &folded.verdicts[..];
    // Someone who looks for a fault wants these even if they account for none.
    let is_wanted = |group: &&Group<'_>| {
        group.is_quiet_job() || matches!(group.lead.kind(), Kind::Misconfigured | Kind::TcpFallback)
    };
    let (wanted, notes): (Vec<_>, Vec<_>) = folded.notes.iter().partition(is_wanted);
    let (shown, rest) = all.split_at(all.len().min(detail.limit(VERDICT_LIMIT)));
    let unread = report.unread().map_or(String::new(), |unread| format!(", but {unread}"));
    match (all, &explanation.hosts[..]) {
        ([], _) if !folded.without_cause.is_empty() => {}
        ([], _) if folded.has_quiet_job() => writeln!(out, "\n{}{unread}.", verdicts::QUIET_JOB)?,
        ([], []) if report.sources.iter().any(|source| source.has_samples) => {
            writeln!(
                out,
                "\nNo verdict: the switches report no fault, and their samples cannot show a host's."
            )?;
        }
        ([], []) => writeln!(out, "\nNo verdict: no RDMA traffic was seen{unread}.")?,
        ([], _) => writeln!(out, "\nNo verdict: nothing that was seen looks wrong{unread}.")?,
        _ => shown.iter().try_for_each(|group| verdict(out, group, naming, detail))?,
    }
    if let Some(kinds) = verdicts::kinds(rest.iter().map(|group| group.lead)) {
        writeln!(out, "\nFurther verdicts are {kinds}; --all lists them.")?;
    }
    findings::write_without_cause(out, &folded, naming, detail)?;
    findings::write(out, wanted.into_iter(), naming, detail)?;
    timeline::write(out, report, shown, naming, detail)?;
    tables::of_explanation(cluster).iter().try_for_each(|table| table::write(out, table, detail))?;
    sources(out, &report.sources, naming, detail)?;
    match (detail, verdicts::kinds(notes.iter().map(|group| group.lead))) {
        (Detail::Brief, Some(kinds)) => writeln!(out, "\nThe notes are {kinds}; --all lists them."),
        _ => findings::write(out, notes.into_iter(), naming, detail),
    }
}

fn verdict(out: &mut Vec<u8>, group: &Group<'_>, naming: Naming<'_>, detail: Detail) -> io::Result<()> {
    let (finding, words) = (group.lead, wording::finding(group.lead, naming));
    let since =
        finding.first_seen.map_or(String::new(), |first| format!(", since {}", wording::clock(first)));
    writeln!(out, "\n{}{since}", findings::title(finding))?;
    field(out, "Verdict", &words.message)?;
    for (label, parties) in group.parties(naming, detail.limit(NAME_LIMIT)) {
        field(out, label, &parties)?;
    }
    if let Some(explains) = group.explains() {
        field(out, "Explains", &explains)?;
    }
    for finding in group.explained.iter().filter(|_| detail == Detail::All) {
        field(out, "", &format!("{}: {}", findings::title(finding), wording::message(finding, naming)))?;
    }
    // A command must stay on one line, to be copied.
    writeln!(out, "  {:<10}{}", "Next", words.hint)
}

fn field(out: &mut Vec<u8>, label: &str, text: &str) -> io::Result<()> {
    let label = format!("  {label:<10}");
    let layout = textwrap::Options::new(WIDTH).initial_indent(&label).subsequent_indent("            ");
    writeln!(
        out,
        "{}",
        textwrap::fill(text, layout.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false))
    )
}

/// What the verdicts lack, and what was done about the clocks.
fn sources(
    out: &mut Vec<u8>,
    sources: &[SourceReport],
    naming: Naming<'_>,
    detail: Detail,
) -> io::Result<()> {
    let mut troubled: Vec<_> =
        sources.iter().filter_map(|source| Some((source, source.problem.as_ref()?))).collect();
    troubled.sort_by_key(|(source, _)| source.state != SourceState::Unreachable);
    let more = troubled.split_off(troubled.len().min(detail.limit(NAME_LIMIT))).len();
    let offsets =
        sources.iter().filter(|source| source.last_seen.is_some()).map(|source| source.clock_offset_ns);
    let spread = offsets.clone().max().unwrap_or(0).abs_diff(offsets.min().unwrap_or(0));
    if !troubled.is_empty() || spread >= NOTABLE_OFFSET {
        writeln!(out, "\nSources")?;
    }
    for (source, problem) in troubled {
        let host = source.addresses.first().filter(|_| source.state == SourceState::Unreachable);
        let host = host.map_or(String::new(), |&host| format!(", on {}", naming.full().of(host)));
        writeln!(out, "  {}{host}: {problem}", source.source)?;
    }
    if more != 0 {
        writeln!(out, "  and {more} more; --all lists them")?;
    }
    if spread >= NOTABLE_OFFSET {
        writeln!(out, "  Their clocks differ by up to {}, which has been allowed for.", duration(spread))?;
    }
    Ok(())
}
