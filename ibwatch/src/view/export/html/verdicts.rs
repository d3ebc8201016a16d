//! The verdicts, in plain words.

use maud::{Markup, html};

use super::{Page, VERDICT_LIMIT, charts};
use crate::{
    units::count,
    view::{
        verdicts::{Group, QUIET_JOB, kinds},
        wording::{self, Naming},
    },
};

/// How many machines and explained findings each lists.
const MACHINE_LIMIT: usize = 8;
const EXPLAINED_LIMIT: usize = 20;

pub fn headline(page: &Page<'_>) -> String {
    match &page.findings.verdicts[..] {
        [] if !page.findings.without_cause.is_empty() => {
            "Something is wrong, and its cause is not listed".to_owned()
        }
        [] if page.summary().and_then(wording::extent::unread).is_some() => {
            "Only a part was read, and it has no verdict".to_owned()
        }
        [] if page.has_unread_sources => {
            "Some sources could not be read, and the rest give no verdict".to_owned()
        }
        [] if page.findings.has_quiet_job() => QUIET_JOB.to_owned(),
        [] if page.activity.timeline.total().packets == 0 => "No RDMA frames were seen".to_owned(),
        [] => "Nothing that was seen looks wrong".to_owned(),
        [only] => wording::headline(only.lead, page.naming()),
        [first, others @ ..] => format!(
            "{}, and {}",
            wording::headline(first.lead, page.naming()),
            count(others.len() as u64, "further verdict")
        ),
    }
}

pub fn section(page: &Page<'_>) -> Markup {
    let (shown, rest) = page.findings.verdicts.split_at(page.findings.verdicts.len().min(VERDICT_LIMIT));
    html! {
        section #verdicts {
            @if let Some(unread) = page.summary().and_then(wording::extent::unread) {
                p.card.warning { "This covers only a part: " (unread) "." }
            } @else if shown.is_empty() && page.findings.without_cause.is_empty() {
                p.card { "No verdict: there is no error and no warning." }
            }
            @for (number, group) in (1..).zip(shown) { (verdict(number, group, page.naming(), page.findings.verdicts.len() > 1)) }
            @if let Some(kinds) = kinds(rest.iter().map(|group| group.lead)) { p { "The further verdicts are " (kinds) "." } }
            @if let Some(sentence) = page.findings.unlisted_cause() { p.card.warning { (sentence) "." } }
        }
    }
}

pub fn verdict(number: usize, group: &Group<'_>, naming: Naming<'_>, has_own_headline: bool) -> Markup {
    let (finding, words, headline) =
        (group.lead, wording::finding(group.lead, naming), wording::headline(group.lead, naming));
    html! {
        article.card.(finding.severity) {
            h2 {
                span.number { (number) } " "
                @if has_own_headline { (headline) " " }
                span.kind { (finding.severity) " · " code { (finding.kind()) } @if !finding.active { " · resolved" } }
            }
            p { (words.message) "." }
            @if let waits @ [_, ..] = finding.evidence.waits() { (charts::waits::chain(waits, naming)) }
            dl {
                @for (label, parties) in group.parties(naming, MACHINE_LIMIT) { dt { (label) } dd { (parties) } }
                @if let Some(first) = finding.first_seen { dt { "Since" } dd { (wording::date(first)) " UTC" } }
                @if let Some(is_network) = finding.is_network {
                    dt { "The network?" } dd { @if is_network { "Yes" } @else { "No" } }
                }
                dt { "What to do" } dd { (sentence(&words.hint)) }
            }
            @if let Some(explains) = group.explains() {
                details {
                    summary { "It explains " (explains) }
                    ul {
                        @for finding in group.explained.iter().take(EXPLAINED_LIMIT) { li { (wording::message(finding, naming)) } }
                        @if group.explained.len() > EXPLAINED_LIMIT { li { "and " (group.explained.len() - EXPLAINED_LIMIT) " more" } }
                    }
                }
            }
        }
    }
}

/// With its commands, which are in backticks, as code.
pub fn sentence(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}
