//! Senders against receivers. A bad machine is a stripe, and a bad path one cell.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;
use maud::{Markup, html};

use super::{axes::rounded, labels::shortened};
use crate::{
    units::{bytes, duration, number},
    view::export::{activity::PathFigures, html::Page},
};

/// With more machines, a cell stands for several and shows the worst, so that a stripe stays wide enough to see.
const BAND_LIMIT: usize = 128;
const GUIDE_ABOVE: usize = 24;
const SIZE: f64 = 320.0;
const MARGIN: f64 = 144.0;
const LABEL_HEIGHT: f64 = 13.0;
const LABEL_LETTERS: usize = 15;

/// What one matrix shows. Its shades are of one hue, so that they differ by lightness alone.
struct Measure<'a> {
    title: &'a str,
    caption: &'a str,
    value: &'a dyn Fn(&PathFigures) -> Option<f64>,
    /// Makes one value of those of two paths between the same machines.
    join: fn(f64, f64) -> f64,
    /// Where each shade but the first begins.
    thresholds: [f64; 4],
    label: fn(f64) -> String,
}

/// A machine is known by its place in `machines`.
struct Grid<'a> {
    /// From one machine to another, each with its sending port.
    paths: Vec<([usize; 2], Address, &'a PathFigures)>,
    /// In the order of their lowest addresses.
    machines: Vec<String>,
    machines_per_band: usize,
    culprits: BTreeSet<usize>,
}

pub fn section(page: &Page<'_>) -> Markup {
    let grid = Grid::new(page);
    if grid.paths.is_empty() {
        return html! {};
    }
    let mut latencies: Vec<_> = grid.paths.iter().filter_map(|(.., path)| path.typical_latency()).collect();
    latencies.sort_by(f64::total_cmp);
    let percent = |share: f64| format!("{} %", rounded(100.0 * share));
    let usual = latencies.get(latencies.len().saturating_sub(1) / 2).copied();
    let latency = Measure {
        title: "Latency",
        caption: "The typical time until the receiver answers. The palest paths are near the usual one.",
        value: &|path| path.typical_latency(),
        join: f64::max,
        thresholds: [1.6, 2.5, 5.0, 10.0].map(|factor| factor * usual.unwrap_or(0.0)),
        label: |nanoseconds| duration(nanoseconds as u64),
    };
    let trouble = Measure {
        title: "Trouble",
        caption: "As on the time line, for each packet of the sender.",
        value: &|path| Some(path.troubles as f64 / path.packets.max(1) as f64),
        join: f64::max,
        thresholds: [0.001, 0.003, 0.01, 0.1],
        label: percent,
    };
    let has_bytes = grid.paths.iter().any(|(.., path)| path.bytes != 0);
    let amount = |path: &PathFigures| Some(if has_bytes { path.bytes } else { path.packets } as f64);
    let sum = |one, other| one + other;
    let busiest = grid.values(&amount, sum).into_values().fold(0.0, f64::max);
    let traffic = Measure {
        title: "Traffic",
        caption: if has_bytes { "The bytes that were sent." } else { "The packets that were sent." },
        value: &amount,
        join: sum,
        thresholds: [0.1, 0.3, 0.6, 1.1].map(|share| share * busiest),
        label: if has_bytes { |amount| bytes(amount as u64) } else { number },
    };
    let measures = [
        (latency, usual.is_some()),
        (trouble, grid.paths.iter().any(|(.., path)| path.troubles != 0)),
        (traffic, true),
    ];
    html! {
        section #matrices {
            h2 { "Senders against receivers" }
            p.muted {
                "A row that stands out blames the sender, a column the receiver, and one cell the path. An empty cell had no traffic."
                @if grid.paths.iter().map(|(_, port, _)| port).collect::<BTreeSet<_>>().len() > grid.machines.len() {
                    " A cell has the traffic of all ports of its two machines, and otherwise the worst of them."
                }
                @if grid.machines_per_band > 1 { " Each row and column stands for " (grid.machines_per_band) " machines, and shows the highest." }
                @if !grid.culprits.is_empty() { " ▸ marks a culprit." }
            }
            div.charts { @for (measure, is_shown) in &measures { @if *is_shown { (grid.figure(measure)) } } }
        }
    }
}

impl<'a> Grid<'a> {
    fn new(page: &Page<'a>) -> Self {
        let (table, naming) = (&page.activity.paths, page.naming());
        let ports: BTreeSet<_> = table.newest_first().flat_map(|index| *table.key(index)).collect();
        let (mut machines, mut by_name, mut by_port) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for port in ports {
            let place = by_name.entry(naming.machine(port)).or_insert_with_key(|name: &String| {
                machines.push(name.clone());
                machines.len() - 1
            });
            by_port.insert(port, *place);
        }
        let path = |index| (table.key(index).map(|port| by_port[&port]), table.key(index)[0], &table[index]);
        let culprits = page.findings.verdicts.iter().flat_map(|group| &group.lead.culprits);
        Self {
            paths: table.newest_first().map(path).collect(),
            machines_per_band: machines.len().div_ceil(BAND_LIMIT).max(1),
            machines,
            culprits: culprits.filter_map(|port| by_port.get(port).copied()).collect(),
        }
    }

    fn bands(&self) -> usize {
        self.machines.len().div_ceil(self.machines_per_band).max(1)
    }

    /// The machines whose names have room, the culprits first, with their places in the picture.
    fn labels(&self) -> Vec<(f64, usize)> {
        let mut labels: Vec<(f64, usize)> = Vec::new();
        let gap = if self.bands() as f64 * LABEL_HEIGHT <= SIZE { 1.0 } else { 2.0 } * LABEL_HEIGHT;
        for machine in self.culprits.iter().copied().chain(0..self.machines.len()) {
            let band = machine / self.machines_per_band;
            let place = rounded(MARGIN + (band as f64 + 0.5) * SIZE / self.bands() as f64);
            if labels.iter().all(|(taken, _)| (taken - place).abs() >= gap) {
                labels.push((place, machine));
            }
        }
        labels
    }

    /// For each pair of machines.
    fn values(
        &self,
        value: &dyn Fn(&PathFigures) -> Option<f64>,
        join: fn(f64, f64) -> f64,
    ) -> BTreeMap<[usize; 2], f64> {
        let mut values = BTreeMap::new();
        for &(machines, _, path) in &self.paths {
            if let Some(value) = value(path) {
                values.entry(machines).and_modify(|joined| *joined = join(*joined, value)).or_insert(value);
            }
        }
        values
    }

    /// The outline of each shade's cells, in a grid with cells of size 1.
    fn shades(&self, measure: &Measure<'_>) -> [String; 5] {
        let mut cells = BTreeMap::new();
        for (machines, value) in self.values(measure.value, measure.join) {
            let [row, column] = machines.map(|machine| machine / self.machines_per_band);
            let shade: &mut usize = cells.entry((row, column)).or_default();
            *shade = measure.thresholds.partition_point(|&threshold| threshold <= value).max(*shade);
        }
        let (cells, mut outlines) = (Vec::from_iter(cells), <[String; 5]>::default());
        for run in cells.chunk_by(|&((row, column), shade), &next| next == ((row, column + 1), shade)) {
            let ((row, column), shade) = run[0];
            outlines[shade].extend([format!("M{column} {row}h{0}v1h-{0}z", run.len())]);
        }
        outlines
    }

    fn figure(&self, measure: &Measure<'_>) -> Markup {
        let (outlines, bands, end) = (self.shades(measure), self.bands(), MARGIN + SIZE);
        let name = |machine: usize| {
            let mark = if self.culprits.contains(&machine) { "▸ " } else { "" };
            format!("{mark}{}", shortened(&self.machines[machine], &self.machines, LABEL_LETTERS))
        };
        let deepest = outlines.iter().rposition(|outline| !outline.is_empty()).unwrap_or(0).max(1);
        html! {
            figure {
                figcaption { b { (measure.title) } " " span.muted { (measure.caption) } }
                svg role="img" aria-label=(measure.title) viewBox=(format!("0 0 {} {}", end + 24.0, end + 6.0)) {
                    // Among many machines with few peers each, a line leads the eye to the culprit's cells.
                    @for (place, _) in self.labels().iter().filter(|(_, machine)| bands > GUIDE_ABOVE && self.culprits.contains(machine)) {
                        path.guide d=(format!("M{MARGIN} {place}H{end}M{place} {MARGIN}V{end}")) {}
                    }
                    g transform=(format!("translate({MARGIN} {MARGIN}) scale({})", SIZE / bands as f64)) {
                        @for (shade, outline) in outlines.iter().enumerate() { path.cells.(format!("shade{shade}")) d=(outline) {} }
                    }
                    @if bands as f64 * LABEL_HEIGHT <= SIZE {
                        @for place in (1..bands).map(|band| rounded(MARGIN + band as f64 * SIZE / bands as f64)) {
                            path.grid d=(format!("M{MARGIN} {place}H{end}M{place} {MARGIN}V{end}")) {}
                        }
                    }
                    rect.axis x=(MARGIN - 3.0) y=(MARGIN - 3.0) width=(SIZE + 6.0) height=(SIZE + 6.0) {}
                    @for (place, machine) in self.labels() {
                        @let is_culprit = self.culprits.contains(&machine);
                        text.end.title[is_culprit] x=(MARGIN - 7.0) y=(place + 4.0) { (name(machine)) }
                        text.title[is_culprit] transform=(format!("translate({} {}) rotate(-90)", place + 4.0, MARGIN - 7.0)) { (name(machine)) }
                    }
                    text.title.end x=(MARGIN - 12.0) y=(MARGIN - 40.0) { "Receiver →" }
                    text.title.end x=(MARGIN - 12.0) y=(MARGIN - 20.0) { "Sender ↓" }
                }
                ul.legend {
                    li { span.swatch.shade0 {} "under " ((measure.label)(measure.thresholds[0])) }
                    @for (shade, &threshold) in (1..=deepest).zip(&measure.thresholds) {
                        li { span.swatch.(format!("shade{shade}")) {} "from " ((measure.label)(threshold)) }
                    }
                }
            }
        }
    }
}
