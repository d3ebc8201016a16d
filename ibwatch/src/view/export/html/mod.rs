//! A report as one page. The `html!` macro escapes all text.

mod charts;
mod document;
mod fleet;
mod omissions;
mod tables;
mod verdicts;

use std::{
    borrow::Cow,
    io::{self, Write},
};

use document::document;
pub use fleet::fleet_page;
use maud::{Markup, html};

use super::Activity;
use crate::{
    model::{Snapshot, Timestamp, Vantage, fabric::Explanation, inventory::Waiting, names::Names},
    units::{bytes, count, duration},
    view::{
        explain::Report,
        tables::{Cluster, Figures, Table, of_explanation, of_summary},
        verdicts::Folded,
        wording::{self, Naming},
    },
};

/// How many are written out, and marked on the time line.
const VERDICT_LIMIT: usize = 9;

pub struct Page<'a> {
    /// What was read or watched.
    source: String,
    span: [Timestamp; 2],
    content: Content<'a>,
    names: Cow<'a, Names>,
    findings: Folded<'a>,
    activity: &'a Activity,
    /// What was wrong with the sources.
    problems: Vec<String>,
    has_unread_sources: bool,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Run(&'a Snapshot),
    Explanation(&'a Explanation),
}

impl<'a> Page<'a> {
    pub fn of_run(
        summary: &'a Snapshot,
        vantages: &[Vantage],
        is_filtered: bool,
        names: &'a Names,
        activity: &'a Activity,
    ) -> Self {
        let sources: Vec<_> =
            vantages.iter().map(|source| format!("{} ({})", source.interface, source.kind)).collect();
        Self {
            source: sources.join(", "),
            span: span(summary.at, activity),
            content: Content::Run(summary),
            names: names.with_machines(&summary.machines),
            findings: Folded::new(&summary.findings),
            activity,
            problems: omissions::of_run(summary, vantages, is_filtered),
            has_unread_sources: false,
        }
    }

    pub fn of_explanation(report: &'a Report, activity: &'a Activity) -> Self {
        let Report { explanation, sources, names, .. } = report;
        Self {
            source: format!("{} of ibwatch", count(sources.len() as u64, "instance")),
            span: span(explanation.end, activity),
            content: Content::Explanation(explanation),
            names: names.with_machines(&explanation.machines),
            findings: Folded::new(&explanation.findings),
            activity,
            has_unread_sources: report.unread().is_some(),
            problems: sources
                .iter()
                .filter_map(|source| Some(format!("{}: {}", source.source, source.problem.as_ref()?)))
                .collect(),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let headline = verdicts::headline(self);
        out.write_all(document(&headline, None, &self.body(&headline)).as_bytes())
    }

    fn naming(&self) -> Naming<'_> {
        Naming::new(&self.names)
    }

    fn summary(&self) -> Option<&'a Snapshot> {
        match self.content {
            Content::Run(summary) => Some(summary),
            Content::Explanation(_) => None,
        }
    }

    fn waiting(&self) -> &'a [Waiting] {
        match self.content {
            Content::Run(summary) => &summary.waiting,
            Content::Explanation(explanation) => &explanation.waiting,
        }
    }

    /// With the number of machines.
    fn tables(&self) -> (Vec<Table<'_>>, u64) {
        match self.content {
            Content::Run(summary) => {
                let figures = Figures::totals(summary, self.naming());
                // Ports that only the switches' samples have shown are among the peers alone.
                let peers = summary.peers.iter().flat_map(|row| row.ends).map(|end| end.address);
                (of_summary(figures).collect(), figures.cluster().machine_count(peers))
            }
            Content::Explanation(explanation) => {
                let cluster = Cluster::of_explanation(explanation, self.naming());
                (of_explanation(cluster).into(), cluster.machine_count(std::iter::empty()))
            }
        }
    }

    fn body(&self, headline: &str) -> Markup {
        let about = wording::switches::about(self.summary().and_then(|summary| summary.switches.uncertainty));
        let total = self.activity.timeline.total();
        let ([start, end], (tables, machines)) = (self.span, self.tables());
        html! {
            header {
                h1 { (headline) }
                p.muted {
                    (self.source) " · " (wording::date(start)) " UTC, for " (duration(end.age_of(start)))
                    " · " (count(machines, "machine")) " · " (about) (count(total.packets, "RDMA packet"))
                    @if total.bytes != 0 { ", " (about) (bytes(total.bytes)) }
                }
            }
            (verdicts::section(self))
            @if total.packets != 0 {
                (charts::timeline::section(self))
                (charts::waits::section(self))
                (charts::storage::section(self))
                (charts::matrix::section(self))
                (charts::latency::section(self))
            }
            @for table in &tables { (tables::section(table)) }
            (omissions::section(self))
        }
    }
}

fn span(end: Timestamp, activity: &Activity) -> [Timestamp; 2] {
    [Timestamp(end.0.saturating_sub(activity.timeline.elapsed)), end]
}
