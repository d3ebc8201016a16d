//! The table behind every page: it filters, scrolls, fits its columns to the screen, and keeps the
//! selection on its row while the order changes.

use std::{
    hash::{BuildHasher, Hash},
    iter::once,
};

use foldhash::fast::FixedState;
use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::{Paragraph, Row, Table, Wrap},
};

use super::theme;

/// The least room for prose, which is the name of most findings; and the least that a name is cut to.
const PROSE_WIDTH: u16 = 16;
const NAME_WIDTH: u16 = 10;

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    kind: Kind,
    /// Where the screen is too narrow, those of the highest rank are left out. Rank 0 always stays.
    rank: u8,
}

#[derive(Clone, Copy)]
enum Kind {
    /// As wide as its longest, up to a share of the screen. A longer one loses its start, since
    /// addresses differ at their end.
    Name,
    /// Aligned right, in a width that stays as the figures change.
    Figure(u16),
    /// Comes last, and takes the room that is left.
    Prose,
}

impl Column {
    pub const fn name(title: &'static str) -> Self {
        Self { title, kind: Kind::Name, rank: 0 }
    }

    pub const fn figure(title: &'static str, width: u16) -> Self {
        Self { title, kind: Kind::Figure(width), rank: 0 }
    }

    pub const fn prose(title: &'static str) -> Self {
        Self { title, kind: Kind::Prose, rank: 0 }
    }

    pub const fn optional(self, rank: u8) -> Self {
        Self { rank, ..self }
    }

    fn cell(self, text: Span<'_>, width: usize) -> Line<'_> {
        let (letters, style) = (text.content.chars(), text.style);
        // Words keep a further space from what is to their left or right.
        let room = width.saturating_sub(1);
        let excess = letters.clone().count().saturating_sub(room);
        let content: String = match (self.kind, excess) {
            (Kind::Figure(_), _) => return Line::from(text).right_aligned(),
            (Kind::Name, 0) => return text.into(),
            (Kind::Name, _) => once('…').chain(letters.skip(excess + 1)).collect(),
            (Kind::Prose, 0) => once(' ').chain(letters).collect(),
            (Kind::Prose, _) => once(' ').chain(letters).take(room).chain(once('…')).collect(),
        };
        Span::styled(content, style).into()
    }
}

/// A row, and what it stands for.
pub struct Item<T> {
    subject: T,
    identity: u64,
    cells: Vec<Span<'static>>,
    style: Style,
}

impl<T> Item<T> {
    pub fn new(subject: T, identity: impl Hash, cells: Vec<Span<'static>>) -> Self {
        Self { subject, identity: FixedState::default().hash_one(identity), cells, style: Style::new() }
    }

    pub fn faint_if(self, is_faint: bool) -> Self {
        Self { style: if is_faint { theme::FAINT } else { Style::new() }, ..self }
    }

    fn has_all(&self, words: &str) -> bool {
        let has = |word| self.cells.iter().any(|cell| cell.content.to_lowercase().contains(word));
        words.split_whitespace().all(has)
    }
}

#[derive(Default)]
pub struct Cursor {
    pub filter: String,
    /// Whether it follows its row. Until it is moved it stays at the top, whatever comes to be there.
    pub is_following: bool,
    index: usize,
    identity: Option<u64>,
    first_shown: usize,
    height: usize,
    is_hidden: bool,
}

impl Cursor {
    /// For a listing that shares its page with the one that has the keys.
    pub fn without_selection() -> Self {
        Self { is_hidden: true, ..Self::default() }
    }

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
        (self.identity, self.is_following) = (None, self.index != 0);
    }

    /// Finds its row again, and scrolls to it.
    fn settle<T>(&mut self, items: &[Item<T>], height: usize) {
        let followed =
            items.iter().position(|item| self.is_following && Some(item.identity) == self.identity);
        self.index = followed.unwrap_or(self.index).min(items.len().saturating_sub(1));
        (self.identity, self.height) = (items.get(self.index).map(|item| item.identity), height);
        self.first_shown = (self.first_shown.min(items.len().saturating_sub(height)))
            .max((self.index + 1).saturating_sub(height))
            .min(self.index);
    }
}

pub struct Listing<'a, T> {
    pub title: &'a str,
    /// How the items are sorted, in words.
    pub order: &'a str,
    pub columns: &'a [Column],
    pub items: Vec<Item<T>>,
    pub if_empty: &'a str,
}

impl<T> Listing<'_, T> {
    /// Returns what the selected row stands for.
    pub fn draw(mut self, frame: &mut Frame<'_>, area: Rect, cursor: &mut Cursor) -> Option<T> {
        let (filter, had_items) = (cursor.filter.to_lowercase(), !self.items.is_empty());
        self.items.retain(|item| item.has_all(&filter));
        cursor.settle(&self.items, area.height.saturating_sub(2).into());
        if self.items.is_empty() {
            let excuse = if had_items { "Nothing matches the filter; Esc clears it." } else { self.if_empty };
            let excuse = Paragraph::new(excuse).wrap(Wrap { trim: false });
            frame.render_widget(excuse.block(theme::padded(theme::panel(self.title))), area);
            return None;
        }

        let shown = self.items.iter().enumerate().skip(cursor.first_shown).take(cursor.height);
        let rows = shown.map(|(index, item)| (item, index == cursor.index && !cursor.is_hidden));
        let place = if cursor.is_hidden { cursor.height.min(self.items.len()) } else { cursor.index + 1 };
        let remark = format!("{place} of {}, {}", self.items.len(), self.order);
        let table = self.table(rows, area.width);
        frame.render_widget(table.block(theme::panel_with(self.title, &remark)), area);
        Some(self.items.swap_remove(cursor.index).subject)
    }

    fn table<'a>(&'a self, rows: impl Iterator<Item = (&'a Item<T>, bool)>, screen_width: u16) -> Table<'a> {
        let shown = self.fit(screen_width);
        // The first column is a margin, with a mark that shows the selection without any styles.
        let row = |mark: &'static str, text: &dyn Fn(usize) -> Span<'a>| {
            let cells = shown.iter().map(|&(index, column, width)| column.cell(text(index), width.into()));
            Row::new(once(mark.into()).chain(cells))
        };
        let rows = rows.map(|(item, is_selected)| {
            if is_selected {
                row("›", &|index| Span::raw(&*item.cells[index].content)).style(theme::SELECTED)
            } else {
                row("", &|index| item.cells[index].clone()).style(item.style)
            }
        });
        let widths = once(1).chain(shown.iter().map(|&(.., width)| width));
        Table::new(rows, widths)
            .header(row("", &|index| self.columns[index].title.into()).style(theme::FAINT))
    }

    /// The columns that there is room for, each with its index and width.
    fn fit(&self, screen_width: u16) -> Vec<(usize, Column, u16)> {
        let measure = |(index, &column): (usize, &Column)| {
            let longest = || self.items.iter().map(|item| item.cells[index].width()).max().unwrap_or(0);
            let width = match column.kind {
                Kind::Name => longest().max(column.title.len()).min(usize::from(screen_width / 4)) as u16 + 1,
                Kind::Figure(width) => width,
                Kind::Prose => PROSE_WIDTH,
            };
            (index, column, width)
        };
        let mut shown: Vec<_> = self.columns.iter().enumerate().map(measure).collect();
        let taken =
            |shown: &[(usize, Column, u16)]| shown.iter().fold(1, |sum, &(.., width)| sum + 1 + width);
        while taken(&shown) > screen_width
            && let Some(highest @ 1..) = shown.iter().map(|(_, column, _)| column.rank).max()
        {
            shown.retain(|(_, column, _)| column.rank != highest);
        }
        while taken(&shown) > screen_width
            && let names = shown.iter_mut().filter(|(_, column, _)| matches!(column.kind, Kind::Name))
            && let Some(widest) = names.map(|(.., width)| width).filter(|width| **width > NAME_WIDTH).max()
        {
            *widest -= 1;
        }
        let taken = taken(&shown);
        if let Some((_, Column { kind: Kind::Prose, .. }, width)) = shown.last_mut() {
            *width = width.saturating_add(screen_width).saturating_sub(taken);
        }
        shown
    }
}
