//! This host's QPs, which its kernel knows even when no frame can be seen.

use ratatui::{Frame, layout::Rect, text::Span};

use super::activity;
use crate::{
    model::host::{QpState, QueuePair},
    units,
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording,
    },
};

const COLUMNS: &[Column] = &[
    Column::name("DEVICE").optional(2),
    Column::name("QP"),
    Column::name("STATE"),
    Column::name("OWNER"),
    Column::name("PEER"),
    Column::name("PEER QP").optional(4),
    Column::figure("GID", 3).optional(6),
    Column::figure("CLASS", 6).optional(7),
    Column::figure("MTU", 5).optional(8),
    Column::figure("TIMEOUT", 8).optional(9),
    Column::figure("UNACKED", 8).optional(5),
    activity::SENT.optional(1),
    activity::RECEIVED.optional(1),
    activity::LAST_MOVED.optional(3),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let host = &figures.snapshot.host;
    let listing = Listing {
        title: "Queue pairs",
        order: if figures.are_totals { "open ones first" } else { "failed and busy ones first" },
        columns: COLUMNS,
        items: host.queue_pairs.iter().map(|qp| item(qp, figures)).collect(),
        if_empty: if host.ports.is_empty() {
            "No RDMA device of this host is being watched."
        } else {
            "None has been open on the watched devices."
        },
    };
    let peer = listing.draw(frame, area, state.cursor()).and_then(|qp| qp.peer.address);
    state.selected = peer.map(|peer| Scope([peer; 2]));
}

fn known(figure: Option<impl ToString>) -> Span<'static> {
    wording::known(figure).into()
}

fn item<'a>(qp: &'a QueuePair, figures: Figures<'_>) -> Item<&'a QueuePair> {
    let state = match qp.state {
        _ if qp.closed => "closed".into(),
        Some(QpState::Error) => Span::styled("error", theme::ERROR),
        state => known(state.map(<&str>::from)),
    };
    let mut cells = vec![
        qp.device.clone().into(),
        qp.qp.to_string().into(),
        state,
        known(qp.owner.as_ref().map(super::owners::brief)),
        known(qp.peer.address.map(wording::host)),
        known(qp.peer.qp),
        known(qp.gid_index),
        known(qp.traffic_class),
        known(qp.path_mtu),
        known(qp.ack_timeout_ns.map(units::duration)),
        known(qp.unacknowledged_packets),
    ];
    cells.extend(activity::cells(&qp.activity, figures));
    Item::new(qp, (&qp.device, qp.qp, qp.closed), cells).faint_if(qp.closed)
}
