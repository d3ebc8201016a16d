//! Every port that has been seen, and more of the selected one.

use ratatui::{Frame, layout::Rect, text::Line};

use super::{details, list, split};
use crate::{
    model::fabric::HostTraffic,
    units::{self, count},
    view::{
        tables::{Figures, Order, ports},
        tui::{state::State, theme},
        wording,
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let ports = ports::sorted(figures.cluster(), figures.order);
    let mut table = ports::table(figures.cluster(), &ports);
    table.order = match figures.order {
        Order::Operations => "by packets since the start".to_owned(),
        order => format!("by {order} since the start"),
    };
    let if_empty =
        "No frames have been seen. `ibwatch explain` joins what the instances on several hosts know.";
    let [top, bottom] = split(area, 8);
    let Some(index) = list(frame, top, &table, if_empty, state) else { return };

    let (port, verdict) = ports[index];
    let mut lines = vec![direction("Sent", &port.sent), direction("Received", &port.received)];
    lines.extend(
        verdict
            .map(|verdict| Line::styled(wording::message(verdict, figures.naming), theme::finding(verdict))),
    );
    let title =
        format!("{}, with {}", figures.naming.full().of(port.address), count(port.peers as u64, "peer"));
    frame.render_widget(details(&title, lines), bottom);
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
