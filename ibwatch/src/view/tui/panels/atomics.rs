//! The most used targets of atomic operations, and who uses the selected one.

use ratatui::{
    Frame,
    layout::{Constraint::Fill, Layout, Rect},
    text::Line,
    widgets::Paragraph,
};

use super::{histogram, list, split};
use crate::{
    model::Hex,
    view::{
        tables::{Figures, atomics},
        tui::{state::State, theme},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let if_empty = "No atomic operation has been seen with its response.";
    let [top, bottom] = split(area, (area.height / 2).max(11));
    state.cursor().is_following = true;
    let Some(index) = list(frame, top, &atomics::table(figures), if_empty, state) else { return };

    let hot = &figures.snapshot.hot_addresses[index];
    let title =
        format!("{} on {}, key {:#x}", Hex(hot.remote_address), figures.host(hot.responder), hot.rkey);
    let panel = theme::padded(theme::panel_with(&title, "since the start"));
    let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(panel.inner(bottom));
    frame.render_widget(panel, bottom);
    let requesters = hot.requesters.iter().map(|&end| Line::from(figures.naming.of(end).to_string()));
    let lines: Vec<_> = std::iter::once(Line::styled("REQUESTERS", theme::FAINT)).chain(requesters).collect();
    frame.render_widget(Paragraph::new(lines), left);
    histogram::draw(frame, right, &hot.latency);
}
