//! The storage commands of each client and server, and where the selected ones spend their time.

use ratatui::{
    Frame,
    layout::{Constraint::Fill, Layout, Rect},
    text::Line,
    widgets::{Paragraph, Wrap},
};

use super::{histogram, list, split};
use crate::{
    model::Histogram,
    view::{
        tables::{self, Figures},
        tui::{state::State, theme},
        wording::{self, p50, p99},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let snapshot = figures.snapshot;
    let unreadable = wording::storage::unreadable(snapshot.connections.iter().chain(&snapshot.unpaired));
    let if_empty =
        unreadable.first().map_or("No command of NVMe-oF, NFS or iSER has been seen.", String::as_str);
    let [top, bottom] = split(area, (area.height / 2).max(11));
    state.cursor().is_following = true;
    let Some(index) = list(frame, top, &tables::commands::table(figures), if_empty, state) else { return };

    let row = &snapshot.storage.commands[index];
    let (parties, commands) = (row.parties, &row.stats);
    let title = format!("{} → {}: {}", figures.host(parties.client), figures.host(parties.server), row.op);
    let panel = theme::padded(theme::panel(&title));
    let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(panel.inner(bottom));
    frame.render_widget(panel, bottom);
    let share = |place, histogram: &Histogram| {
        Line::from(format!("in the {place}: P50 {}, P99 {}", p50(histogram), p99(histogram)))
    };
    let mut lines = vec![share("network", &commands.network), share("server", &commands.server)];
    lines.push(format!("{} waiting, up to {} on a queue", row.outstanding, commands.deepest_queue).into());
    let controllers = snapshot.storage.controllers.iter().filter(|controller| controller.parties == parties);
    lines.extend(controllers.map(|controller| Line::from(figures.naming.of(controller).to_string())));
    lines.extend(unreadable.into_iter().map(|sentence| Line::styled(sentence, theme::TROUBLE)));
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), left);
    histogram::draw(frame, right, &commands.latency);
}
