//! The QP pairs, of one peer or of all.

use ratatui::{Frame, layout::Rect};

use super::{connection, list, split};
use crate::view::{
    tables::{Figures, traffic},
    tui::state::State,
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let (snapshot, hosts) = (figures.snapshot, state.scope.map(|(hosts, _)| hosts));
    let rows = snapshot.connections.iter().chain(&snapshot.unpaired);
    let rows = rows.filter(|row| hosts.iter().flatten().all(|&host| traffic::touches(row, host)));
    let rows = traffic::sorted(figures, rows);
    let if_empty = if snapshot.rdma_frames == 0 {
        "No connection has carried traffic."
    } else if figures.are_totals {
        "None is known."
    } else {
        "None is in use now. Those that are closed or have long been idle are not listed."
    };
    let spare = area.height.saturating_sub(rows.len().min(u16::MAX.into()) as u16).saturating_sub(3);
    let [top, bottom] = split(area, spare.clamp(11, 24));
    // The details below must not flit between rows that swap places.
    state.cursor().is_following = true;
    if let Some(index) = list(frame, top, &traffic::connections_of(figures, hosts, &rows), if_empty, state) {
        connection::draw(frame, bottom, figures, rows[index].0);
    }
}
