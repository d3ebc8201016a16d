//! Traffic, latency and trouble over time, with the verdicts marked.

use std::ops::Range;

use maud::{Markup, html};

use super::axes::{Plot, Scale};
use crate::{
    model::{Histogram, Percentiles, Timestamp},
    units::{bit_rate, duration, number, per_second},
    view::export::{
        activity::{Activity, Bucket, Timeline},
        html::{Page, VERDICT_LIMIT},
    },
};

const WIDTH: f64 = 960.0;
const ACROSS: Range<f64> = 78.0..925.0;
const MARK_HEIGHT: f64 = 22.0;
/// Of a panel, and of the title above it.
const PANEL_HEIGHT: f64 = 90.0;
const TITLE_HEIGHT: f64 = 34.0;

/// One chart of several that share the axis of time.
enum Panel {
    Bars { title: &'static str, class: &'static str, rates: Vec<f64>, label: fn(f64) -> String },
    Latency { title: &'static str, of: fn(&Bucket) -> &Histogram },
}

/// Those that have anything to show.
fn panels(activity: &Activity) -> Vec<Panel> {
    let (timeline, total) = (&activity.timeline, activity.timeline.total());
    let rates = |count: fn(&Bucket) -> u64| -> Vec<_> {
        timeline.buckets.iter().map(|bucket| per_second(count(bucket), timeline.step)).collect()
    };
    // Hosts that offload know their packets, but not their sizes.
    let mut panels = vec![if total.bytes == 0 {
        let rates = rates(|bucket| bucket.packets);
        Panel::Bars { title: "Traffic, in packets a second", class: "traffic", rates, label: number }
    } else {
        let rates = rates(|bucket| bucket.bytes.saturating_mul(8));
        Panel::Bars { title: "Traffic", class: "traffic", rates, label: |bits| bit_rate(bits / 8.0) }
    }];
    if total.latencies.samples != 0 {
        panels.push(Panel::Latency { title: "Latency of RDMA operations", of: |bucket| &bucket.latencies });
    }
    if total.command_latencies.samples != 0 {
        panels.push(Panel::Latency {
            title: "Latency of storage commands",
            of: |bucket| &bucket.command_latencies,
        });
    }
    if total.troubles != 0 {
        let title = if activity.is_coarse {
            "Trouble: losses and RNR NAKs a second"
        } else {
            "Trouble: resends, NAKs and congestion marks a second"
        };
        panels.push(Panel::Bars {
            title,
            class: "trouble",
            rates: rates(|bucket| bucket.troubles),
            label: number,
        });
    }
    panels
}

pub fn section(page: &Page<'_>) -> Markup {
    let (timeline, time) = (&page.activity.timeline, Scale::of_time(page.span));
    let (total, panels) = (timeline.total(), panels(page.activity));
    let marks = page.findings.verdicts.len().min(VERDICT_LIMIT);
    let down = |panel: usize| {
        let top = marks as f64 * MARK_HEIGHT + TITLE_HEIGHT + panel as f64 * (PANEL_HEIGHT + TITLE_HEIGHT);
        top..top + PANEL_HEIGHT
    };
    let lowest = Plot { x: &time, y: &Scale::without_ticks(), across: ACROSS, down: down(panels.len() - 1) };
    html! {
        section #timeline {
            h2 { "Time line" }
            p.muted {
                "All machines together. Each bar stands for " (duration(timeline.step)) "."
                @if total.troubles == 0 && total.bytes != 0 {
                    @if page.activity.is_coarse { " No loss and no RNR NAK was seen." } @else { " No resend, NAK or congestion mark was seen." }
                }
            }
            svg role="img" aria-label="Time line" viewBox=(format!("0 0 {WIDTH} {}", lowest.down.end + 44.0)) {
                (verdict_marks(page, &lowest))
                @for (place, panel) in panels.iter().enumerate() {
                    @let time_title = (place + 1 == panels.len()).then_some("Time (UTC)");
                    @match panel {
                        Panel::Bars { title, class, rates, label } => {
                            @let scale = Scale::from_zero(rates.iter().copied().fold(0.0, f64::max), label);
                            @let plot = Plot { x: &time, y: &scale, across: ACROSS, down: down(place) };
                            (plot.frame(title, time_title))
                            path.(class) d=(bars(&plot, timeline, rates)) {}
                        }
                        Panel::Latency { title, of } => (latency(title, time_title, timeline, *of, &time, down(place))),
                    }
                }
            }
        }
    }
}

fn bars(plot: &Plot<'_>, timeline: &Timeline, rates: &[f64]) -> String {
    let step = timeline.step as f64;
    let busy = (0_u32..).map(f64::from).zip(rates).filter(|(_, rate)| **rate > 0.0);
    busy.map(|(index, &rate)| plot.bar(index * step..(index + 1.0) * step, rate)).collect()
}

fn latency(
    title: &str,
    time_title: Option<&str>,
    timeline: &Timeline,
    of: fn(&Bucket) -> &Histogram,
    time: &Scale,
    down: Range<f64>,
) -> Markup {
    let timed = (0_u32..)
        .zip(&timeline.buckets)
        .filter_map(|(index, bucket)| Some((index, of(bucket).percentiles()?)));
    let timed: Vec<_> = timed.collect();
    let (least, largest) =
        (timed.iter().map(|(_, all)| all.p50).min(), timed.iter().map(|(_, all)| all.p99).max());
    let scale = Scale::of_latencies(least.unwrap_or(1000), largest.unwrap_or(1000));
    let plot = Plot { x: time, y: &scale, across: ACROSS, down };
    // A step without operations breaks the line, and a lone step is a dot.
    let line = |value: fn(&Percentiles) -> u64| {
        let mut previous = None;
        let point = |&(index, all): &(u32, Percentiles)| {
            let (x, y) =
                (plot.x((f64::from(index) + 0.5) * timeline.step as f64), plot.y(value(&all) as f64));
            if previous.replace(index).is_some_and(|before| before + 1 == index) {
                format!("L{x} {y}")
            } else {
                format!("M{x} {y}h.1")
            }
        };
        timed.iter().map(point).collect::<String>()
    };
    let key = plot.down.start - 9.0;
    html! {
        (plot.frame(title, time_title))
        path.tail d=(format!("M{} {}h24{}", ACROSS.end - 125.0, key - 4.0, line(|all| all.p99))) {}
        path.median d=(format!("M{} {}h24{}", ACROSS.end - 225.0, key - 4.0, line(|all| all.p50))) {}
        text x=(ACROSS.end - 194.0) y=(key) { "median" }
        text x=(ACROSS.end - 94.0) y=(key) { "99th percentile" }
    }
}

/// For each, a line from when its cause was first seen to when it was last.
fn verdict_marks(page: &Page<'_>, plot: &Plot<'_>) -> Markup {
    let x = |time: Timestamp| plot.x(time.age_of(page.span[0]) as f64);
    html! {
        @for (number, group) in (1_u32..).zip(page.findings.verdicts.iter().take(VERDICT_LIMIT)) {
            @if let Some(first) = group.lead.first_seen {
                @let (from, until, y) = (x(first), x(group.lead.last_seen.unwrap_or(first)), f64::from(number) * MARK_HEIGHT - 8.0);
                g.mark.(group.lead.severity) {
                    path.onset d=(format!("M{from} {y}V{}", plot.down.end)) {}
                    path.extent d=(format!("M{from} {}H{until}", y + 8.0)) {}
                    circle cx=(from) cy=(y) r="9" {}
                    text.middle.inverse x=(from) y=(y + 4.0) { (number) }
                    @if from < WIDTH - 200.0 {
                        text.title x=(from + 14.0) y=(y + 3.0) { (group.lead.kind()) }
                    } @else {
                        text.title.end x=(from - 14.0) y=(y + 3.0) { (group.lead.kind()) }
                    }
                }
            }
        }
    }
}
