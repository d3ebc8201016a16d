//! The peers: those that frames show, or else those that this host's kernel knows.

use ratatui::{Frame, layout::Rect};

use super::list;
use crate::{
    units,
    view::{
        tables::{Figures, host, traffic},
        tui::state::State,
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let is_from_kernel = figures.is_from_ports() && !figures.snapshot.host.peers.is_empty();
    let peers = if is_from_kernel { host::peers(figures) } else { traffic::peers(figures) };
    list(frame, area, &peers, &excuse(figures), state);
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
