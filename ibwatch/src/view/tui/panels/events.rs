//! The event log, and the selected entry in full.

use ratatui::{Frame, layout::Rect, text::Line};

use super::{details, list, split};
use crate::view::{
    tables::table::declare,
    tui::{feed::Feed, state::State, theme},
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, feed: &Feed, state: &mut State) {
    let title = match feed.logged - feed.log.len() as u64 {
        0 => "Events".to_owned(),
        forgotten => format!("Events, without the oldest {forgotten}"),
    };
    let table = declare(title, "newest first", &feed.log)
        .key(|entry| entry.number)
        .name("TIME", |entry| entry.time.chars().take("00:00:00.000".len()).collect::<String>())
        .name("EVENT", |entry| entry.tone.on(entry.label))
        .prose("WHAT", |entry| entry.text.clone())
        .finish();
    let if_empty = "Nothing has happened yet. Connects, rejects, NAKs and findings will be listed here.";
    let [top, bottom] = split(area, 7);
    if let Some(index) = list(frame, top, &table, if_empty, state) {
        let entry = &feed.log[index];
        let hint = entry.hint.as_deref().map(|hint| Line::styled(hint, theme::ACCENT));
        let lines: Vec<_> = std::iter::once(entry.text.as_str().into()).chain(hint).collect();
        frame.render_widget(details(&format!("{} at {}", entry.label, entry.time), lines), bottom);
    }
}
