//! Every host that has been seen, with each direction apart: a row blames the sender, a column the receiver.

use std::cmp::Reverse;

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{details, split};
use crate::{
    model::{
        fabric::{HostFigures, HostTraffic},
        finding::Finding,
    },
    units::{self, count},
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Order, Scope, State},
            theme,
        },
        wording::{
            self,
            hosts::{self, TITLES},
        },
    },
};

const COLUMNS: &[Column] = &[
    Column::name("HOST"),
    Column::figure("PEERS", 5).optional(3),
    Column::figure(TITLES[0], 9).optional(2),
    Column::figure(TITLES[1], 9).optional(2),
    Column::figure(TITLES[2], 7),
    Column::figure(TITLES[3], 7),
    Column::figure(TITLES[4], 8),
    Column::figure(TITLES[5], 7),
    Column::figure(TITLES[6], 12).optional(1),
    Column::figure(TITLES[7], 13).optional(4),
    Column::prose("VERDICT"),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let mut rows = hosts::blamed(&figures.snapshot.hosts, figures.findings());
    let both = |host: &HostFigures, figure: fn(&HostTraffic) -> u64| {
        Reverse(figure(&host.sent).max(figure(&host.received)))
    };
    match state.order {
        Order::Trouble => {}
        Order::Traffic => rows.sort_by_key(|(host, _)| both(host, |traffic| traffic.bytes)),
        Order::Operations => rows.sort_by_key(|(host, _)| both(host, |traffic| traffic.packets)),
        Order::Latency => {
            rows.sort_by_key(|(host, _)| both(host, |traffic| traffic.round_trip_ns.unwrap_or(0)));
        }
        Order::Address => rows.sort_by_key(|(host, _)| host.address),
    }
    let order = if state.order == Order::Operations { "packets".to_owned() } else { state.order.to_string() };
    let listing = Listing {
        title: "Hosts, since the start",
        order: &format!("by {order}"),
        columns: COLUMNS,
        items: rows.into_iter().map(item).collect(),
        if_empty: "No frames have been seen. `ibwatch explain` joins what the instances on several hosts know.",
    };
    let [top, bottom] = split(area, 8);
    let Some((host, verdict)) = listing.draw(frame, top, state.cursor()) else { return };
    state.selected = Some(Scope([host.address; 2]));
    let mut lines = vec![direction("Sent", &host.sent), direction("Received", &host.received)];
    lines.extend(
        verdict.map(|verdict| Line::styled(wording::finding(verdict).message, theme::finding(verdict))),
    );
    let title = wording::introduced(format!("{}, with {}", host.address, count(host.peers as u64, "peer")));
    frame.render_widget(details(&title, lines), bottom);
}

fn item<'a>(
    row @ (host, verdict): (&'a HostFigures, Option<&'a Finding>),
) -> Item<(&'a HostFigures, Option<&'a Finding>)> {
    let cells = [wording::host(host.address), host.peers.to_string()].into_iter().chain(hosts::cells(host));
    let verdict = verdict.map(|verdict| Span::styled(verdict.kind().to_string(), theme::finding(verdict)));
    Item::new(row, host.address, cells.map(Span::from).chain([verdict.unwrap_or_default()]).collect())
}

fn direction(label: &str, traffic: &HostTraffic) -> Line<'static> {
    let facts = [
        Some(format!("{label} {} in {}", units::bytes(traffic.bytes), count(traffic.packets, "packet"))),
        traffic.last_active.map(|last| format!("last at {}", wording::clock(last))),
        traffic
            .worst_round_trip_ns
            .map(|worst| format!("round trips of {} in the worst second", units::duration(worst))),
        (traffic.stall_ns != 0).then(|| format!("{} stalled", units::duration(traffic.stall_ns))),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ").into()
}
