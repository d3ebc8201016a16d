//! Finds which columns hold a host's name and its addresses: by the header, or else by what is in them.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{
    cells::{self, Title},
    rows::Row,
};

/// Further columns are not searched for the name.
const COLUMN_LIMIT: usize = 256;

#[derive(Default)]
pub struct Columns {
    /// The header's, if there is one.
    titles: Vec<Title>,
    /// The lines up to this one are the header, and the titles above it.
    heading_end: usize,
    name: Option<usize>,
    /// The name's column has a title, so even a number is a name there.
    is_titled: bool,
    /// Columns of gateways and netmasks.
    foreign: BTreeSet<usize>,
    /// Whether they are the columns of words, and not those of a CSV file.
    are_of_words: bool,
}

impl Columns {
    /// Fails with a cell from each of two columns that are equally likely to hold the names.
    pub fn find(rows: &[Row]) -> Result<Self, [&str; 2]> {
        let Some(start) = rows.iter().position(Row::has_address) else { return Ok(Self::default()) };
        let are_of_words = rows[start..].iter().all(|row| row.is_of_words || !row.has_address());
        let data: Vec<_> =
            rows.iter().filter(|row| row.is_of_words == are_of_words && row.has_address()).collect();
        let titles = |row: &Row| row.cells.iter().map(|cell| Title::of(cell)).collect::<Vec<_>>();
        let is_header = |row: &&Row| {
            let titles = titles(row);
            let (of_names, of_addresses) =
                (titles.iter().any(|title| title.is_of_names()), titles.contains(&Title::Address));
            let is_aligned = !row.is_comment && !are_of_words || titles.len() == data[0].cells.len();
            titles.len() > 1
                && if is_aligned {
                    of_names || of_addresses
                } else {
                    !row.is_comment && of_names && of_addresses
                }
        };
        let header = rows[..start].iter().rfind(is_header);
        let is_heading = |row: &&Row| !row.cells.iter().any(|cell| cells::is_like_an_address(cell));
        let heading_end = rows[..start].iter().rfind(|row| !are_of_words && is_heading(row)).or(header);
        let mut columns = Self {
            titles: header.map(titles).unwrap_or_default(),
            heading_end: heading_end.map_or(0, |row| row.line),
            are_of_words,
            ..Self::default()
        };

        let has_address =
            |row: &&Row, column| cell(row, column).is_some_and(|cell| !cells::addresses(cell).is_empty());
        let candidates = columns.titles.iter().zip(0..COLUMN_LIMIT).filter(|&(title, column)| {
            title.is_of_names() && !data.iter().any(|row| has_address(row, column))
        });
        let has_words = |column| data.iter().any(|row| cell(row, column).and_then(cells::name).is_some());
        columns.name =
            candidates.min_by_key(|&(title, column)| (!has_words(column), title)).map(|(_, column)| column);
        columns.is_titled = columns.name.is_some();
        let is_hosts_file = are_of_words && data.iter().all(|row| begins_with_address(row));
        if !columns.is_titled && !is_hosts_file {
            columns.name = likeliest(&data, &columns.titles)?;
        }
        columns.foreign = columns.foreign_columns(&data);
        Ok(columns)
    }

    /// Comments, and a header that is repeated where files were joined, count too.
    pub fn is_heading(&self, row: &Row) -> bool {
        let is_header = || {
            !self.titles.is_empty()
                && row.cells.iter().map(|cell| Title::of(cell)).eq(self.titles.iter().copied())
        };
        let is_section = || row.cells[0].starts_with('[') && row.cells.len() == 1;
        row.is_comment || !row.has_address() && (row.line <= self.heading_end || is_header() || is_section())
    }

    pub fn addresses(&self, row: &Row) -> Vec<Address> {
        let own = row
            .cells
            .iter()
            .enumerate()
            .filter(|(column, _)| !self.fit(row) || !self.foreign.contains(column));
        own.flat_map(|(_, cell)| cells::addresses(cell)).collect()
    }

    /// The name that is shown, and then its aliases.
    pub fn names<'a>(&self, row: &'a Row) -> Vec<&'a str> {
        let all =
            row.cells.iter().enumerate().filter_map(|(column, cell)| Some((column, cells::name(cell)?)));
        if self.name.is_none() && !row.is_of_words {
            return Vec::new();
        }
        let is_shifted =
            |column| row.is_of_words && !self.is_titled && cell(row, column).and_then(cells::name).is_none();
        let Some(chosen) = self.name.filter(|&column| self.fit(row) && !is_shifted(column)) else {
            return all.map(|(_, name)| name).collect();
        };
        let number = |cell: &'a str| (self.is_titled && cell.parse::<u64>().is_ok()).then_some(cell);
        let name = cell(row, chosen).and_then(|cell| cells::name(cell).or(number(cell)));
        let is_alias = |&(column, _): &(usize, _)| match self.titles.get(column) {
            Some(title) => title.is_of_names(),
            None => name.is_some() && begins_with_address(row),
        };
        name.into_iter().chain(all.filter(is_alias).map(|(_, alias)| alias)).collect()
    }

    /// Where words are split at spaces, an empty or a longer cell shifts the columns.
    fn fit(&self, row: &Row) -> bool {
        row.is_of_words == self.are_of_words
            && (!row.is_of_words || self.is_titled || !begins_with_address(row))
    }

    /// Beside a column of the hosts' own addresses, those that are titled so, or in which two hosts share an address.
    fn foreign_columns(&self, data: &[&Row]) -> BTreeSet<usize> {
        let (mut owners, mut all, mut foreign) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for row in data {
            let name = self.names(row).first().copied();
            for (column, cell) in row.cells.iter().enumerate() {
                for address in cells::addresses(cell) {
                    all.insert(column);
                    let title = self.titles.get(column);
                    let is_shared =
                        name.is_some() && *owners.entry((column, address)).or_insert(name) != name;
                    if title == Some(&Title::Gateway)
                        || cell.starts_with("255.")
                        || is_shared && title != Some(&Title::Address)
                    {
                        foreign.insert(column);
                    }
                }
            }
        }
        if foreign == all { BTreeSet::new() } else { foreign }
    }
}

fn cell(row: &Row, column: usize) -> Option<&str> {
    row.cells.get(column).map(String::as_str).filter(|cell| !cell.is_empty())
}

fn begins_with_address(row: &Row) -> bool {
    !cells::addresses(&row.cells[0]).is_empty()
}

/// The column that best tells the hosts apart. Racks and interfaces come last, and notes after words without spaces.
fn likeliest<'a>(data: &[&'a Row], titles: &[Title]) -> Result<Option<usize>, [&'a str; 2]> {
    let width = data.iter().map(|row| row.cells.len()).max().unwrap_or(0).min(COLUMN_LIMIT);
    let rate = |column| {
        let names: Vec<_> = data.iter().filter_map(|row| cells::name(cell(row, column)?)).collect();
        let (first, distinct) = (*names.first()?, names.iter().collect::<BTreeSet<_>>().len());
        let is_host_like =
            |name: &&str| !name.contains(' ') && name.contains(|letter: char| letter.is_ascii_digit());
        let rating =
            (!names.iter().all(|name| cells::is_place(name)), distinct, names.iter().all(is_host_like));
        Some((std::cmp::Reverse(rating), column, first))
    };
    let mut rated: Vec<_> =
        (0..width).filter(|&column| titles.get(column) != Some(&Title::Remark)).filter_map(rate).collect();
    rated.sort_unstable();
    match rated[..] {
        // After an address come the name and its aliases, as in a hosts file. A domain name is one too.
        [(best, _, one), (second, _, other), ..]
            if best == second
                && !begins_with_address(data[0])
                && !one.starts_with(other)
                && !other.starts_with(one) =>
        {
            Err([one, other])
        }
        _ => Ok(rated.first().map(|&(_, column, _)| column)),
    }
}
