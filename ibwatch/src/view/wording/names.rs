//! Puts names in place of addresses. Sentences are written with addresses and pass through here, so that
//! none can forget a name.

use ibwatch_common::wire::Address;

use crate::model::names::Names;

/// For a table: the name, and the address too if the name has several.
pub fn host(address: Address) -> String {
    Names::installed().map_or_else(|| address.to_string(), |names| brief(names, address))
}

/// Each address as [`host`] shows it.
pub fn named(text: String) -> String {
    match Names::installed() {
        Some(names) => replace(&text, |address| brief(names, address)),
        None => text,
    }
}

/// The same, but the first mention of each host gives all that is known: a message is quoted far from its tables.
pub fn introduced(text: String) -> String {
    match Names::installed() {
        Some(names) => introduce(names, &text),
        None => text,
    }
}

fn introduce(names: &Names, text: &str) -> String {
    let mut mentioned = Vec::new();
    replace(text, |address| {
        if mentioned.contains(&address) {
            return brief(names, address);
        }
        mentioned.push(address);
        match (names.name(address), names.rank(address)) {
            (Some(name), Some(rank)) => format!("{name} ({address}, {rank})"),
            (Some(name), None) => format!("{name} ({address})"),
            (None, Some(rank)) => format!("{address} ({rank})"),
            (None, None) => address.to_string(),
        }
    })
}

fn brief(names: &Names, address: Address) -> String {
    match names.name(address) {
        Some(name) if names.is_shared(address) => format!("{name} ({address})"),
        Some(name) => name.to_owned(),
        None => address.to_string(),
    }
}

/// Commands in backticks need the address, and quotes hold what a peer sent; both stay. So do networks.
fn replace(text: &str, mut shown: impl FnMut(Address) -> String) -> String {
    let is_in_word = |letter: char| letter.is_alphanumeric() || ".:/_".contains(letter);
    let (mut out, mut quote) = (String::with_capacity(text.len()), None);
    for piece in text.split_inclusive(|letter| !is_in_word(letter)) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        // An IPv6 address may itself end in colons, so the longest reading comes first.
        let readings = [word, word.strip_suffix(['.', ':']).unwrap_or_default()];
        let found = readings.into_iter().find_map(|word| Some((word.parse().ok()?, word.len())));
        match found.filter(|_| quote.is_none()) {
            Some((address, length)) => out.extend([&shown(address), &piece[length..]]),
            None => out.push_str(piece),
        }
        match (piece.chars().last(), quote) {
            (Some('"'), Some('"')) if out.ends_with("\\\"") => {}
            (Some(mark @ ('`' | '"')), None) => quote = Some(mark),
            (mark, _) if mark == quote => quote = None,
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_addresses_outside_quotes_are_named() {
        let mut names = Names::default();
        for (address, name) in [("10.0.0.1", "a"), ("2001:db8::1", "b"), ("lid:5", "c"), ("lid:6", "c")] {
            names.add(address.parse().unwrap(), name);
        }
        names.add_rank("2001:db8::1".parse().unwrap(), "rank 3");
        for (text, expected) in [
            ("10.0.0.1 qp 17 → 10.0.0.11: 10.0.0.1.", "a (10.0.0.1) qp 17 → 10.0.0.11: a."),
            (
                "to 2001:db8::1: at 12:00:01.5, 2001:db8::1's",
                "to b (2001:db8::1, rank 3): at 12:00:01.5, b's",
            ),
            ("lid:5, lid:5", "c (lid:5), c (lid:5)"),
            ("`ping 10.0.0.1` in 10.0.0.1/24", "`ping 10.0.0.1` in 10.0.0.1/24"),
            (r#""\" 10.0.0.1" says 10.0.0.1"#, r#""\" 10.0.0.1" says a (10.0.0.1)"#),
        ] {
            assert_eq!(introduce(&names, text), expected);
        }
    }
}
