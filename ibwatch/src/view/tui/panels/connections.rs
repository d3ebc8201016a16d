//! The QP pairs, of one peer or of all, with their owners.

use ratatui::{Frame, layout::Rect, text::Span};

use super::{connection, owners::Owners, split};
use crate::{
    model::{End, Number, Row},
    view::{
        tui::{
            figures::{Figures, Traffic},
            listing::{Column, Item, Listing},
            state::{Scope, State},
        },
        wording::{self, UNKNOWN, latencies},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let (snapshot, scope) = (figures.snapshot, state.scope.map(|(scope, _)| scope));
    let rows = snapshot.connections.iter().chain(&snapshot.unpaired);
    let rows =
        figures.sorted(rows.filter(|row| scope.is_none_or(|scope| scope.covers(&row.ends))), state.order);
    let title = match scope {
        None => "Connections".to_owned(),
        Some(Scope([one, other])) if one == other => format!("Connections of {one}"),
        Some(Scope([one, other])) => format!("Connections of {one} and {other}"),
    };
    // Hosts that the title names, and owners of which none is known, are the first to give up their room.
    let hosts = if scope.is_some_and(|Scope([one, other])| one != other) { 5 } else { 0 };
    let owners = Owners::new(&snapshot.host);
    let has_owners = rows.iter().any(|traffic| owners.of(traffic.row).is_some());
    let columns = [
        Column::name("HOST").optional(hosts),
        Column::name("QP"),
        Column::name("PEER").optional(hosts),
        Column::name("PEER QP").optional(2),
        Column::name("OWNER").optional(if has_owners { 0 } else { 6 }),
        Column::name("SERVICE").optional(if rows.iter().any(|traffic| traffic.row.service.is_some()) {
            3
        } else {
            7
        }),
        Column::figure("TRAFFIC", 9).optional(1),
        Column::figure("OPS", 8).optional(4),
        Column::figure("P50", 8).optional(4),
        Column::figure("P99", 8),
        Column::prose("TROUBLE"),
    ];
    let listing = Listing {
        title: &wording::named(title),
        order: &format!("by {}", state.order),
        columns: &columns,
        items: rows.iter().map(|traffic| item(traffic, figures, &owners)).collect(),
        if_empty: if snapshot.rdma_frames == 0 {
            "No connection has carried traffic."
        } else if figures.are_totals {
            "None is known."
        } else {
            "None is in use now. Those that are closed or have long been idle are not listed."
        },
    };
    let spare = area.height.saturating_sub(rows.len().min(u16::MAX.into()) as u16).saturating_sub(3);
    let [top, bottom] = split(area, spare.clamp(11, 24));
    // The details below must not flit between rows that swap places.
    state.cursor().is_following = true;
    if let Some(row) = listing.draw(frame, top, state.cursor()) {
        connection::draw(frame, bottom, row, owners.of(row));
    }
}

fn item<'a>(traffic: &Traffic<'a>, figures: Figures<'_>, owners: &Owners<'_>) -> Item<&'a Row> {
    let Traffic { row, sum, finding } = traffic;
    let ([host, peer], [p50, p99]) = (row.ends, latencies(sum.overall_latency().percentiles()));
    let cells = [
        wording::host(host.address),
        number(host),
        wording::host(peer.address),
        number(peer),
        owners.of(row).unwrap_or(UNKNOWN.to_owned()),
        row.service.map_or(UNKNOWN, |service| service.protocol.title()).to_owned(),
        figures.bytes(sum),
        figures.count(sum.operations()),
        p50,
        p99,
    ];
    let cells = cells.map(Span::from).into_iter().chain([traffic.trouble()]).collect();
    Item::new(*row, (host.min(peer), host.max(peer), row.closed), cells)
        .faint_if(sum.is_empty() && finding.is_none())
}

fn number(end: End) -> String {
    match end.number {
        Number::Unknown => "?".to_owned(),
        Number::Qp(qp) => qp.to_string(),
        Number::Port(port) => format!(":{port}"),
    }
}
