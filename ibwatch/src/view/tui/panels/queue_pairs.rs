//! This host's QPs, which its kernel knows even when no frame can be seen.

use ratatui::{Frame, layout::Rect, text::Span};

use crate::{
    model::host::{HostSnapshot, QpState, QueuePair},
    units,
    view::{
        tui::{
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording,
    },
};

const COLUMNS: &[Column] = &[
    Column::name("DEVICE"),
    Column::name("QP"),
    Column::name("STATE"),
    Column::name("OWNER"),
    Column::name("PEER"),
    Column::name("PEER QP").optional(1),
    Column::figure("GID", 3).optional(2),
    Column::figure("CLASS", 6).optional(3),
    Column::figure("MTU", 5).optional(4),
    Column::figure("TIMEOUT", 8).optional(5),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, host: &HostSnapshot, state: &mut State) {
    let listing = Listing {
        title: "Queue pairs",
        order: "open ones first",
        columns: COLUMNS,
        items: host.queue_pairs.iter().map(item).collect(),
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

fn item(qp: &QueuePair) -> Item<&QueuePair> {
    let state = match qp.state {
        _ if qp.closed => "closed".into(),
        Some(QpState::Error) => Span::styled("error", theme::ERROR),
        state => known(state.map(<&str>::from)),
    };
    let cells = vec![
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
    ];
    Item::new(qp, (&qp.device, qp.qp, qp.closed), cells).faint_if(qp.closed)
}
