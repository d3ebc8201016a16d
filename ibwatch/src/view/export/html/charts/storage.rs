//! Storage commands: where their time goes, and how it is distributed.

use maud::{Markup, html};

use super::{
    axes::{Plot, Scale},
    latency::{Distribution, figures},
};
use crate::{
    model::{Histogram, storage::CommandRow},
    units::duration,
    view::{export::html::Page, wording::Naming},
};

/// Those that have taken the most time in all.
const BAR_ROWS: usize = 8;
const DISTRIBUTIONS: usize = 2;
const BAR_HEIGHT: f64 = 26.0;

fn title(row: &CommandRow, naming: Naming<'_>) -> String {
    format!(
        "{} {}, {} → {}",
        row.parties.protocol.title(),
        row.op,
        naming.of(row.parties.client),
        naming.of(row.parties.server)
    )
}

fn mean(histogram: &Histogram) -> u64 {
    histogram.sum / histogram.samples.max(1)
}

pub fn section(page: &Page<'_>) -> Markup {
    let Some(storage) = page.summary().map(|summary| &summary.storage) else { return html! {} };
    let mut costliest: Vec<_> = storage.commands.iter().collect();
    costliest.sort_by_key(|row| std::cmp::Reverse(row.stats.latency.sum));
    let distributions = costliest.iter().take(DISTRIBUTIONS).filter_map(|row| {
        let histogram = &row.stats.latency;
        Some(Distribution {
            title: title(row, page.naming()),
            noun: "command",
            histogram,
            percentiles: histogram.percentiles()?,
        })
    });
    let split: Vec<_> =
        costliest.iter().copied().filter(|row| row.stats.server.samples != 0).take(BAR_ROWS).collect();
    let distributions: Vec<_> = distributions.collect();
    if distributions.is_empty() && split.is_empty() {
        return html! {};
    }
    html! {
        section #storage {
            h2 { "Latency of storage commands" }
            @if !split.is_empty() { (shares(&split, page.naming())) }
            (figures(&distributions))
        }
    }
}

/// A bar for each: the mean time in the network, and behind it that in the server.
fn shares(rows: &[&CommandRow], naming: Naming<'_>) -> Markup {
    let shares = |row: &CommandRow| [&row.stats.network, &row.stats.server].map(|share| mean(share) as f64);
    let longest = rows.iter().map(|row| shares(row).iter().sum()).fold(0.0, f64::max);
    let (time, none) =
        (Scale::from_zero(longest, |nanoseconds| duration(nanoseconds as u64)), Scale::without_ticks());
    let plot =
        Plot { x: &time, y: &none, across: 330.0..760.0, down: 28.0..28.0 + BAR_HEIGHT * rows.len() as f64 };
    html! {
        figure {
            svg role="img" aria-label="Time in the network and in the server" viewBox=(format!("0 0 960 {}", plot.down.end + 44.0)) {
                (plot.frame("Where a command's time goes", Some("Mean time")))
                text x="772" y="19" { "network + server" }
                @for (index, row) in (0_u32..).map(f64::from).zip(rows) {
                    @let ([network, server], top) = (shares(row), plot.down.start + index * BAR_HEIGHT + 5.0);
                    @let (start, middle) = (plot.across.start, plot.x(network));
                    text.end x=(start - 7.0) y=(top + 12.0) { (title(row, naming)) }
                    path.traffic d=(format!("M{start} {top}H{middle}v16H{start}z")) {}
                    path.server d=(format!("M{middle} {top}H{}v16H{middle}z", plot.x(network + server))) {}
                    text x="772" y=(top + 12.0) { (duration(network as u64)) " + " (duration(server as u64)) }
                }
            }
            ul.legend { li { span.swatch.in-network {} "in the network" } li { span.swatch.in-server {} "in the server" } }
        }
    }
}
