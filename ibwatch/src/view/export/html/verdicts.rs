//! The verdicts, in plain words.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;
use maud::{Markup, html};

use super::Page;
use crate::{
    units::count,
    view::{
        verdicts::{Group, kinds},
        wording,
    },
};

/// How many are written out, and marked on the time line.
pub const VERDICT_LIMIT: usize = 9;
/// How many hosts and explained findings each lists.
const HOST_LIMIT: usize = 8;
const EXPLAINED_LIMIT: usize = 20;

pub fn headline(page: &Page<'_>) -> String {
    match &page.verdicts[..] {
        [] if page.summary.and_then(wording::extent::unread).is_some() => {
            "Only a part was read, and it has no verdict".to_owned()
        }
        [] if page.activity.timeline.total().packets == 0 => "No RDMA frames were seen".to_owned(),
        [] => "Nothing that was seen looks wrong".to_owned(),
        [only] => wording::headline(only.lead).text,
        [first, others @ ..] => format!(
            "{}, and {}",
            wording::headline(first.lead).text,
            count(others.len() as u64, "further verdict")
        ),
    }
}

pub fn section(page: &Page<'_>) -> Markup {
    let (shown, rest) = page.verdicts.split_at(page.verdicts.len().min(VERDICT_LIMIT));
    html! {
        section #verdicts {
            @if let Some(unread) = page.summary.and_then(wording::extent::unread) {
                p.card.warning { "This covers only a part: " (unread) "." }
            } @else if shown.is_empty() {
                p.card { "No verdict: there is no error and no warning." }
            }
            @for (number, group) in (1..).zip(shown) { (verdict(number, group, page.verdicts.len() > 1)) }
            @if let Some(kinds) = kinds(rest.iter().map(|group| group.lead)) { p { "The further verdicts are " (kinds) "." } }
        }
    }
}

fn verdict(number: usize, group: &Group<'_>, has_own_headline: bool) -> Markup {
    let (finding, words, headline) =
        (group.lead, wording::finding(group.lead), wording::headline(group.lead));
    let culprits: BTreeSet<_> = finding.culprits.iter().copied().collect();
    html! {
        article.card.(finding.severity) {
            h2 {
                span.number { (number) } " "
                @if has_own_headline { (headline.text) " " }
                span.kind { (finding.severity) " · " code { (finding.kind()) } @if !finding.active { " · resolved" } }
            }
            p { (words.message) "." }
            dl {
                @for (label, hosts) in [("Culprit", &culprits), ("Affected", &group.affected())] {
                    @if !hosts.is_empty() { dt { (label) } dd { (list(hosts)) } }
                }
                @if let Some(first) = finding.first_seen { dt { "Since" } dd { (wording::date(first)) " UTC" } }
                @if let Some(is_network) = headline.is_network {
                    dt { "The network?" } dd { @if is_network { "Yes" } @else { "No" } }
                }
                dt { "What to do" } dd { (sentence(&words.hint)) }
            }
            @if let Some(explains) = group.explains() {
                details {
                    summary { "It explains " (explains) }
                    ul {
                        @for finding in group.explained.iter().take(EXPLAINED_LIMIT) { li { (wording::finding(finding).message) } }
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

fn list(hosts: &BTreeSet<Address>) -> String {
    let names: Vec<_> =
        hosts.iter().take(HOST_LIMIT).map(|host| wording::introduced(host.to_string())).collect();
    match hosts.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
