//! Reads the released files, with their corrections made.

use std::path::{Path, PathBuf};

use super::corrections::{CORRECTIONS, Correction, Edit};

pub fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(file)
}

/// The names, without the extension, of the files in a folder that have it.
pub fn names(folder: &str, extension: &str) -> Vec<String> {
    let files = std::fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.to_str()?.strip_suffix(extension)?.to_owned())).collect();
    assert!(!names.is_empty(), "no {extension} files in {}", path(folder).display());
    names.sort();
    names
}

pub fn text(file: &str) -> String {
    let released = std::fs::read_to_string(path(file)).unwrap_or_else(|error| panic!("{file}: {error}"));
    let corrections = CORRECTIONS.iter().filter(|correction| correction.file == file);
    corrections.fold(released, |text, Correction { edit, why, .. }| {
        edited(&text, edit).unwrap_or_else(|| panic!("{file}: this correction fits nothing: {why}"))
    })
}

/// `None` if the edit changes nothing.
fn edited(text: &str, edit: &Edit) -> Option<String> {
    let lines = || text.split_inclusive('\n');
    let edited = match *edit {
        Edit::Replace { was, now } => text.replace(was, now),
        Edit::ReplaceInLine { line, was, now } => (1..)
            .zip(lines())
            .map(|(at, text)| if at == line { text.replace(was, now) } else { text.into() })
            .collect(),
        Edit::RemoveLines { with } => lines().filter(|line| !line.contains(with)).collect(),
        Edit::AddLine { line, before } => {
            let start = text[..text.find(before)?].rfind('\n').map_or(0, |end| end + 1);
            format!("{}{line}\n{}", &text[..start], &text[start..])
        }
    };
    (edited != text).then_some(edited)
}

#[test]
fn each_correction_has_a_file_and_a_reason() {
    let is_sound = |correction: &Correction| path(correction.file).is_file() && !correction.why.is_empty();
    let unsound = CORRECTIONS.iter().find(|correction| !is_sound(correction));
    assert_eq!(unsound.map(|correction| correction.file), None);
}

#[test]
fn an_edit_changes_what_it_names_or_fails() {
    for (edit, expected) in [
        (Edit::Replace { was: "a", now: "x" }, Some("x b\nc x\n")),
        (Edit::ReplaceInLine { line: 2, was: "a", now: "x" }, Some("a b\nc x\n")),
        (Edit::RemoveLines { with: "b" }, Some("c a\n")),
        (Edit::AddLine { line: "x", before: "b" }, Some("x\na b\nc a\n")),
        (Edit::AddLine { line: "x", before: "c" }, Some("a b\nx\nc a\n")),
        (Edit::Replace { was: "z", now: "x" }, None),
        (Edit::RemoveLines { with: "z" }, None),
        (Edit::AddLine { line: "x", before: "z" }, None),
    ] {
        assert_eq!(edited("a b\nc a\n", &edit).as_deref(), expected);
    }
}
