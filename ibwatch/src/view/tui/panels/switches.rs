//! The ports of the switches, and the flows through the selected one.

use ratatui::{Frame, layout::Rect};

use super::{list, split};
use crate::{
    model::switches::Hop,
    view::{
        tables::{Figures, switches},
        tui::{listing, state::State},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let if_empty = "No switch has been heard. --sflow receives their samples, drops and counters.";
    let [top, bottom] = split(area, (area.height / 3).max(8));
    state.cursor().is_following = true;
    let Some(index) = list(frame, top, &switches::ports(figures), if_empty, state) else { return };

    let identity = &figures.snapshot.switches.ports[index].identity;
    let is_here = |hop: &Hop| {
        hop.switch == identity.switch
            && [&hop.input, &hop.output].into_iter().flatten().any(|port| port.index == identity.port.index)
    };
    let mut paths = switches::paths_through(figures, is_here);
    paths.title = format!("Flows through {} {}", figures.host(identity.switch), identity.port);
    listing::draw_head(frame, bottom, &paths);
}
