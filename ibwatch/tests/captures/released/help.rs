//! The commands, flags and values that `--help` names.

use std::collections::BTreeSet;

use super::{LATEST, files, path, text};
use crate::support::run;

/// Such as `command demo`, `--output`, `--output -o` and `--output json`.
fn vocabulary(help: &str) -> BTreeSet<String> {
    let commands = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = commands.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let mut words: BTreeSet<_> =
        commands.filter_map(|line| Some(format!("command {}", line.split_whitespace().next()?))).collect();
    for entry in flag_entries(help) {
        let mut names = entry.split([' ', ',']).filter(|word| word.starts_with('-'));
        let first = names.next().unwrap();
        let flag = if first.starts_with("--") { first } else { names.next().unwrap() };
        words.insert(flag.to_owned());
        let short = (first != flag).then_some(first);
        words.extend(short.into_iter().chain(values(&entry)).map(|word| format!("{flag} {word}")));
    }
    words
}

/// Each flag with its description, on one line.
fn flag_entries(help: &str) -> Vec<String> {
    let mut entries = Vec::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        if line.starts_with("  -") || line.starts_with("      --") {
            entries.push(String::new());
        }
        if let Some(entry) = entries.last_mut() {
            entry.extend([line.trim(), " "]);
        }
    }
    entries
}

/// clap lists them in brackets or, if they have descriptions, as bullets.
fn values(entry: &str) -> Vec<&str> {
    if let Some((_, list)) = entry.split_once("[possible values: ") {
        return list.split(']').next().unwrap().split(", ").collect();
    }
    let bullets = entry.split_once("Possible values:").map_or("", |(_, bullets)| bullets);
    bullets.split(" - ").skip(1).filter_map(|bullet| bullet.split([':', ' ']).next()).collect()
}

#[test]
fn every_released_command_flag_and_value_is_still_there() {
    for file in files(&format!("{LATEST}/help")) {
        let command = file.file_stem().unwrap().to_str().unwrap();
        let args = [command, "--help"];
        let (status, output) = run(&args[usize::from(command == "ibwatch")..]);
        let released = vocabulary(&text(&file));
        let today = vocabulary(&output.stdout.join("\n"));
        let gone: Vec<_> = released.difference(&today).collect();
        assert_eq!((status, gone), (0, vec![]), "{command}");
    }
}

#[test]
fn each_way_of_listing_is_understood() {
    let of = |command| vocabulary(&text(&path(&format!("{LATEST}/help/{command}.txt"))));
    let main = of("ibwatch");
    for word in ["command doctor", "--mirror", "--iface -i", "--mute blind_spot", "--hook xdp-generic"] {
        assert!(main.contains(word), "no {word} in {main:?}");
    }
    assert!(of("decode").contains("--output json"));
}
