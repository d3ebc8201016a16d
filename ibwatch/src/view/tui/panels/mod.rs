//! Lays the panels out. Each has a file of its own.

mod activity;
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
mod hosts;
mod operations;
mod owners;
mod peers;
mod ports;
mod queue_pairs;
mod storage;
mod switches;
mod verdict;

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
    figures::Figures,
    state::{Mode, Page, State},
    theme,
};

pub fn draw(frame: &mut Frame<'_>, feed: &Feed, state: &mut State) {
    let [top, body, bottom] = Layout::vertical([Length(2), Fill(1), Length(1)]).areas(frame.area());
    let figures = feed.snapshot.as_deref().map(|snapshot| Figures { snapshot, are_totals: feed.has_ended });
    state.selected = None;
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
        (Page::Host, Some(figures)) => host(frame, body, figures, state),
        (Page::Fabric, Some(figures)) => hosts::draw(frame, body, figures, state),
        (Page::Storage, Some(figures)) => storage::draw(frame, body, figures, state),
        (Page::Switches, Some(figures)) => switches::draw(frame, body, figures, state),
        (Page::Atomics, Some(figures)) => atomics::draw(frame, body, figures, state),
    }
    header::draw(frame, top, feed, state);
    footer::draw(frame, bottom, state);
}

/// Is anything wrong, and where?
fn overview(frame: &mut Frame<'_>, area: Rect, feed: &Feed, figures: Figures<'_>, state: &mut State) {
    let lines = verdict::lines(figures, area.width, (area.height / 4).into());
    let ports = &figures.snapshot.host.ports;
    let own = ports::height(ports, area.height / 5);
    let chart = ((area.height - own.min(area.height)) / 3).min(12);
    let heights = [Length(lines.len() as u16 + 1), Length(chart), Length(own), Fill(1)];
    let [top, middle, own, bottom] = Layout::vertical(heights).areas(area);
    frame.render_widget(Paragraph::new(lines).block(theme::padded(theme::panel("Findings"))), top);
    if figures.is_from_ports() {
        chart::draw(frame, middle, feed, figures);
    } else {
        let [left, right] = Layout::horizontal([Fill(1), Length(operations::WIDTH)]).spacing(1).areas(middle);
        chart::draw(frame, left, feed, figures);
        operations::draw(frame, right, figures);
    }
    ports::draw(frame, own, ports);
    if figures.is_from_ports() && !figures.snapshot.host.peers.is_empty() {
        activity::draw_peers(frame, bottom, figures, state);
    } else {
        peers::draw(frame, bottom, figures, state);
    }
}

fn host(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let host = &figures.snapshot.host;
    let owners = activity::processes_height(figures, area.height / 3);
    let heights = [Length(ports::height(&host.ports, area.height / 3)), Length(owners), Fill(1)];
    let [top, middle, bottom] = Layout::vertical(heights).areas(area);
    ports::draw(frame, top, &host.ports);
    activity::draw_processes(frame, middle, figures);
    queue_pairs::draw(frame, bottom, figures, state);
}

/// A listing above, and the details of its selected row below.
fn split(area: Rect, details: u16) -> [Rect; 2] {
    Layout::vertical([Fill(1), Length(details.min(area.height * 3 / 5))]).areas(area)
}

fn details<'a>(title: &str, text: impl Into<ratatui::text::Text<'a>>) -> Paragraph<'a> {
    Paragraph::new(text).wrap(Wrap { trim: true }).block(theme::padded(theme::panel(title)))
}
