//! The event log, and the selected entry in full.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{details, split};
use crate::view::tui::{
    feed::{Entry, Feed},
    listing::{Column, Item, Listing},
    state::State,
    theme,
};

const COLUMNS: &[Column] = &[Column::name("TIME"), Column::name("EVENT"), Column::prose("WHAT")];

pub fn draw(frame: &mut Frame<'_>, area: Rect, feed: &Feed, state: &mut State) {
    let title = match feed.logged - feed.log.len() as u64 {
        0 => "Events".to_owned(),
        forgotten => format!("Events, without the oldest {forgotten}"),
    };
    let listing = Listing {
        title: &title,
        order: "newest first",
        columns: COLUMNS,
        items: feed.log.iter().map(|entry| item(entry)).collect(),
        if_empty: "Nothing has happened yet. Connects, rejects, NAKs and findings will be listed here.",
    };
    let [top, bottom] = split(area, 7);
    if let Some(entry) = listing.draw(frame, top, state.cursor()) {
        let hint = entry.hint.as_deref().map(|hint| Line::styled(hint, theme::ACCENT));
        let lines: Vec<_> = std::iter::once(entry.text.as_str().into()).chain(hint).collect();
        frame.render_widget(details(&format!("{} at {}", entry.label, entry.time), lines), bottom);
    }
}

fn item(entry: &Entry) -> Item<&Entry> {
    let to_the_millisecond = entry.time.chars().take("00:00:00.000".len()).collect::<String>();
    let cells =
        vec![to_the_millisecond.into(), Span::styled(entry.label, entry.style), entry.text.clone().into()];
    Item::new(entry, entry.number, cells)
}
