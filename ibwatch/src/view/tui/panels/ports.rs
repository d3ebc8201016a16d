//! This host's RDMA ports, as their own counters have it.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    text::Line,
    widgets::{Row, Table},
};

use crate::{
    model::host::PortFigures,
    units,
    view::{tui::theme, wording::UNKNOWN},
};

/// The height that shows all of them, within `limit`.
pub fn height(ports: &[PortFigures], limit: u16) -> u16 {
    if ports.is_empty() { 0 } else { (ports.len() as u16 + 2).min(limit.max(3)) }
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, ports: &[PortFigures]) {
    let mut ports: Vec<_> = ports.iter().map(|port| (port, troubles(port))).collect();
    ports.sort_by_key(|(port, troubles)| (troubles.is_empty(), port.info.state == "active"));
    let right = |text: String| Line::from(text).right_aligned();
    let rate = |rate: Option<f64>| right(rate.map_or(UNKNOWN.to_owned(), units::bit_rate));
    let rows = ports.iter().map(|(port, troubles)| {
        let state = port.info.state.as_str();
        Row::new([
            port.info.name().into(),
            Line::styled(state, if state == "active" { theme::GOOD } else { theme::ERROR }),
            rate(port.sent_bytes_per_second),
            rate(port.received_bytes_per_second),
            right(port.open_queue_pairs.to_string()),
            Line::styled(troubles.join(", "), theme::TROUBLE),
        ])
    });
    let [sent, received, qps] = ["SENT", "RECEIVED", "QPS"].map(|title| right(title.to_owned()));
    let header = Row::new(["PORT".into(), "STATE".into(), sent, received, qps, "TROUBLE".into()]);
    let name = ports.iter().map(|(port, _)| port.info.name().len()).max().unwrap_or(0).max("PORT".len());
    let widths = [Length(name as u16), Length(6), Length(9), Length(9), Length(5), Fill(1)];
    let shown = ports.len().min(area.height.saturating_sub(2).into());
    let panel = theme::panel_with("Ports", &format!("{shown} of {}, from the host's kernel", ports.len()));
    let table = Table::new(rows, widths).column_spacing(2).header(header.style(theme::FAINT));
    frame.render_widget(table.block(theme::padded(panel)), area);
}

fn troubles(port: &PortFigures) -> Vec<String> {
    port.counters
        .troubles()
        .map(|(counter, count)| format!("{} {}", units::number(count as f64), <&str>::from(counter)))
        .collect()
}
