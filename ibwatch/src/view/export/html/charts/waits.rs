//! Who waits for whom: a verdict's chain of waits, and each machine's share of its job's waiting over time.

use maud::{Markup, html};

use super::{
    axes::{Plot, Scale},
    labels::shortened,
};
use crate::{
    model::{Timestamp, finding::verdicts::Wait, inventory::Waiting},
    units::{count, duration},
    view::{export::html::Page, wording::Naming},
};

const JOB_LIMIT: usize = 4;
const ROW_HEIGHT: f64 = 18.0;
const LABEL_LETTERS: usize = 18;
/// The percentages at which each shade but the first begins.
const SHADES: [u8; 4] = [15, 30, 50, 75];

/// From the last machine that waits to the one that it all comes down to.
pub fn chain(waits: &[Wait], naming: Naming<'_>) -> Markup {
    html! {
        ol.chain {
            @for wait in waits.iter().rev() {
                li { span.machine { (naming.machine(wait.waiter)) } span.wait { "waits " (duration(wait.waited_ns)) } }
            }
            @if let Some(first) = waits.first() { li { span.machine.awaited { (naming.machine(first.awaited)) } } }
        }
    }
}

/// The jobs that a verdict is about come first.
pub fn section(page: &Page<'_>) -> Markup {
    let culprits = || page.findings.verdicts.iter().flat_map(|group| &group.lead.culprits);
    let mut jobs: Vec<_> = page.waiting().iter().filter(|job| !job.machines.is_empty()).collect();
    jobs.sort_by_key(|job| !culprits().any(|&port| job.has_port(port)));
    figures(&jobs, page.naming())
}

pub fn figures(jobs: &[&Waiting], naming: Naming<'_>) -> Markup {
    html! {
        @if !jobs.is_empty() {
            section #waiting {
                h2 { "Whom the others wait for" }
                p.muted {
                    "Each machine's share of its job's waiting. A machine that only passes a wait on has none. A dark row is a culprit if it was pale before, or if all machines do the same work."
                    @if jobs.len() > JOB_LIMIT { " This leaves out " (count((jobs.len() - JOB_LIMIT) as u64, "job")) "." }
                }
                @for job in jobs.iter().take(JOB_LIMIT) { (figure(job, naming)) }
                ul.legend {
                    @for (shade, least) in [0].into_iter().chain(SHADES).enumerate() {
                        li { span.swatch.(format!("shade{shade}")) {} "from " (least) " %" }
                    }
                }
            }
        }
    }
}

fn figure(job: &Waiting, naming: Naming<'_>) -> Markup {
    let names: Vec<_> =
        job.machines.iter().filter_map(|(ports, _)| Some(naming.machine(*ports.first()?))).collect();
    let (columns, column) =
        (job.machines.first().map_or(0, |(_, shares)| shares.len()), job.column_ns as f64);
    let time = Scale::of_time([Timestamp(job.end.0.saturating_sub(job.column_ns * columns as u64)), job.end]);
    let down = 24.0..24.0 + ROW_HEIGHT * names.len() as f64;
    let plot = Plot { x: &time, y: &Scale::without_ticks(), across: 140.0..925.0, down };
    let title = job.job.as_ref().map_or("A job".to_owned(), |job| format!("Job {job}"));
    html! {
        svg role="img" aria-label="Shares of waiting" viewBox=(format!("0 0 960 {}", plot.down.end + 44.0)) {
            (plot.frame(&title, Some("Time (UTC)")))
            @for ((row, name), (_, shares)) in (0_u32..).zip(&names).zip(&job.machines) {
                @let top = plot.down.start + f64::from(row) * ROW_HEIGHT;
                text.end x=(plot.across.start - 7.0) y=(top + 13.0) { (shortened(name, &names, LABEL_LETTERS)) }
                @for shade in 0..=SHADES.len() {
                    @let cells = (0_u32..).map(f64::from).zip(shares).filter(|&(_, share)| SHADES.partition_point(|least| least <= share) == shade);
                    @let cell = |(index, _): (f64, _)| format!("M{} {top}H{}v{}H{0}z", plot.x(index * column), plot.x((index + 1.0) * column), ROW_HEIGHT - 2.0);
                    path.cells.(format!("shade{shade}")) d=(cells.map(cell).collect::<String>()) {}
                }
            }
        }
    }
}
