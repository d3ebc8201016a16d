//! The keys, and what the figures mean.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::Span,
    widgets::{Row, Table},
};

use crate::view::tui::theme;

const KEYS: &[(&str, &str)] = &[
    ("0-9 tab ← →", "turn to a page; 0 goes through those that share it"),
    ("↑ ↓ j k", "select a row; also page up, page down, home and end"),
    ("enter", "show the connections of the selected hosts"),
    ("esc", "clear the filter, or go back"),
    ("s", "sort by trouble, traffic, operations, latency or address"),
    ("/", "keep the rows that have every word you type"),
    ("a", "list or fold the findings that a verdict explains"),
    ("f space", "freeze the screen; the capture goes on"),
    ("q ctrl-c", "quit, and print the summary"),
];

const TERMS: &[(&str, &str)] = &[
    ("HOST", "the end that makes more requests"),
    ("P50 P99", "from a request's last frame to its answer, as seen from here"),
    ("resent NAK", "requests seen again, and refusals, in the last interval"),
    ("ECN CNP", "congestion marks and notifications, likewise"),
    ("SAMPLING", "latencies and atomics cover a sample; other counts are exact"),
    ("ESTIMATED ~", "scaled up from the samples of switches; no latency or resends"),
    ("LOST", "records that ibwatch had no room for; counts are still exact"),
    ("not analysed", "frames that were malformed, cut off, or found a table full"),
];

pub fn draw(frame: &mut Frame<'_>, area: Rect) {
    let areas = Layout::vertical([Length(KEYS.len() as u16 + 2), Fill(1)]).split(area);
    for (&area, (title, entries)) in areas.iter().zip([("Keys", KEYS), ("Terms", TERMS)]) {
        let rows =
            entries.iter().map(|&(term, means)| Row::new([Span::styled(term, theme::ACCENT), means.into()]));
        frame.render_widget(
            Table::new(rows, [Length(13), Fill(1)]).block(theme::padded(theme::panel(title))),
            area,
        );
    }
}
