//! A table as the views get it, and the means to declare one.

use std::{
    hash::{BuildHasher, Hash},
    rc::Rc,
};

use foldhash::fast::FixedState;
use ibwatch_common::wire::Address;

use crate::{
    model::finding::{Finding, Severity},
    view::wording::{UNKNOWN, known},
};

/// How many rows text and the page show, unless a table says otherwise.
const ROW_LIMIT: usize = 16;

pub struct Table<'a> {
    pub title: String,
    /// How the rows are sorted, in words.
    pub order: String,
    /// What the columns mean, for the reader of a page.
    pub caption: Option<&'static str>,
    /// Lines that go under the rows.
    pub remarks: Vec<String>,
    pub row_limit: usize,
    pub rows: Vec<Row>,
    columns: Vec<(Column, CellAt<'a>)>,
}

/// Cells are made only for the rows that are shown, since a summary may have very many.
type CellAt<'a> = Box<dyn Fn(usize) -> Cell + 'a>;

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// Stays the same while the order changes.
    pub key: u64,
    /// Nothing is happening in it. The terminal view dims such a row, and the others leave it out.
    pub is_idle: bool,
    /// The one or two ports whose connections tell more.
    pub hosts: Option<[Address; 2]>,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub layout: Layout,
    /// A narrow screen drops the columns with the highest first, and never one with 0.
    pub optional: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Aligned left.
    Name,
    /// Aligned right. On a screen it is at least this wide, so that it stays put as the figures change.
    Figure(u16),
    /// Comes last, and takes the room that is left.
    Prose,
}

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Faint,
    Good,
    Note,
    Warning,
    Error,
}

/// The cells of some rows, in those columns that say anything of them.
pub struct Excerpt {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table<'_> {
    pub fn excerpt(&self, rows: impl IntoIterator<Item = usize>) -> Excerpt {
        let indexes = Vec::from_iter(rows);
        let mut excerpt = Excerpt { columns: Vec::new(), rows: vec![Vec::new(); indexes.len()] };
        for (column, cell_at) in &self.columns {
            let cells: Vec<_> = indexes.iter().map(|&index| cell_at(index)).collect();
            if cells.iter().any(|cell| !cell.text.is_empty() && cell.text != UNKNOWN) {
                excerpt.columns.push(*column);
                excerpt.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
            }
        }
        excerpt
    }

    /// The first rows that are not idle, and how many more there are. None if all are idle.
    pub fn head(&self, limit: usize) -> Option<(Excerpt, usize)> {
        let busy = (0..self.rows.len()).filter(|&index| !self.rows[index].is_idle);
        let all = busy.clone().count();
        (all != 0).then(|| (self.excerpt(busy.take(limit)), all.saturating_sub(limit)))
    }
}

/// A table being declared, with an `R` for each row.
pub struct Declaration<'a, R> {
    subjects: Rc<[R]>,
    table: Table<'a>,
}

pub fn declare<'a, R>(
    title: impl Into<String>,
    order: impl Into<String>,
    subjects: impl IntoIterator<Item = R>,
) -> Declaration<'a, R> {
    let subjects: Rc<[R]> = subjects.into_iter().collect();
    let table = Table {
        title: title.into(),
        order: order.into(),
        caption: None,
        remarks: Vec::new(),
        row_limit: ROW_LIMIT,
        rows: (0..subjects.len() as u64).map(|key| Row { key, ..Row::default() }).collect(),
        columns: Vec::new(),
    };
    Declaration { subjects, table }
}

impl<'a, R: 'a> Declaration<'a, R> {
    pub fn name<C: Into<Cell>>(self, title: &'static str, cell: impl Fn(&R) -> C + 'a) -> Self {
        self.column(title, Layout::Name, cell)
    }

    pub fn figure<C: Into<Cell>>(self, title: &'static str, width: u16, cell: impl Fn(&R) -> C + 'a) -> Self {
        self.column(title, Layout::Figure(width), cell)
    }

    pub fn prose<C: Into<Cell>>(self, title: &'static str, cell: impl Fn(&R) -> C + 'a) -> Self {
        self.column(title, Layout::Prose, cell)
    }

    fn column<C: Into<Cell>>(
        mut self,
        title: &'static str,
        layout: Layout,
        cell: impl Fn(&R) -> C + 'a,
    ) -> Self {
        let subjects = self.subjects.clone();
        let cell_at = Box::new(move |index: usize| cell(&subjects[index]).into());
        self.table.columns.push((Column { title, layout, optional: 0 }, cell_at));
        self
    }

    /// Sets [`Column::optional`] of the latest column.
    pub fn optional(mut self, optional: u8) -> Self {
        if let Some((column, _)) = self.table.columns.last_mut() {
            column.optional = optional;
        }
        self
    }

    pub fn key<K: Hash>(self, key: impl Fn(&R) -> K) -> Self {
        self.for_each_row(|row, subject| row.key = FixedState::default().hash_one(key(subject)))
    }

    pub fn idle_if(self, is_idle: impl Fn(&R) -> bool) -> Self {
        self.for_each_row(|row, subject| row.is_idle = is_idle(subject))
    }

    pub fn hosts(self, hosts: impl Fn(&R) -> Option<[Address; 2]>) -> Self {
        self.for_each_row(|row, subject| row.hosts = hosts(subject))
    }

    fn for_each_row(mut self, change: impl Fn(&mut Row, &R)) -> Self {
        self.table.rows.iter_mut().zip(&*self.subjects).for_each(|(row, subject)| change(row, subject));
        self
    }

    pub fn caption(mut self, caption: &'static str) -> Self {
        self.table.caption = Some(caption);
        self
    }

    pub fn remarks(mut self, remarks: impl IntoIterator<Item = String>) -> Self {
        self.table.remarks.extend(remarks);
        self
    }

    pub fn row_limit(mut self, limit: usize) -> Self {
        self.table.row_limit = limit;
        self
    }

    pub fn finish(self) -> Table<'a> {
        self.table
    }
}

impl Tone {
    pub fn of(finding: &Finding) -> Self {
        match finding.severity {
            _ if !finding.active => Self::Good,
            Severity::Error => Self::Error,
            Severity::Warning => Self::Warning,
            Severity::Note => Self::Note,
        }
    }

    pub fn on(self, text: impl Into<String>) -> Cell {
        Cell { text: text.into(), tone: self }
    }

    /// Plain unless the condition holds.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::Plain }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Tone::Plain.on(text)
    }
}

impl<T: ToString> From<Option<T>> for Cell {
    fn from(figure: Option<T>) -> Self {
        known(figure).into()
    }
}
