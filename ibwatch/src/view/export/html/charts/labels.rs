//! Shortens a name so that it still differs from the others.

use std::collections::BTreeSet;

/// Keeps the letters at which `name` parts from any of `all`. While there is room it adds the numbers around those,
/// and then its start.
pub fn shortened(name: &str, all: &[String], limit: usize) -> String {
    let letters: Vec<_> = name.chars().collect();
    let parting = |other: &String| {
        letters.iter().copied().zip(other.chars()).take_while(|(one, other)| one == other).count()
    };
    let others = all.iter().filter(|other| *other != name);
    let mut kept: BTreeSet<_> =
        others.map(|other| parting(other).min(letters.len().saturating_sub(1))).collect();

    let is_digit = |place: &usize| letters.get(*place).is_some_and(char::is_ascii_digit);
    let number_at =
        |&place: &usize| (place..).take_while(is_digit).chain((0..=place).rev().take_while(is_digit));
    let numbers: Vec<_> = kept.iter().rev().flat_map(number_at).collect();
    if letters.len() <= limit {
        return name.to_owned();
    }
    for place in numbers.into_iter().chain(0..limit) {
        if kept.insert(place) && elided(&letters, &kept).chars().count() > limit {
            kept.remove(&place);
            break;
        }
    }
    elided(&letters, &kept)
}

fn elided(letters: &[char], kept: &BTreeSet<usize>) -> String {
    let mut shown: Vec<_> = letters
        .iter()
        .enumerate()
        .map(|(place, &letter)| if kept.contains(&place) { letter } else { '…' })
        .collect();
    shown.dedup_by(|letter, before| [*letter, *before] == ['…'; 2]);
    String::from_iter(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_what_tells_them_apart() {
        let names = [
            "gpu03",
            "training-pool-h100-worker-017.example.org",
            "training-pool-h100-worker-018.example.org",
            "storage-rack11-shelf-upper-node1",
            "storage-rack12-shelf-upper-node1",
            "storage-rack12-shelf-upper-node2",
        ]
        .map(str::to_owned);
        assert_eq!(
            names.each_ref().map(|name| shortened(name, &names, 15)),
            [
                "gpu03",
                "training-p…017…",
                "training-p…018…",
                "storage-rack11…",
                "storage-ra…12…1",
                "storage-ra…12…2"
            ]
        );
    }
}
