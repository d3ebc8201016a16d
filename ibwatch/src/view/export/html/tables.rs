//! A table on the page.

use maud::{Markup, html};

use crate::view::tables::table::{Column, Layout, Table, Tone};

/// A page has no `--all`, so it shows at least so many rows.
const ROW_LIMIT: usize = 16;

pub fn section(table: &Table<'_>) -> Markup {
    let rows = rows(table);
    html! {
        @if !rows.0.is_empty() {
            section {
                h2 { (table.title) }
                @if let Some(caption) = table.caption { p.muted { (caption) } }
                (rows)
            }
        }
    }
}

/// Empty for a table without any.
pub fn rows(table: &Table<'_>) -> Markup {
    let limit = table.row_limit.max(ROW_LIMIT);
    let Some((excerpt, more)) = table.head(limit) else { return html! {} };
    let is_figure = |column: &Column| matches!(column.layout, Layout::Figure(_));
    html! {
        div.scroll { table {
            thead { tr { @for column in &excerpt.columns { th.figure[is_figure(column)] { (column.title) } } } }
            tbody {
                @for row in &excerpt.rows {
                    tr {
                        @for (column, cell) in excerpt.columns.iter().zip(row) {
                            td.figure[is_figure(column)].warning[cell.tone == Tone::Warning].error[cell.tone == Tone::Error] {
                                (cell.text)
                            }
                        }
                    }
                }
            }
        } }
        @if more != 0 { p.muted { "These are the first " (limit) " of " (limit + more) ", " (table.order) "." } }
        @for remark in table.remarks.iter().take(limit) { p.muted { (remark) } }
    }
}
