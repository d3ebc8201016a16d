//! Reads `--names`: an address and its names on each line, as in /etc/hosts.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Result, anyhow, ensure};
use ibwatch_common::wire::Address;

use crate::model::names::{Names, printable};

const SIZE_LIMIT: u64 = 32 << 20;
const FORMAT: &str = "each line takes an address and then its names, as in /etc/hosts";

pub fn read(path: &Path) -> Result<Names> {
    let (shown, mut bytes) = (path.display(), Vec::new());
    File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)).map_err(|error| {
        anyhow!("cannot read the names in {shown}: {error}; give --names a file like /etc/hosts")
    })?;
    ensure!(
        bytes.len() as u64 <= SIZE_LIMIT,
        "cannot read the names in {shown}: it is larger than 32 MiB; {FORMAT}"
    );

    let Parsed { names, used, skipped, first_skipped } = parse(&encoding_rs::UTF_8.decode(&bytes).0);
    if let Some((number, line)) = first_skipped {
        ensure!(used != 0, "cannot read the names in {shown}: line {number} is \"{line}\"; {FORMAT}");
        let skipped = crate::units::count(skipped, "line");
        log::warn!("skipped {skipped} of {shown}, first line {number}, \"{line}\"; {FORMAT}");
    }
    Ok(names)
}

#[derive(Default)]
struct Parsed {
    names: Names,
    /// Counts of lines.
    used: u64,
    skipped: u64,
    first_skipped: Option<(usize, String)>,
}

fn parse(text: &str) -> Parsed {
    let mut parsed = Parsed::default();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        // A spreadsheet adds separators and quotes, and joining files leaves byte order marks inside.
        let is_gap = |letter: char| letter.is_whitespace() || ",;\"\u{feff}\u{200b}\u{1a}".contains(letter);
        let content = line.split('#').next().unwrap_or_default();
        let mut words = content.split(is_gap).filter(|word| !word.is_empty()).peekable();
        let Some(first) = words.next() else { continue };
        let without_zone = first.split('%').next().unwrap_or_default();
        let address = without_zone.parse::<Address>().ok().filter(|_| words.peek().is_some());
        if address.is_some_and(|address| words.all(|name| parsed.names.add(address, name))) {
            parsed.used += 1;
        } else {
            parsed.skipped += 1;
            parsed
                .first_skipped
                .get_or_insert_with(|| (index + 1, printable(line).chars().take(60).collect()));
        }
    }
    parsed
}
