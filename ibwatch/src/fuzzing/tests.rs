//! The fuzzers' checks, on what they start from and on all that they have ever found.

use std::{fs, path::Path};

/// Returns how many inputs there were.
fn check_each(folder: &str, target: fn(&[u8])) -> usize {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).into_iter().flatten();
    files.map(|file| fs::read(file.unwrap().path()).unwrap()).inspect(|input| target(input)).count()
}

#[test]
fn captures() {
    assert!(check_each("tests/data", super::step) + check_each("../fuzz/inputs/step", super::step) > 0);
}

#[test]
fn datagrams() {
    assert!(check_each("../fuzz/inputs/mads", super::mads) > 0);
}

#[test]
fn streams() {
    assert!(check_each("../fuzz/inputs/stream", super::stream) > 0);
}

#[test]
fn commands() {
    assert!(check_each("../fuzz/inputs/storage", super::storage) > 0);
}
