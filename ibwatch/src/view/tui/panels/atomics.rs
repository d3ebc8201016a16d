//! The most used targets of atomic operations, and who uses the selected one.

use ratatui::{
    Frame,
    layout::{Constraint::Fill, Layout, Rect},
    text::{Line, Span},
    widgets::Paragraph,
};

use super::{histogram, split};
use crate::{
    model::{Hex, HotAddress},
    units,
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording::{self, UNKNOWN, atomic_target, latencies},
    },
};

const COLUMNS: &[Column] = &[
    Column::name("ADDRESS"),
    Column::name("ON"),
    Column::figure("OPS", 8),
    Column::figure("IN ALL", 7).optional(3),
    Column::figure("FAILED", 12),
    Column::figure("QPS", 4),
    Column::figure("P50", 8).optional(2),
    Column::figure("P99", 8).optional(1),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let listing = Listing {
        title: "Atomic targets",
        order: "hottest first",
        columns: COLUMNS,
        items: figures.snapshot.hot_addresses.iter().map(|hot| item(hot, figures)).collect(),
        if_empty: "No atomic operation has been seen with its response.",
    };
    let [top, bottom] = split(area, (area.height / 2).max(11));
    state.cursor().is_following = true;
    let Some(hot) = listing.draw(frame, top, state.cursor()) else { return };
    state.selected = Some(Scope([hot.responder; 2]));

    let title =
        format!("{} on {}, key {:#x}", Hex(hot.remote_address), wording::host(hot.responder), hot.rkey);
    let panel = theme::padded(theme::panel_with(&title, "since the start"));
    let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(panel.inner(bottom));
    frame.render_widget(panel, bottom);
    let requesters = hot.requesters.iter().map(|end| Line::from(wording::named(end.to_string())));
    let lines: Vec<_> = std::iter::once(Line::styled("REQUESTERS", theme::FAINT)).chain(requesters).collect();
    frame.render_widget(Paragraph::new(lines), left);
    histogram::draw(frame, right, &hot.latency);
}

fn item<'a>(hot: &'a HotAddress, figures: Figures<'_>) -> Item<&'a HotAddress> {
    let [p50, p99] = latencies(hot.latency.percentiles());
    let count = if figures.are_totals { hot.count } else { hot.interval_count };
    let cells = [
        atomic_target(hot, &figures.snapshot.hot_addresses),
        wording::host(hot.responder),
        figures.count(count),
        units::number(hot.count as f64),
        if hot.cmp_swaps == 0 { UNKNOWN.to_owned() } else { units::percent(hot.failed, hot.cmp_swaps) },
        hot.requesters.len().to_string(),
        p50,
        p99,
    ];
    Item::new(hot, (hot.responder, hot.remote_address, hot.rkey), cells.map(Span::from).into())
        .faint_if(count == 0)
}
