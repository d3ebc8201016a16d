//! The packets of this host's QPs, added up for each process and each peer.

use ratatui::{Frame, layout::Rect, text::Span};

use super::owners::brief;
use crate::{
    model::host::{Activity, OwnerState, PeerActivity, ProcessActivity},
    units,
    view::{
        text::host::{last_moved, packets},
        tui::{
            figures::Figures,
            listing::{Column, Cursor, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording,
    },
};

pub const SENT: Column = Column::figure("PKT OUT", 8);
pub const RECEIVED: Column = Column::figure("PKT IN", 8);
pub const LAST_MOVED: Column = Column::figure("LAST", 9);

/// For those three columns.
pub fn cells(activity: &Activity, figures: Figures<'_>) -> [Span<'static>; 3] {
    let figure = |count: Option<u64>, rate: Option<f64>| {
        let shown = if figures.are_totals {
            count.map(|count| units::number(count as f64))
        } else {
            rate.map(|rate| units::number(rate.round()) + "/s")
        };
        packets(activity, shown)
    };
    [
        figure(activity.sent_packets, activity.sent_packets_per_second),
        figure(activity.received_packets, activity.received_packets_per_second),
        last_moved(activity.last_moved()),
    ]
    .map(Span::from)
}

pub fn draw_peers(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let mut peers = Vec::from_iter(&figures.snapshot.host.peers);
    peers.sort_by(|one, other| other.activity.rate().total_cmp(&one.activity.rate()));
    let item = |peer: &PeerActivity| {
        let names = [wording::host(peer.peer), peer.device.clone(), peer.open_queue_pairs.to_string()];
        let cells = names.map(Span::from).into_iter().chain(cells(&peer.activity, figures)).collect();
        Item::new(peer.peer, (&peer.device, peer.address, peer.peer), cells)
            .faint_if(peer.open_queue_pairs == 0)
    };
    let listing = Listing {
        title: "Peers",
        order: "by packets, from the QPs' PSNs",
        columns: &[
            Column::name("PEER"),
            Column::name("DEVICE"),
            Column::figure("QPS", 5),
            SENT,
            RECEIVED,
            LAST_MOVED,
        ],
        items: peers.into_iter().map(item).collect(),
        if_empty: "",
    };
    state.selected = listing.draw(frame, area, state.cursor()).map(|peer| Scope([peer; 2]));
}

/// The height that shows all processes, within `limit`.
pub fn processes_height(figures: Figures<'_>, limit: u16) -> u16 {
    match figures.snapshot.host.processes.len() {
        0 => 0,
        all => (all.min(limit.into()) as u16 + 2).min(limit.max(3)),
    }
}

pub fn draw_processes(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>) {
    let mut processes = Vec::from_iter(&figures.snapshot.host.processes);
    processes.sort_by_key(|process| (process.state != OwnerState::Stopped, process.open_queue_pairs == 0));
    let item = |process: &ProcessActivity| {
        let (owner, state) = (&process.owner, <&str>::from(process.state));
        let is_troubled = matches!(process.state, OwnerState::Stopped | OwnerState::Killed);
        let names = [
            brief(owner).into(),
            if is_troubled { Span::styled(state, theme::ERROR) } else { state.into() },
            wording::known(owner.placement.rank).into(),
            wording::known(owner.placement.job.as_ref()).into(),
            wording::known(owner.placement.pod.as_ref()).into(),
            process.open_queue_pairs.to_string().into(),
        ];
        Item::new((), owner.pid, names.into_iter().chain(cells(&process.activity, figures)).collect())
            .faint_if(process.open_queue_pairs == 0)
    };
    let columns = [
        Column::name("OWNER"),
        Column::name("STATE"),
        Column::figure("RANK", 5),
        Column::name("JOB").optional(1),
        Column::name("POD").optional(2),
        Column::figure("QPS", 5),
        SENT,
        RECEIVED,
        LAST_MOVED,
    ];
    let items = processes.into_iter().map(item).collect();
    let listing =
        Listing { title: "Owners", order: "stopped ones first", columns: &columns, items, if_empty: "" };
    listing.draw(frame, area, &mut Cursor::without_selection());
}
