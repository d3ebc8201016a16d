//! What was noticed in passing, and what could not be seen.

use ibwatch_common::{layout::Counter, wire::Operation};
use maud::{Markup, html};

use super::{Page, verdicts::sentence};
use crate::{
    model::{Snapshot, Vantage, VantageKind, finding::Kind},
    units::count,
    view::{
        text::summary::{not_analysed, turned_away},
        verdicts::{Group, kinds},
        wording::{self, Naming},
    },
};

/// Of notes, and of problems.
const LINE_LIMIT: usize = 12;
const ABOUT_THE_CAPTURE: &[Kind] = &[
    Kind::CaptureLoss,
    Kind::DuplicatedCapture,
    Kind::SeveralPoints,
    Kind::FlowTableFull,
    Kind::DeepReordering,
    Kind::PossibleCopies,
    Kind::OneDirection,
    Kind::ClockJump,
    Kind::BlindSpot,
];

pub fn section(page: &Page<'_>) -> Markup {
    let (of_capture, others): (Vec<_>, Vec<_>) =
        page.findings.notes.iter().partition(|group| ABOUT_THE_CAPTURE.contains(&group.lead.kind()));
    let (problems, unmapped) = (&page.problems, page.activity.paths.turned_away.count());
    html! {
        @if !others.is_empty() { section #notes { h2 { "Notes" } ul { (notes(&others, page.naming())) } } }
        section #omissions {
            h2 { "What this report cannot show" }
            ul {
                (notes(&of_capture, page.naming()))
                @for problem in problems.iter().take(LINE_LIMIT) { li { (sentence(problem)) } }
                @if problems.len() > LINE_LIMIT { li { "and " (count((problems.len() - LINE_LIMIT) as u64, "further problem")) } }
                @for gap in page.summary().map(gaps).unwrap_or_default() { li { (gap) } }
                @if unmapped != 0 { li { "The matrices had no room for " (count(unmapped, "update")) " of further paths." } }
                @if page.activity.is_coarse {
                    li { "The instances log one set of figures a second. Those on hosts that offload RDMA know no latency, loss or size." }
                }
                li { "Latency is measured where the frames were seen, from a request to its answer. It is not the application's time." }
                @if let Some(sflow) = page.summary().and_then(wording::switches::summary) {
                    li { (sflow) }
                } @else {
                    li { "Traffic that took another way is not here, and neither is what the switches dropped or queued, but for its effects." }
                }
            }
        }
    }
}

fn notes(groups: &[&Group<'_>], naming: Naming<'_>) -> Markup {
    html! {
        @for group in groups.iter().take(LINE_LIMIT) {
            @let words = wording::finding(group.lead, naming);
            li { code { (group.lead.kind()) } ": " (words.message) ". " span.muted { "(" (sentence(&words.hint)) ")" } }
        }
        @if let Some(kinds) = kinds(groups.iter().skip(LINE_LIMIT).map(|group| group.lead)) { li { "and another " (kinds) } }
    }
}

/// The problems of a run's sources. Files that could not be read are told beside the verdicts.
pub fn of_run(summary: &Snapshot, vantages: &[Vantage], is_filtered: bool) -> Vec<String> {
    let extent = summary.source.extent;
    let unhooked =
        vantages.iter().filter(|vantage| vantage.kind == VantageKind::Host && vantage.hook.is_none());
    let unhooked: Vec<_> = unhooked.map(|vantage| &vantage.interface).collect();
    let problems = [
        wording::extent::gap(summary, vantages, is_filtered),
        (extent.cut_files != 0).then(|| {
            format!(
                "The end, or one interface, is missing from {}; all else is reported.",
                count(extent.cut_files, "file")
            )
        }),
        (extent.late_copies != 0).then(|| {
            format!(
                "The copies of up to {} came too late to be told from resends.",
                count(extent.late_copies, "frame")
            )
        }),
        (!unhooked.is_empty()).then(|| {
            format!(
                "No frames were watched on {}, only what the kernel tells.",
                wording::list(&unhooked, LINE_LIMIT)
            )
        }),
    ];
    problems.into_iter().flatten().collect()
}

fn gaps(summary: &Snapshot) -> Vec<String> {
    let operations = Operation::ALL.map(|operation| summary.overall.counters[Counter::operations(operation)]);
    let timed = summary.latencies.iter().flatten().map(|latencies| latencies.samples).sum();
    let untimed = operations.iter().sum::<u64>().saturating_sub(timed);
    let listed = |title: &str, items: Vec<String>| {
        (!items.is_empty()).then(|| format!("{title}: {}.", items.join(", ")))
    };
    let gaps = [
        (untimed != 0 && summary.switches.uncertainty.is_none()).then(|| {
            format!("No latency is known for {} of {}: those that asked for no answer, were resent, or whose answer was not seen.", untimed, count(untimed + timed, "operation"))
        }),
        summary.source.sampled.then(|| "Latencies cover a sample of the operations.".to_owned()),
        listed("Not analysed", not_analysed(summary)),
        listed("Turned away by full tables", turned_away(summary)),
    ];
    let connections = summary.connections.iter().chain(&summary.unpaired);
    gaps.into_iter().flatten().chain(wording::storage::unreadable(connections)).collect()
}
