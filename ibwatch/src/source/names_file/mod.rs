//! Reads `--names`: a hosts file, or a table with addresses and names in any of its columns.

mod cells;
mod columns;
mod rows;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use columns::Columns;
use rows::Row;

use crate::{
    model::names::{Names, printable},
    text_file,
    units::count,
};

const MEBIBYTE_LIMIT: u64 = 32;
const FORMAT: &str = "give an address and its name on each line, as in /etc/hosts or a CSV file";

pub fn read(path: &Path) -> Result<Names> {
    let shown = path.display();
    let cannot = |cause: &str| anyhow!("cannot read the names in {shown}: {cause}; {FORMAT}");
    let text = text_file::read(path, MEBIBYTE_LIMIT).map_err(|error| cannot(&error.to_string()))?;
    if text.contains('\0') {
        return Err(cannot("it is a workbook, an archive or otherwise no text, so save it as CSV in UTF-8"));
    }
    let rows = rows::split(&text).map_err(cannot)?;
    let columns = match Columns::find(&rows) {
        Ok(columns) => columns,
        Err([one, other]) => bail!(
            "cannot read the names in {shown}: either \"{}\" or \"{}\" could be the host's name; add a header that calls one column `name`",
            quoted(one),
            quoted(other)
        ),
    };

    let (mut names, mut used, mut skipped, mut garbled) = (Names::default(), 0, Vec::new(), None);
    for row in rows.iter().filter(|row| !columns.is_heading(row)) {
        let (addresses, words) = (columns.addresses(row), columns.names(row));
        let problem = if row.swallows_lines {
            "has a quote that is not closed"
        } else if addresses.is_empty() {
            "has no address"
        } else if words.is_empty() {
            "has no name"
        } else if !addresses.iter().all(|&address| words.iter().all(|name| names.add(address, name))) {
            "is beyond the limit on names"
        } else {
            used += 1;
            garbled = garbled.or(words[0].contains(char::REPLACEMENT_CHARACTER).then_some(row.line));
            continue;
        };
        skipped.push((row, problem));
    }
    let told = |&(row, problem): &(&Row, &str)| {
        format!("line {}, \"{}\", {problem}", row.line, quoted(&row.cells.join(" ")))
    };
    if used == 0 {
        let first = skipped.first().map_or(String::new(), |first| format!(": {}", told(first)));
        return Err(cannot(&format!("it holds no names of addresses{first}")));
    }
    if let Some(first) = skipped.first() {
        log::warn!("skipped {} of {shown}: {}; {FORMAT}", count(skipped.len() as u64, "line"), told(first));
    }
    if let Some(line) = garbled {
        log::warn!(
            "the name in line {line} of {shown} is not UTF-8, and has lost letters; save the file as UTF-8"
        );
    }
    Ok(names)
}

fn quoted(text: &str) -> String {
    printable(text).chars().take(60).collect()
}
