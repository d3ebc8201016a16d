//! How many operations of each kind there are, and how long they take.

use ibwatch_common::{layout::Counter, wire::Operation};
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    text::Line,
    widgets::{Row, Table},
};

use crate::{
    model::{Percentiles, TrafficStats},
    view::{
        tui::{figures::Figures, theme},
        wording::latencies,
    },
};

pub const WIDTH: u16 = 38;

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>) {
    let snapshot = figures.snapshot;
    let table =
        table(&snapshot.overall, |count| figures.count(count), |kind| snapshot.latencies[kind as usize]);
    frame.render_widget(table.block(theme::padded(theme::panel("Operations"))), area);
}

/// A header, and a row for each kind that `stats` has.
pub fn table(
    stats: &TrafficStats,
    amount: impl Fn(u64) -> String,
    latency: impl Fn(Operation) -> Option<Percentiles>,
) -> Table<'static> {
    let row = |name: &'static str, figures: [String; 3]| {
        Row::new(std::iter::once(name.into()).chain(figures.map(|figure| Line::from(figure).right_aligned())))
    };
    let rows = seen(stats).map(|(kind, count)| {
        let [p50, p99] = latencies(latency(kind));
        row(kind.name(), [amount(count), p50, p99])
    });
    Table::new(rows, [Fill(1), Length(7), Length(8), Length(8)])
        .header(row("", ["OPS", "P50", "P99"].map(str::to_owned)).style(theme::FAINT))
}

pub fn seen(stats: &TrafficStats) -> impl Iterator<Item = (Operation, u64)> {
    let counts = Operation::ALL.map(|kind| (kind, stats.counters[Counter::operations(kind)]));
    counts.into_iter().filter(|&(_, count)| count != 0)
}
