//! Slurm's host lists, such as `gpu[01-04,07],login1`, and files of them. The crates for this expand a list before it can be counted.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

use super::{SOURCE_LIMIT, http::Target, url::Url};
use crate::{model::names::name, text_file};

const PORT: u16 = 9791;
const MEBIBYTE_LIMIT: u64 = 4;
const FORM: &str = "write it as gpu[01-04,07], or as HOST:PORT";

/// Whether an argument that names no file is meant as one. A single host is, if it ends in a number.
pub fn is_meant(text: &str) -> bool {
    let is_host = |word: &str| {
        word.parse::<IpAddr>().is_ok()
            || word.ends_with(|last: char| last.is_ascii_digit()) && !word.contains(['/', '.', ':'])
    };
    first_range(text).is_some() && (text.contains("://") || !text.contains('/'))
        || text.split(',').all(is_host)
}

/// A host without a port has ibwatch's own, unless it is given as one URL.
pub fn targets(list: &str) -> Result<Vec<Target>> {
    let mut depth = 0_i32;
    let is_between = |letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    };
    let (mut targets, words) = (Vec::new(), list.split(is_between).collect::<Vec<_>>());
    // A password may have commas and brackets.
    for word in
        if list.contains('@') { vec![list] } else { words }.into_iter().filter(|word| !word.is_empty())
    {
        if word.contains('@') || word.contains("://") && first_range(word).is_none() {
            targets.push(Target::new(word)?);
            continue;
        }
        let hosts = expand(word, SOURCE_LIMIT - targets.len().min(SOURCE_LIMIT))
            .with_context(|| format!("cannot use the host list \"{}\"", name(word)))?;
        for host in hosts {
            let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
            targets.push(Target { url: Url::parse_with_port(&host, Some(PORT))?, rdma_address: None });
        }
    }
    Ok(targets)
}

/// Any number on a line. What follows a `#` is left out, and so are a list's dashes, and settings such as the `slots=8` of MPI's files.
pub fn read_file(path: &Path) -> Result<Vec<Target>> {
    const REMEDY: &str = "with --follow, give a file with a host, host list or URL on each line";
    let cannot = |cause: &str| anyhow!("cannot read the hosts in {}: {cause}; {REMEDY}", path.display());
    let text = text_file::read(path, MEBIBYTE_LIMIT).map_err(|error| cannot(&error.to_string()))?;
    ensure!(!text.contains(['\0', '{']), cannot("it is a log, JSON or no text at all"));
    let mut found = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let words = line
            .split(|letter: char| letter.is_whitespace() || letter == ';')
            .take_while(|word| !word.starts_with('#'));
        for word in words.filter(|word| *word != "-" && (!word.contains('=') || word.contains('@'))) {
            found.extend(
                targets(&word.replace('"', ""))
                    .with_context(|| format!("in line {number} of {}", path.display()))?,
            );
            ensure!(found.len() <= SOURCE_LIMIT, cannot(&format!("it has over {SOURCE_LIMIT}")));
        }
    }
    // An editor may have emptied it for a moment.
    ensure!(!found.is_empty(), cannot("it has none"));
    Ok(found)
}

/// What stands before, within and after the first brackets, unless those hold an IPv6 address.
fn first_range(text: &str) -> Option<[&str; 3]> {
    let (before, rest) = text.split_once('[')?;
    let (within, after) = rest.split_once(']')?;
    (!within.contains(':')).then_some([before, within, after])
}

fn expand(word: &str, limit: usize) -> Result<Vec<String>> {
    ensure!(word.len() <= 65_536, "it is too long; {FORM}");
    let (mut hosts, mut rest) = (vec![String::new()], word);
    while let Some([before, within, after]) = first_range(rest) {
        let mut numbers = Vec::new();
        for range in within.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let bounds = first
                .parse::<u32>()
                .ok()
                .zip(last.parse::<u32>().ok())
                .filter(|(from, to)| from <= to && first.len() <= 10);
            let (from, to) = bounds.with_context(|| format!("\"{}\" is no range; {FORM}", name(range)))?;
            let count = (numbers.len() + (to - from) as usize + 1).saturating_mul(hosts.len());
            ensure!(count <= limit, "it makes over {SOURCE_LIMIT} sources; give those of one job");
            numbers.extend((from..=to).map(|number| format!("{number:00$}", first.len())));
        }
        ensure!(
            hosts[0].len() + before.len() + after.find('[').unwrap_or(after.len()) <= 512,
            "its names are too long; {FORM}"
        );
        hosts = hosts
            .iter()
            .flat_map(|start| numbers.iter().map(move |number| format!("{start}{before}{number}")))
            .collect();
        rest = after;
    }
    Ok(hosts.into_iter().map(|start| start + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(targets: Result<Vec<Target>>) -> String {
        let urls =
            targets.map(|all| all.iter().map(|target| target.url.to_string()).collect::<Vec<_>>().join(" "));
        urls.unwrap_or_else(|error| format!("{error:#}")).replace("http://", "").replace(":9791", "")
    }

    /// The first three are the examples of `scontrol show hostnames`, in Slurm's manual.
    #[test]
    fn a_list_expands_as_in_slurm() {
        for (list, expected) in [
            ("tux[1-3]", "tux1 tux2 tux3"),
            ("linux[0-1,64],head", "linux0 linux1 linux64 head"),
            ("rack[0-1]_blade[0-1]", "rack0_blade0 rack0_blade1 rack1_blade0 rack1_blade1"),
            ("gpu[098-100].example.com:7", "gpu098.example.com:7 gpu099.example.com:7 gpu100.example.com:7"),
            ("https://gpu[9-10]", "https://gpu9 https://gpu10"),
            ("[::1]:7,::1", "[::1]:7 [::1]"),
        ] {
            assert_eq!(urls(targets(list)), expected);
        }
        assert_eq!(targets("gpu[1]").unwrap()[0].url.to_string(), "http://gpu1:9791");
        for (list, cause) in
            [("a[1-4000000000]", "over 16384"), ("a[1-200]b[1-200]", "over 16384"), ("a[4-1]", "no range")]
        {
            assert!(urls(targets(list)).contains(cause), "{list}");
        }
    }

    #[test]
    fn a_file_gives_the_same_however_it_was_saved() {
        let utf16: Vec<_> = "\u{feff}gpu1\r\ngpu2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            "gpu1\ngpu2",
            "- gpu1\n- gpu2\n",
            "\u{feff}gpu[1-2]\r\n\r\n",
            "# all\rgpu1 slots=8\r\tgpu2 # new\r",
            "\"gpu1\", \"gpu2\",\n",
        ];
        for saved in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, saved).unwrap();
            assert_eq!(urls(read_file(file.path())), "gpu1 gpu2");
        }
    }
}
