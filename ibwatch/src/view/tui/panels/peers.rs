//! The pairs of hosts.

use ibwatch_common::layout::{Counter, Protocol};
use ratatui::{Frame, layout::Rect, text::Span};

use crate::{
    units,
    view::{
        tui::{
            figures::{Figures, Traffic},
            listing::{Column, Item, Listing},
            state::{Scope, State},
        },
        wording::{UNKNOWN, host, latencies},
    },
};

const COLUMNS: &[Column] = &[
    Column::name("HOST"),
    Column::name("PEER"),
    Column::name("PROTOCOL").optional(6),
    Column::figure("TRAFFIC", 9),
    Column::figure("SENT", 10).optional(4),
    Column::figure("RECEIVED", 10).optional(4),
    Column::figure("PACKETS", 8).optional(5),
    Column::figure("OPS", 8).optional(2),
    Column::figure("P50", 8).optional(3),
    Column::figure("P99", 8),
    Column::prose("TROUBLE"),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let peers = figures.sorted(&figures.snapshot.peers, state.order);
    let listing = Listing {
        title: "Peers",
        order: &format!("by {}", state.order),
        columns: COLUMNS,
        items: peers.iter().map(|peer| item(peer, figures)).collect(),
        if_empty: &excuse(figures),
    };
    state.selected = listing.draw(frame, area, state.cursor());
}

fn excuse(figures: Figures<'_>) -> String {
    let snapshot = figures.snapshot;
    let sniffer = snapshot.host.ports.iter().find_map(|port| port.info.sniffer.as_deref());
    format!(
        "No RDMA among {}. An RDMA NIC keeps its traffic from the interface.{} To see frames, watch a mirror port{}",
        units::count(snapshot.source.totals.frames, "frame"),
        if figures.is_from_ports() { " Page 6 has this host's QPs and their peers." } else { "" },
        sniffer.map_or("; `ibwatch doctor` says more.".to_owned(), |command| format!(
            " or run:\n{command} --output tui"
        )),
    )
}

fn item(peer: &Traffic<'_>, figures: Figures<'_>) -> Item<Scope> {
    let Traffic { row, sum, finding } = peer;
    let (hosts, [p50, p99]) =
        (row.ends.map(|end| end.address), latencies(sum.overall_latency().percentiles()));
    let cells = [
        host(hosts[0]),
        host(hosts[1]),
        row.protocol.map_or(UNKNOWN, Protocol::name).to_owned(),
        figures.bytes(sum),
        figures.bytes(&row.directions[0]),
        figures.bytes(&row.directions[1]),
        figures.count(sum.counters[Counter::PACKETS]),
        figures.count(sum.operations()),
        p50,
        p99,
    ];
    let cells = cells.map(Span::from).into_iter().chain([peer.trouble()]).collect();
    let identity = (hosts.iter().min(), hosts.iter().max(), row.protocol);
    Item::new(Scope(hosts), identity, cells).faint_if(sum.is_empty() && finding.is_none())
}
