//! The last line: the keys that work here, the filter being typed, or a warning.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use crate::view::tui::{
    page::Page,
    state::{Mode, State},
    theme,
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, state: &State) {
    let filter = Span::styled(format!("/{}", state.filter()), theme::TROUBLE);
    let line = match (&state.warning, state.mode) {
        (_, Mode::Filtering) => {
            frame.set_cursor_position((area.x.saturating_add(filter.width() as u16), area.y));
            [filter, "   ".into()].into_iter().chain(keys([("enter", "keep"), ("esc", "clear")])).collect()
        }
        (Some(warning), _) => Line::styled(warning.as_str(), theme::TROUBLE),
        (None, Mode::Help) => keys([("any key", "back"), ("q", "quit")]).collect(),
        (None, Mode::Browsing) => {
            let is_filtered = !state.filter().is_empty();
            let offered = [
                (state.selected.is_some(), "enter", "connections"),
                (is_filtered, "esc", "clear"),
                (!is_filtered && state.scope.is_some(), "esc", "back"),
                (matches!(state.page, Page::Overview | Page::Connections), "s", "sort"),
                (!is_filtered, "/", "filter"),
                (true, "f", if state.is_frozen { "resume" } else { "freeze" }),
                (true, "?", "help"),
                (true, "q", "quit"),
            ];
            let offered = offered.into_iter().filter(|&(works, ..)| works).map(|(_, key, does)| (key, does));
            is_filtered.then_some([filter, "  ".into()]).into_iter().flatten().chain(keys(offered)).collect()
        }
    };
    frame.render_widget(line, area);
}

fn keys(keys: impl IntoIterator<Item = (&'static str, &'static str)>) -> impl Iterator<Item = Span<'static>> {
    keys.into_iter().flat_map(|(key, does)| {
        [Span::styled(key, theme::ACCENT), Span::styled(format!(" {does}  "), theme::FAINT)]
    })
}
