//! The storage commands of each client and server, and where the selected ones spend their time.

use ratatui::{
    Frame,
    layout::{Constraint::Fill, Layout, Rect},
    text::{Line, Span},
    widgets::{Paragraph, Wrap},
};

use super::{histogram, split};
use crate::{
    model::{Histogram, storage::CommandRow},
    units,
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording::{self, latencies, latency},
    },
};

const COLUMNS: &[Column] = &[
    Column::name("CLIENT"),
    Column::name("SERVER"),
    Column::name("COMMAND"),
    Column::figure("OPS", 7),
    Column::figure("DATA", 9).optional(3),
    Column::figure("WAITING", 7).optional(1),
    Column::figure("P50", 8).optional(2),
    Column::figure("P99", 8).optional(4),
    Column::figure("NETWORK", 8),
    Column::figure("IN SERVER", 9),
    Column::figure("ERRORS", 6),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let snapshot = figures.snapshot;
    let unreadable = wording::storage::unreadable(snapshot.connections.iter().chain(&snapshot.unpaired));
    let listing = Listing {
        title: "Storage commands",
        order: "failing first, then busiest",
        columns: COLUMNS,
        items: snapshot.storage.commands.iter().map(|row| item(row, figures)).collect(),
        if_empty: unreadable
            .first()
            .map_or("No command of NVMe-oF, NFS or iSER has been seen.", String::as_str),
    };
    let [top, bottom] = split(area, (area.height / 2).max(11));
    state.cursor().is_following = true;
    let Some(row) = listing.draw(frame, top, state.cursor()) else { return };
    let (parties, commands) = (row.parties, &row.stats);
    state.selected = Some(Scope([parties.client, parties.server]));

    let title = wording::named(format!("{} → {}: {}", parties.client, parties.server, row.op));
    let panel = theme::padded(theme::panel(&title));
    let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(panel.inner(bottom));
    frame.render_widget(panel, bottom);
    let share = |place, histogram: &Histogram| {
        let [p50, p99] = latencies(histogram.percentiles());
        Line::from(format!("in the {place}: P50 {p50}, P99 {p99}"))
    };
    let mut lines = vec![share("network", &commands.network), share("server", &commands.server)];
    lines.push(format!("{} waiting, up to {} on a queue", row.outstanding, commands.deepest_queue).into());
    let controllers = snapshot.storage.controllers.iter().filter(|controller| controller.parties == parties);
    lines.extend(controllers.map(|controller| Line::from(wording::named(controller.to_string()))));
    lines.extend(unreadable.into_iter().map(|sentence| Line::styled(sentence, theme::TROUBLE)));
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), left);
    histogram::draw(frame, right, &commands.latency);
}

fn item<'a>(row: &'a CommandRow, figures: Figures<'_>) -> Item<&'a CommandRow> {
    let (parties, commands) = (row.parties, &row.stats);
    let median = |histogram: &Histogram| latency(histogram.percentiles().map(|all| all.p50));
    let [p50, p99] = latencies(commands.latency.percentiles());
    let data = if figures.are_totals {
        units::bytes(commands.bytes)
    } else {
        units::bit_rate(units::per_second(commands.bytes, figures.snapshot.elapsed))
    };
    let cells = [
        wording::host(parties.client),
        wording::host(parties.server),
        format!("{} {}", parties.protocol.name(), row.op),
        figures.count(commands.count),
        data,
        row.outstanding.to_string(),
        p50,
        p99,
        median(&commands.network),
        median(&commands.server),
    ];
    let errors = Span::from(row.all_errors.to_string());
    let errors = if row.all_errors == 0 { errors } else { errors.style(theme::TROUBLE) };
    Item::new(row, (parties, &row.op), cells.map(Span::from).into_iter().chain([errors]).collect())
        .faint_if(commands.seen.is_none() && row.outstanding == 0)
}
