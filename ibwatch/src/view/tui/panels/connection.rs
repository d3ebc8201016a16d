//! One connection over its whole life.

use ibwatch_common::layout::{Counter, Protocol};
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::Line,
    widgets::{Block, Paragraph, Wrap},
};

use super::{OPERATIONS_WIDTH, histogram};
use crate::{
    model::Row,
    units,
    view::{
        tables::{Figures, host::Owners, operations, traffic::troubles},
        tui::{listing, theme},
        wording::{UNKNOWN, storage, switches},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, row: &Row) {
    let (total, [host, peer]) = (&row.total(), row.ends.map(|end| figures.naming.full().of(end)));
    let totals = Figures::totals(figures.snapshot, figures.naming);
    let operations =
        operations::of(totals, total, row.uncertainty(), |kind| total.latency(kind)?.percentiles());
    let panel = theme::panel_with(&format!("{host} → {peer}"), "since the start");
    let [left, right] =
        Layout::horizontal([Length(OPERATIONS_WIDTH), Fill(1)]).spacing(2).areas(panel.inner(area));
    let [top, bottom] =
        Layout::vertical([Length(operations.rows.len() as u16 + 1), Fill(1)]).spacing(1).areas(left);
    frame.render_widget(panel, area);

    listing::draw_bare(frame, top, &operations);
    let facts = Paragraph::new(facts(figures, row)).wrap(Wrap { trim: true });
    frame.render_widget(facts.block(theme::padded(Block::new())), bottom);
    histogram::draw(frame, right, &total.overall_latency());
}

fn facts(figures: Figures<'_>, row: &Row) -> Vec<Line<'static>> {
    let total = &row.total();
    let mut troubles = troubles(total);
    troubles
        .extend((total.stall_ns() != 0).then(|| format!("{} stalled", units::duration(total.stall_ns()))));
    let [out, back] = row.dscp.map(|dscp| dscp.map_or(UNKNOWN.to_owned(), |dscp| dscp.to_string()));
    let traits = [
        row.protocol.map(Protocol::name).map(str::to_owned),
        row.service.map(|service| service.protocol.title().to_owned()),
        row.path_mtu.map(|mtu| format!("MTU {mtu}")),
        (row.dscp != [None; 2]).then(|| format!("DSCP {out}/{back}")),
        row.is_guessed().then(|| "QPs paired by a guess".to_owned()),
        row.closed.then(|| "closed".to_owned()),
    ];
    let (bytes, packets) = (total.counters[Counter::BYTES], total.counters[Counter::PACKETS]);
    let about = if row.uncertainty().is_some() { switches::ABOUT } else { "" };
    let lines = [
        Owners::new(&figures.snapshot.host).of(row).map(|owners| format!("owned by {owners}").into()),
        storage::unreadable([row]).pop().map(|sentence| Line::styled(sentence, theme::TROUBLE)),
        (!troubles.is_empty()).then(|| Line::styled(troubles.join(", "), theme::TROUBLE)),
        Some(format!("{about}{} in {about}{}", units::bytes(bytes), units::count(packets, "packet")).into()),
        row.sampled
            .as_ref()
            .map(|sampled| format!("sampled by {}", switches::path(&sampled.path, figures.naming)).into()),
        Some(traits.into_iter().flatten().collect::<Vec<_>>().join(", ").into()),
        (row.deepest_pipeline != 0).then(|| format!("up to {} in flight", row.deepest_pipeline).into()),
    ];
    lines.into_iter().flatten().collect()
}
