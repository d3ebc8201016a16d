//! The ports of the switches, and the flows through the selected one.

use ibwatch_common::layout::Counter;
use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{details, split};
use crate::{
    model::{
        Row,
        switches::{Hop, SwitchPort},
    },
    units,
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording::{
            self, UNKNOWN,
            switches::{self, ABOUT, TROUBLE_TITLES},
        },
    },
};

const COLUMNS: &[Column] = &[
    Column::name("SWITCH"),
    Column::name("PORT"),
    Column::name("HOST").optional(2),
    Column::figure("RDMA IN", 10).optional(1),
    Column::figure("RDMA OUT", 10),
    Column::figure(TROUBLE_TITLES[0], 10),
    Column::figure(TROUBLE_TITLES[1], 8),
    Column::figure(TROUBLE_TITLES[2], 6),
    Column::figure(TROUBLE_TITLES[3], 8).optional(3),
    Column::figure(TROUBLE_TITLES[4], 7),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let snapshot = figures.snapshot;
    let listing = Listing {
        title: "Switch ports",
        order: "troubled first, then busiest",
        columns: COLUMNS,
        items: snapshot.switches.ports.iter().map(|port| item(port, figures)).collect(),
        if_empty: "No switch has been heard. --sflow receives their samples, drops and counters.",
    };
    let [top, bottom] = split(area, (area.height / 3).max(8));
    state.cursor().is_following = true;
    let Some(SwitchPort { identity, .. }) = listing.draw(frame, top, state.cursor()) else { return };
    state.selected = identity.host.map(|host| Scope([host; 2]));

    let is_here = |hop: &Hop| {
        hop.switch == identity.switch
            && [&hop.input, &hop.output].into_iter().flatten().any(|port| port.index == identity.port.index)
    };
    let line = |row: &Row| {
        let path = Some(&row.sampled.as_ref()?.path).filter(|path| path.iter().any(is_here))?;
        let load = bytes(row.directions[0].counters[Counter::BYTES], figures);
        let flow = wording::named(format!("{} → {}", row.ends[0].address, row.ends[1]));
        Some(Line::from(format!("{flow}, {load}: {}", switches::path(path))))
    };
    let flows = snapshot.connections.iter().chain(&snapshot.unpaired).filter_map(line);
    let title = format!("Flows through {} {}", wording::host(identity.switch), identity.port);
    frame.render_widget(details(&title, flows.take(bottom.height.into()).collect::<Vec<_>>()), bottom);
}

fn bytes(bytes: u64, figures: Figures<'_>) -> String {
    let rate = units::per_second(bytes, figures.snapshot.elapsed);
    format!("{ABOUT}{}", if figures.are_totals { units::bytes(bytes) } else { units::bit_rate(rate) })
}

/// Its troubles are those since the start.
fn item<'a>(port: &'a SwitchPort, figures: Figures<'_>) -> Item<&'a SwitchPort> {
    let SwitchPort { identity, traffic, total, .. } = port;
    let cells = [
        wording::host(identity.switch),
        identity.port.to_string(),
        identity.host.map_or(UNKNOWN.to_owned(), wording::host),
        bytes(traffic.rdma_received_bytes, figures),
        bytes(traffic.rdma_sent_bytes, figures),
    ];
    let troubles = switches::troubles(total).map(|cell| {
        if cell.starts_with(['0', '-']) { Span::from(cell) } else { Span::styled(cell, theme::TROUBLE) }
    });
    Item::new(
        port,
        (identity.switch, identity.port.index),
        cells.map(Span::from).into_iter().chain(troubles).collect(),
    )
    .faint_if(traffic.rdma_samples == 0 && !total.is_troubled())
}
