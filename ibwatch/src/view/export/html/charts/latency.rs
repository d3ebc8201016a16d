//! How the latencies of each kind of operation are distributed.

use std::collections::BTreeMap;

use ibwatch_common::wire::Operation;
use maud::{Markup, html};

use super::axes::{Plot, Scale, rounded};
use crate::{
    model::{Histogram, Percentiles},
    units::{count, duration},
    view::export::html::Page,
};

const BARS_PER_DECADE: f64 = 10.0;

pub struct Distribution<'a> {
    pub title: String,
    /// What was counted.
    pub noun: &'a str,
    pub histogram: &'a Histogram,
    pub percentiles: Percentiles,
}

pub fn section(page: &Page<'_>) -> Markup {
    let medians = page.activity.timeline.total().latencies;
    let distributions: Vec<_> = match page.summary() {
        Some(summary) => {
            let of = |operation: Operation| {
                let (histogram, percentiles) =
                    (summary.overall.latency(operation)?, summary.latencies[operation as usize]?);
                Some(Distribution {
                    title: operation.name().to_owned(),
                    noun: "operation",
                    histogram,
                    percentiles,
                })
            };
            Operation::ALL.into_iter().filter_map(of).collect()
        }
        None => Vec::from_iter(medians.percentiles().map(|percentiles| Distribution {
            title: "Each path's median for each second".to_owned(),
            noun: "median",
            histogram: &medians,
            percentiles,
        })),
    };
    html! { @if !distributions.is_empty() { section #latency { h2 { "Latency of RDMA operations" } (figures(&distributions)) } } }
}

/// On one scale, so that they can be compared.
pub fn figures(distributions: &[Distribution<'_>]) -> Markup {
    let all = || distributions.iter().map(|distribution| distribution.percentiles);
    let scale = Scale::of_latencies(
        all().map(|all| all.min).min().unwrap_or(0),
        all().map(|all| all.max).max().unwrap_or(0),
    );
    html! { div.charts { @for distribution in distributions { (figure(distribution, &scale)) } } }
}

fn figure(
    Distribution { title, noun, histogram, percentiles }: &Distribution<'_>,
    latency: &Scale,
) -> Markup {
    let mut shares = BTreeMap::<i32, f64>::new();
    for (bound, samples) in histogram.buckets() {
        let bar = ((bound.max(2) as f64 - 1.0).log10() * BARS_PER_DECADE).floor() as i32;
        *shares.entry(bar).or_default() += 100.0 * samples as f64 / histogram.samples as f64;
    }
    let share = Scale::from_zero(shares.values().copied().fold(0.0, f64::max).min(100.0), |share| {
        format!("{} %", rounded(share))
    });
    let plot = Plot { x: latency, y: &share, across: 52.0..430.0, down: 28.0..138.0 };
    let edge = |bar: i32| 10_f64.powf(f64::from(bar) / BARS_PER_DECADE);
    let bars: String =
        shares.iter().map(|(&bar, &share)| plot.bar(edge(bar)..edge(bar + 1), share)).collect();
    html! {
        figure {
            figcaption {
                b { (title) } " "
                span.muted {
                    (count(percentiles.samples, noun)) ": median " (duration(percentiles.p50)) ", 99th percentile "
                    (duration(percentiles.p99)) ", longest " (duration(percentiles.max))
                }
            }
            svg role="img" aria-label=(format!("Latency: {title}")) viewBox="0 0 460 182" {
                (plot.frame(&format!("Share of the {noun}s"), Some("Latency (logarithmic)")))
                path.traffic d=(bars) {}
            }
        }
    }
}
