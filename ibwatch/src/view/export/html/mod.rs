//! A report as one page. It has no script, and its policy forbids it to fetch anything. The `html!` macro
//! escapes all text.

mod charts;
mod omissions;
mod tables;
mod verdicts;

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Activity;
use crate::{
    model::{Snapshot, Timestamp, Vantage, fabric::HostFigures, finding::Finding},
    printable::printable_lines,
    units::{bytes, count, duration},
    view::{
        explain::Report,
        verdicts::{Group, group, sort},
        wording,
    },
};

pub struct Page<'a> {
    /// What was read or watched.
    source: String,
    span: [Timestamp; 2],
    /// Those that lead a group: the verdicts, and then the notes.
    verdicts: Vec<Group<'a>>,
    notes: Vec<Group<'a>>,
    findings: &'a [Finding],
    hosts: &'a [HostFigures],
    activity: &'a Activity,
    /// None for `explain`.
    summary: Option<&'a Snapshot>,
}

impl<'a> Page<'a> {
    pub fn of_run(summary: &'a Snapshot, vantages: &[Vantage], activity: &'a Activity) -> Self {
        let sources: Vec<_> =
            vantages.iter().map(|source| format!("{} ({})", source.interface, source.kind)).collect();
        let page = Self::new(sources.join(", "), summary.at, &summary.findings, &summary.hosts, activity);
        Self { summary: Some(summary), ..page }
    }

    pub fn of_explanation(Report { explanation, sources, .. }: &'a Report, activity: &'a Activity) -> Self {
        let source = format!("{} of ibwatch", count(sources.len() as u64, "instance"));
        Self::new(source, explanation.end, &explanation.findings, &explanation.hosts, activity)
    }

    fn new(
        source: String,
        end: Timestamp,
        findings: &'a [Finding],
        hosts: &'a [HostFigures],
        activity: &'a Activity,
    ) -> Self {
        let mut verdicts = group(findings);
        sort(&mut verdicts);
        let notes = verdicts.split_off(verdicts.partition_point(Group::is_verdict));
        let span = [Timestamp(end.0.saturating_sub(activity.timeline.elapsed)), end];
        Self { source, span, verdicts, notes, findings, hosts, activity, summary: None }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(printable_lines(&self.markup().into_string()).as_bytes())
    }

    /// Those that only the switches' samples have shown are among the peers alone.
    fn host_count(&self) -> u64 {
        let peers = self.summary.iter().flat_map(|summary| &summary.peers).flat_map(|row| row.ends);
        let addresses = self.hosts.iter().map(|host| host.address).chain(peers.map(|end| end.address));
        addresses.collect::<BTreeSet<_>>().len() as u64
    }

    fn markup(&self) -> Markup {
        let about = wording::switches::about(self.summary.and_then(|summary| summary.switches.uncertainty));
        let (headline, total) = (verdicts::headline(self), self.activity.timeline.total());
        let [start, end] = self.span;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    // Without an icon, a browser asks the server for one.
                    link rel="icon" href="data:,";
                    title { (headline) " · ibwatch" }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    header {
                        h1 { (headline) }
                        p.muted {
                            (self.source) " · " (wording::date(start)) " UTC, for " (duration(end.age_of(start)))
                            " · " (count(self.host_count(), "host")) " · " (about) (count(total.packets, "RDMA packet"))
                            @if total.bytes != 0 { ", " (about) (bytes(total.bytes)) }
                        }
                    }
                    (verdicts::section(self))
                    @if total.packets != 0 {
                        (charts::timeline::section(self))
                        (charts::storage::section(self))
                        (charts::matrix::section(self))
                        (charts::latency::section(self))
                    }
                    (tables::hosts(self))
                    (tables::switches(self))
                    (tables::own_host(self))
                    (omissions::section(self))
                    footer.muted { "Written by ibwatch " (env!("CARGO_PKG_VERSION")) ". Times are in UTC." }
                }
            }
        }
    }
}
