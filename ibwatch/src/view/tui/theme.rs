//! Styles. They use the terminal's own palette, and no fact is told by colour alone.

use ratatui::{
    buffer::Buffer,
    style::{Color, Style},
    text::{Line, Span},
    widgets::{Block, Borders, Padding},
};

use crate::{model::finding::Finding, view::tables::table::Tone};

pub const ACCENT: Style = Style::new().fg(Color::Cyan);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const TROUBLE: Style = Style::new().fg(Color::Yellow);
pub const ERROR: Style = Style::new().fg(Color::Red).bold();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const SELECTED: Style = Style::new().reversed();

pub fn of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Faint => FAINT,
        Tone::Good => GOOD,
        Tone::Note => ACCENT,
        Tone::Warning => TROUBLE,
        Tone::Error => ERROR,
    }
}

pub fn finding(finding: &Finding) -> Style {
    of(Tone::of(finding))
}

/// A rule with a title. Panels have no sides, since 80 columns have none to spare.
pub fn panel(title: &str) -> Block<'static> {
    let title =
        Line::from(vec![Span::styled("─ ", FAINT), Span::styled(format!("{title} "), STRONG.not_dim())]);
    Block::new().borders(Borders::TOP).border_style(FAINT).title(title)
}

/// The same, with a remark at the right end of the rule.
pub fn panel_with(title: &str, remark: &str) -> Block<'static> {
    panel(title).title(Line::styled(format!(" {remark} ─"), FAINT).right_aligned())
}

/// Indents the contents as far as the rows of a listing.
pub fn padded(panel: Block<'_>) -> Block<'_> {
    panel.padding(Padding::left(2))
}

pub fn remove_colour(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        cell.set_fg(Color::Reset).set_bg(Color::Reset);
    }
}
