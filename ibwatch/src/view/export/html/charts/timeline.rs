//! Traffic, latency and trouble over time, with the verdicts marked.

use std::ops::Range;

use maud::{Markup, html};

use super::axes::{Plot, Scale};
use crate::{
    model::{Histogram, Percentiles, Timestamp},
    units::{bit_rate, duration, number, per_second},
    view::export::{
        activity::{Bucket, Timeline},
        html::{Page, verdicts::VERDICT_LIMIT},
    },
};

const WIDTH: f64 = 960.0;
const ACROSS: Range<f64> = 78.0..925.0;
const MARK_HEIGHT: f64 = 22.0;
/// Of a panel, and of the title above it.
const PANEL_HEIGHT: f64 = 90.0;
const TITLE_HEIGHT: f64 = 34.0;

pub fn section(page: &Page<'_>) -> Markup {
    let (timeline, time) = (&page.activity.timeline, Scale::of_time(page.span));
    let (total, marks) = (timeline.total(), page.verdicts.len().min(VERDICT_LIMIT));
    let has_commands = total.command_latencies.samples != 0;
    let down = |panel: f64| {
        let top = marks as f64 * MARK_HEIGHT + TITLE_HEIGHT + panel * (PANEL_HEIGHT + TITLE_HEIGHT);
        top..top + PANEL_HEIGHT
    };
    let rates = |count: fn(&Bucket) -> u64| -> Vec<_> {
        timeline.buckets.iter().map(|bucket| per_second(count(bucket), timeline.step)).collect()
    };
    // Hosts that offload know their packets, but not their sizes.
    let (traffic, traffic_title, traffic_label): (_, _, fn(f64) -> String) = if total.bytes == 0 {
        (rates(|bucket| bucket.packets), "Traffic, in packets a second", number)
    } else {
        (rates(|bucket| bucket.bytes).iter().map(|rate| 8.0 * rate).collect(), "Traffic", |bits| {
            bit_rate(bits / 8.0)
        })
    };
    let trouble = rates(|bucket| bucket.troubles);
    let trouble_title = match (page.activity.is_coarse, total.troubles) {
        (true, 0) => "Trouble: no loss and no RNR NAK was seen",
        (true, _) => "Trouble: losses and RNR NAKs a second",
        (false, 0) => "Trouble: no resend, NAK or congestion mark was seen",
        (false, _) => "Trouble: resends, NAKs and congestion marks a second",
    };
    let highest = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (traffic_scale, trouble_scale) =
        (Scale::from_zero(highest(&traffic), traffic_label), Scale::from_zero(highest(&trouble), number));
    let [upper, lower] = [(&traffic_scale, 0.0), (&trouble_scale, 2.0 + f64::from(has_commands))]
        .map(|(y, panel)| Plot { x: &time, y, across: ACROSS, down: down(panel) });
    html! {
        section #timeline {
            h2 { "Time line" }
            p.muted { "All hosts together. Each bar stands for " (duration(timeline.step)) "." }
            svg role="img" aria-label="Traffic, latency and trouble over time" viewBox=(format!("0 0 {WIDTH} {}", lower.down.end + 44.0)) {
                (verdict_marks(page, &lower))
                (upper.frame(traffic_title, None))
                path.traffic d=(bars(&upper, timeline, &traffic)) {}
                (latency("Latency of RDMA operations", timeline, |bucket| &bucket.latencies, &time, down(1.0)))
                @if has_commands {
                    (latency("Latency of storage commands", timeline, |bucket| &bucket.command_latencies, &time, down(2.0)))
                }
                (lower.frame(trouble_title, Some("Time (UTC)")))
                path.trouble d=(bars(&lower, timeline, &trouble)) {}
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
        (plot.frame(if timed.is_empty() { "Latency: no operation could be timed" } else { title }, None))
        @if !timed.is_empty() {
            path.tail d=(format!("M{} {}h24{}", ACROSS.end - 125.0, key - 4.0, line(|all| all.p99))) {}
            path.median d=(format!("M{} {}h24{}", ACROSS.end - 225.0, key - 4.0, line(|all| all.p50))) {}
            text x=(ACROSS.end - 194.0) y=(key) { "median" }
            text x=(ACROSS.end - 94.0) y=(key) { "99th percentile" }
        }
    }
}

/// For each, a line from when its cause was first seen to when it was last.
fn verdict_marks(page: &Page<'_>, plot: &Plot<'_>) -> Markup {
    let x = |time: Timestamp| plot.x(time.age_of(page.span[0]) as f64);
    html! {
        @for (number, group) in (1_u32..).zip(page.verdicts.iter().take(VERDICT_LIMIT)) {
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
