//! One connection over its whole life.

use ibwatch_common::layout::{Counter, Protocol};
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::Line,
    widgets::{Paragraph, Wrap},
};

use super::{histogram, operations};
use crate::{
    model::Row,
    units,
    view::{
        tui::{figures::troubles, theme},
        wording::{UNKNOWN, introduced, storage, switches},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, row: &Row, owners: Option<String>) {
    let (total, [host, peer]) = (&row.total, row.ends);
    let panel = theme::padded(theme::panel_with(&introduced(format!("{host} → {peer}")), "since the start"));
    let columns = Layout::horizontal([Length(operations::WIDTH - 2), Fill(1)]).spacing(2);
    let [left, right] = columns.areas(panel.inner(area));
    let kinds = operations::seen(total).count() as u16;
    let [top, bottom] = Layout::vertical([Length(kinds + 1), Fill(1)]).spacing(1).areas(left);
    frame.render_widget(panel, area);

    let amount = |count| units::number(count as f64);
    frame.render_widget(operations::table(total, amount, |kind| total.latency(kind)?.percentiles()), top);
    frame.render_widget(Paragraph::new(facts(row, owners)).wrap(Wrap { trim: true }), bottom);
    histogram::draw(frame, right, &total.overall_latency());
}

fn facts(row: &Row, owners: Option<String>) -> Vec<Line<'static>> {
    let total = &row.total;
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
        owners.map(|owners| format!("owned by {owners}").into()),
        storage::unreadable([row]).pop().map(|sentence| Line::styled(sentence, theme::TROUBLE)),
        (!troubles.is_empty()).then(|| Line::styled(troubles.join(", "), theme::TROUBLE)),
        Some(format!("{about}{} in {about}{}", units::bytes(bytes), units::count(packets, "packet")).into()),
        row.sampled.as_ref().map(|sampled| format!("sampled by {}", switches::path(&sampled.path)).into()),
        Some(traits.into_iter().flatten().collect::<Vec<_>>().join(", ").into()),
        (row.deepest_pipeline != 0).then(|| format!("up to {} in flight", row.deepest_pipeline).into()),
    ];
    lines.into_iter().flatten().collect()
}
