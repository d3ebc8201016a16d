//! Splits the file into rows of cells: those of a CSV file, or the words of a line.

use ibwatch_common::wire::Address;

use super::cells::{self, Title};

/// Of the whole file. Each takes far more memory than its text.
const CELL_LIMIT: usize = 1 << 21;
/// So many rows show which delimiter a file has.
const SAMPLE_ROWS: usize = 1000;

pub struct Row {
    pub line: usize,
    pub cells: Vec<String>,
    /// Its cells are words, as in a hosts file.
    pub is_of_words: bool,
    /// It may still be the header.
    pub is_comment: bool,
    /// A quote that is not closed has taken in later rows.
    pub swallows_lines: bool,
}

impl Row {
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.cells.iter().filter(|_| !self.is_comment).flat_map(|cell| cells::addresses(cell))
    }

    pub fn has_address(&self) -> bool {
        self.addresses().next().is_some()
    }
}

pub fn split(text: &str) -> Result<Vec<Row>, &'static str> {
    // Joining files leaves byte order marks inside, and pasting leaves invisible spaces.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{200b}', '\u{1a}'], "");
    let text = text.replace(['“', '”'], "\"");
    let breaks = text.split(|letter: char| letter.is_whitespace() || ",;|".contains(letter));
    if text.matches([',', ';', '|', '\t', '\n']).count().max(breaks.filter(|word| !word.is_empty()).count())
        > CELL_LIMIT
    {
        return Err("it has more than two million cells");
    }
    let fit = |&delimiter: &u8| {
        let rows: Vec<_> = table(&text, delimiter).take(SAMPLE_ROWS).filter(|row| !row.is_of_words).collect();
        // A hosts file has tabs too, and then aliases after the name.
        let is_hosts = delimiter == b'\t' && rows.iter().filter(|row| !row.is_comment).all(is_line_of_hosts);
        if is_hosts { 0 } else { rows.iter().filter(|row| row.has_address()).count() }
    };
    let best = b"|\t;,".iter().map(|delimiter| (fit(delimiter), *delimiter)).max_by_key(|&(fit, _)| fit);
    let mut rows: Vec<_> = match best {
        Some((1.., delimiter)) => table(&text, delimiter).collect(),
        _ => text.lines().zip(1..).map(|(text, line)| of_words(text, line)).collect(),
    };
    rows.retain(|row| row.cells.iter().any(|cell| cell.contains(char::is_alphanumeric)));
    Ok(rows)
}

/// An address, and then only words that could be host names.
fn is_line_of_hosts(row: &Row) -> bool {
    let mut cells = row.cells.iter().filter(|cell| !cell.is_empty());
    cells.next().is_none_or(|first| !cells::addresses(first).is_empty())
        && cells.all(|cell| {
            !cell.contains(' ') || cell.split_whitespace().all(|word| word.parse::<u32>().is_err())
        })
}

fn table(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut settings = csv::ReaderBuilder::new();
    let mut reader =
        settings.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    std::iter::from_fn(move || {
        let (start, line) = (reader.position().byte() as usize, reader.position().line() as usize);
        reader.read_record(&mut record).ok().filter(|&is_read| is_read)?;
        let whole = text.get(start..reader.position().byte() as usize)?;
        let raw = whole.trim_start_matches('\n');
        let (line, is_comment) = (line + whole.len() - raw.len(), raw.trim_start().starts_with('#'));
        let mut cells = Vec::new();
        for cell in &record {
            let comment = comment_in(cell).filter(|_| !is_comment && !raw.contains(&format!("\"{cell}\"")));
            let words: Vec<_> = cell[..comment.unwrap_or(cell.len())].split_whitespace().collect();
            cells.push(words.join(" ").trim_matches('"').to_owned());
            if comment.is_some() {
                break;
            }
        }
        let has_row = |later: &str| later.contains(char::from(delimiter)) && of_words(later, 0).has_address();
        let swallows_lines = record.iter().any(|cell| cell.lines().skip(1).any(has_row));
        let row = Row { line, cells, is_of_words: false, is_comment, swallows_lines };
        let words = (!row.has_address() && !swallows_lines).then(|| of_words(raw, line));
        // A line of a hosts file may stand among the rows of a table.
        let is_title = |cell: &String| Title::of(cell).is_of_names();
        let is_line =
            |words: &Row| (row.cells.len() == 1 || words.has_address()) && !row.cells.iter().any(is_title);
        Some(words.filter(is_line).unwrap_or(row))
    })
}

/// `GPU #3` is a name.
fn comment_in(cell: &str) -> Option<usize> {
    cell.match_indices('#')
        .map(|(at, _)| at)
        .find(|&at| !cell[at + 1..].starts_with(|next: char| next.is_ascii_digit()))
}

fn of_words(text: &str, line: usize) -> Row {
    let mut cells = Vec::new();
    let quote = if !text.contains('"') && text.split_whitespace().any(|word| word.starts_with('\'')) {
        '\''
    } else {
        '"'
    };
    for (part, is_quoted) in text.split(quote).zip([false, true].into_iter().cycle()) {
        if is_quoted {
            cells.push(part.trim().to_owned());
            continue;
        }
        let words = part.split('#').next().unwrap_or_default();
        let words = words.split(|letter: char| letter.is_whitespace() || ",;".contains(letter));
        cells.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
        if part.contains('#') {
            break;
        }
    }
    Row { line, cells, is_of_words: true, is_comment: false, swallows_lines: false }
}
