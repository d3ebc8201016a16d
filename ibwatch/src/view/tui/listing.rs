//! A table on the screen: it filters, scrolls, fits its columns to the screen, and keeps the
//! selection on its row while the order changes.

use std::iter::once;

use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::{self, Paragraph, Wrap},
};

use super::theme;
use crate::view::tables::table::{Cell, Column, Excerpt, Layout, Table};

/// The least room for prose, which is the name of most findings; and the least that a name is cut to.
const PROSE_WIDTH: u16 = 16;
const NAME_WIDTH: u16 = 10;

#[derive(Default)]
pub struct Cursor {
    pub filter: String,
    /// Whether it follows its row. Until it is moved it stays at the top, whatever comes to be there.
    pub is_following: bool,
    index: usize,
    key: Option<u64>,
    first_shown: usize,
    height: usize,
}

impl Cursor {
    pub fn press(&mut self, code: KeyCode) {
        self.index = match code {
            KeyCode::Up | KeyCode::Char('k') => self.index.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.index.saturating_add(1),
            KeyCode::PageUp => self.index.saturating_sub(self.height),
            KeyCode::PageDown => self.index.saturating_add(self.height),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => return,
        };
        (self.key, self.is_following) = (None, self.index != 0);
    }

    /// Finds its row again, and scrolls to it.
    fn settle(&mut self, keys: &[u64], height: usize) {
        let followed = keys.iter().position(|&key| self.is_following && Some(key) == self.key);
        self.index = followed.unwrap_or(self.index).min(keys.len().saturating_sub(1));
        (self.key, self.height) = (keys.get(self.index).copied(), height);
        self.first_shown = (self.first_shown.min(keys.len().saturating_sub(height)))
            .max((self.index + 1).saturating_sub(height))
            .min(self.index);
    }
}

/// Returns the index of the selected row.
pub fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    table: &Table<'_>,
    if_empty: &str,
    cursor: &mut Cursor,
) -> Option<usize> {
    let (excerpt, filter) = (table.excerpt(0..table.rows.len()), cursor.filter.to_lowercase());
    let has = |row: usize, word| excerpt.rows[row].iter().any(|cell| cell.text.to_lowercase().contains(word));
    let kept: Vec<_> =
        (0..table.rows.len()).filter(|&row| filter.split_whitespace().all(|word| has(row, word))).collect();
    cursor.settle(
        &kept.iter().map(|&row| table.rows[row].key).collect::<Vec<_>>(),
        area.height.saturating_sub(2).into(),
    );
    let Some(&selected) = kept.get(cursor.index) else {
        let excuse =
            if table.rows.is_empty() { if_empty } else { "Nothing matches the filter; Esc clears it." };
        let excuse = Paragraph::new(excuse).wrap(Wrap { trim: false });
        frame.render_widget(excuse.block(theme::padded(theme::panel(&table.title))), area);
        return None;
    };
    let shown = kept.iter().copied().skip(cursor.first_shown).take(cursor.height);
    let remark = format!("{} of {}, {}", cursor.index + 1, kept.len(), table.order);
    let grid = grid(table, &excerpt, shown, Some(selected), area.width);
    frame.render_widget(grid.block(theme::panel_with(&table.title, &remark)), area);
    Some(selected)
}

/// The first rows, for a table that shares its page with the one that has the keys.
pub fn draw_head(frame: &mut Frame<'_>, area: Rect, table: &Table<'_>) {
    let shown = table.rows.len().min(area.height.saturating_sub(2).into());
    let panel = if shown < table.rows.len() {
        theme::panel_with(&table.title, &format!("{shown} of {}, {}", table.rows.len(), table.order))
    } else {
        theme::panel(&table.title)
    };
    if !table.rows.is_empty() {
        draw_bare(frame, panel.inner(area), table);
        frame.render_widget(panel, area);
    }
}

/// The same, without a title.
pub fn draw_bare(frame: &mut Frame<'_>, area: Rect, table: &Table<'_>) {
    let shown = 0..table.rows.len().min(area.height.into());
    frame.render_widget(grid(table, &table.excerpt(shown.clone()), shown, None, area.width), area);
}

/// The height in which [`draw_head`] shows all rows, within `limit`.
pub fn height(table: &Table<'_>, limit: u16) -> u16 {
    if table.rows.is_empty() { 0 } else { (table.rows.len() + 2).min(limit.max(3).into()) as u16 }
}

/// The `excerpt` begins with the table's first row.
fn grid(
    table: &Table<'_>,
    excerpt: &Excerpt,
    rows: impl Iterator<Item = usize>,
    selected: Option<usize>,
    screen_width: u16,
) -> widgets::Table<'static> {
    let shown = fit(excerpt, screen_width);
    // The first column is a margin, with a mark that shows the selection without any styles.
    let line = |mark: &'static str, text: &dyn Fn(usize) -> Span<'static>| {
        let cells =
            shown.iter().map(|&(index, column, width)| aligned(text(index), column.layout, width.into()));
        widgets::Row::new(once(mark.into()).chain(cells))
    };
    let rows = rows.map(|row| {
        let styled = |Cell { text, tone }: &Cell| Span::styled(text.clone(), theme::of(*tone));
        if selected == Some(row) {
            line("›", &|index| excerpt.rows[row][index].text.clone().into()).style(theme::SELECTED)
        } else {
            let style = if table.rows[row].is_idle { theme::FAINT } else { Style::new() };
            line("", &|index| styled(&excerpt.rows[row][index])).style(style)
        }
    });
    let widths = once(1).chain(shown.iter().map(|&(.., width)| width));
    widgets::Table::new(rows, widths)
        .header(line("", &|index| excerpt.columns[index].title.into()).style(theme::FAINT))
}

/// A long name loses its start, since addresses differ at their end.
fn aligned(text: Span<'static>, layout: Layout, width: usize) -> Line<'static> {
    let (letters, style) = (text.content.chars(), text.style);
    // Words keep a further space from what is to their left or right.
    let room = width.saturating_sub(1);
    let excess = letters.clone().count().saturating_sub(room);
    let content: String = match (layout, excess) {
        (Layout::Figure(_), _) => return Line::from(text).right_aligned(),
        (Layout::Name, 0) => return text.into(),
        (Layout::Name, _) => once('…').chain(letters.skip(excess + 1)).collect(),
        (Layout::Prose, 0) => once(' ').chain(letters).collect(),
        (Layout::Prose, _) => once(' ').chain(letters).take(room).chain(once('…')).collect(),
    };
    Span::styled(content, style).into()
}

/// The columns that there is room for, each with its index and width.
fn fit(excerpt: &Excerpt, screen_width: u16) -> Vec<(usize, Column, u16)> {
    let measure = |(index, &column): (usize, &Column)| {
        let lengths = excerpt.rows.iter().map(|row| Span::raw(&row[index].text).width());
        let longest = lengths
            .fold(column.title.len(), usize::max)
            .min((screen_width / 4).max(NAME_WIDTH).into()) as u16;
        let width = match column.layout {
            Layout::Name => longest + 1,
            Layout::Figure(width) => width.max(longest),
            Layout::Prose => PROSE_WIDTH,
        };
        (index, column, width)
    };
    let mut shown: Vec<_> = excerpt.columns.iter().enumerate().map(measure).collect();
    let taken = |shown: &[(usize, Column, u16)]| shown.iter().fold(1, |sum, &(.., width)| sum + 1 + width);
    while taken(&shown) > screen_width
        && let Some(highest @ 1..) = shown.iter().map(|(_, column, _)| column.optional).max()
    {
        shown.retain(|(_, column, _)| column.optional != highest);
    }
    while taken(&shown) > screen_width
        && let names = shown.iter_mut().filter(|(_, column, _)| column.layout == Layout::Name)
        && let Some(widest) = names.map(|(.., width)| width).filter(|width| **width > NAME_WIDTH).max()
    {
        *widest -= 1;
    }
    let taken = taken(&shown);
    if let Some((_, Column { layout: Layout::Prose, .. }, width)) = shown.last_mut() {
        *width = width.saturating_add(screen_width).saturating_sub(taken);
    }
    shown
}
