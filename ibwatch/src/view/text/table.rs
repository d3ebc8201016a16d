//! A table as text.

use std::io::{self, Write};

use comfy_table::{CellAlignment, presets::NOTHING};

use super::Detail;
use crate::view::tables::table::{Excerpt, Layout, Table};

/// How many rows each table of an interval has.
const INTERVAL_ROWS: usize = 8;

/// With its title and remarks. Like the next, it writes nothing for a table without rows.
pub fn write(out: &mut Vec<u8>, table: &Table<'_>, detail: Detail) -> io::Result<()> {
    let limit = detail.limit(table.row_limit);
    let Some((excerpt, more_rows)) = table.head(limit) else { return Ok(()) };
    writeln!(out, "\n{}", table.title)?;
    rows(out, excerpt, more_rows)?;
    table.remarks.iter().take(limit).try_for_each(|remark| writeln!(out, "  {remark}"))?;
    more(out, table.remarks.len().saturating_sub(limit))
}

pub fn write_of_interval(out: &mut Vec<u8>, table: &Table<'_>, detail: Detail) -> io::Result<()> {
    let Some((excerpt, more_rows)) = table.head(detail.limit(INTERVAL_ROWS)) else { return Ok(()) };
    rows(out, excerpt, more_rows)?;
    writeln!(out)
}

fn rows(out: &mut Vec<u8>, Excerpt { columns, rows }: Excerpt, more_rows: usize) -> io::Result<()> {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(NOTHING).set_header(columns.iter().map(|column| column.title));
    grid.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| cell.text)));
    for (shown, column) in grid.column_iter_mut().zip(&columns) {
        shown.set_padding((2, 0)).set_cell_alignment(match column.layout {
            Layout::Figure(_) => CellAlignment::Right,
            Layout::Name | Layout::Prose => CellAlignment::Left,
        });
    }
    writeln!(out, "{}", grid.trim_fmt())?;
    more(out, more_rows)
}

fn more(out: &mut Vec<u8>, more: usize) -> io::Result<()> {
    if more == 0 { Ok(()) } else { writeln!(out, "  and {more} more; --all lists them") }
}
