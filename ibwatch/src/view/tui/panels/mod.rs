//! Lays the panels out. Each has a file of its own.

mod atomics;
mod chart;
mod connection;
mod connections;
mod events;
mod findings;
mod footer;
mod header;
mod help;
mod histogram;
mod peers;
mod ports;
mod storage;
mod switches;
mod verdict;
mod waits;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    widgets::{Paragraph, Wrap},
};

use super::{
    feed::Feed,
    listing,
    page::Page,
    state::{Mode, State},
    theme,
};
use crate::view::tables::{Figures, OF_SUMMARY, Table, host, operations};

/// Of a table of operations, with its margin.
const OPERATIONS_WIDTH: u16 = 38;

pub fn draw(frame: &mut Frame<'_>, feed: &Feed, state: &mut State) {
    let [top, body, bottom] = Layout::vertical([Length(2), Fill(1), Length(1)]).areas(frame.area());
    let figures = feed.figures(state.order);
    (state.selected, state.tabs) = (None, state.page.tabs(feed, figures));
    match (state.page, figures) {
        _ if state.mode == Mode::Help => help::draw(frame, body),
        (Page::Events, _) => events::draw(frame, body, feed, state),
        (_, None) => {
            let waiting = Paragraph::new("The first figures come after one interval.");
            frame.render_widget(waiting.block(theme::padded(theme::panel("Watching"))), body);
        }
        (Page::Overview, Some(figures)) => overview(frame, body, feed, figures, state),
        (Page::Connections, Some(figures)) => connections::draw(frame, body, figures, state),
        (Page::Findings, Some(figures)) => findings::draw(frame, body, figures, state),
        (Page::Host, Some(figures)) => own_host(frame, body, figures, state),
        (Page::Ports, Some(figures)) => ports::draw(frame, body, figures, state),
        (Page::Storage, Some(figures)) => storage::draw(frame, body, figures, state),
        (Page::Switches, Some(figures)) => switches::draw(frame, body, figures, state),
        (Page::Atomics, Some(figures)) => atomics::draw(frame, body, figures, state),
        (Page::Table(place), Some(figures)) => {
            _ = list(frame, body, &OF_SUMMARY[place].0(figures), "None is known now.", state);
        }
    }
    header::draw(frame, top, feed, state);
    footer::draw(frame, bottom, state);
}

/// Is anything wrong, and where?
fn overview(frame: &mut Frame<'_>, area: Rect, feed: &Feed, figures: Figures<'_>, state: &mut State) {
    let lines = verdict::lines(figures, area.width, (area.height / 4).into());
    let (ports, operations) = (host::ports(figures), operations::table(figures));
    let own = listing::height(&ports, area.height / 5);
    let chart = ((area.height - own.min(area.height)) / 3).min(12);
    let heights = [Length(lines.len() as u16 + 1), Length(chart), Length(own), Fill(1)];
    let [top, middle, own, bottom] = Layout::vertical(heights).areas(area);
    frame.render_widget(Paragraph::new(lines).block(theme::padded(theme::panel("Findings"))), top);
    if operations.rows.is_empty() {
        chart::draw(frame, middle, feed, figures);
    } else {
        let [left, right] = Layout::horizontal([Fill(1), Length(OPERATIONS_WIDTH)]).spacing(1).areas(middle);
        chart::draw(frame, left, feed, figures);
        listing::draw_head(frame, right, &operations);
    }
    listing::draw_head(frame, own, &ports);
    peers::draw(frame, bottom, figures, state);
}

fn own_host(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let (ports, owners) = (host::ports(figures), host::owners(figures));
    let [above, between] = [&ports, &owners].map(|table| Length(listing::height(table, area.height / 3)));
    let [top, middle, bottom] = Layout::vertical([above, between, Fill(1)]).areas(area);
    listing::draw_head(frame, top, &ports);
    listing::draw_head(frame, middle, &owners);
    let if_empty = if ports.rows.is_empty() {
        "No RDMA device of this host is being watched."
    } else {
        "None has been open on the watched devices."
    };
    list(frame, bottom, &host::queue_pairs(figures), if_empty, state);
}

/// The table that has the keys. Returns the index of the selected row.
fn list(
    frame: &mut Frame<'_>,
    area: Rect,
    table: &Table<'_>,
    if_empty: &str,
    state: &mut State,
) -> Option<usize> {
    let index = listing::draw(frame, area, table, if_empty, state.cursor())?;
    state.selected = table.rows[index].hosts;
    Some(index)
}

/// A listing above, and the details of its selected row below.
fn split(area: Rect, details: u16) -> [Rect; 2] {
    Layout::vertical([Fill(1), Length(details.min(area.height * 3 / 5))]).areas(area)
}

fn details<'a>(title: &str, text: impl Into<ratatui::text::Text<'a>>) -> Paragraph<'a> {
    Paragraph::new(text).wrap(Wrap { trim: true }).block(theme::padded(theme::panel(title)))
}
