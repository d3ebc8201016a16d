//! The fuzzers' checks, on what they start from and on all that they have ever found.

use std::{fs, path::Path};

fn check_each(folder: &str, target: fn(&[u8])) {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let inputs: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(!inputs.is_empty(), "{folder}");
    for input in inputs {
        target(&input);
    }
}

#[test]
fn the_lab_captures() {
    check_each("tests/data", super::step);
}

#[test]
fn the_kept_datagrams() {
    check_each("../fuzz/inputs/mads", super::mads);
}

#[test]
fn the_kept_streams() {
    check_each("../fuzz/inputs/stream", super::stream);
}
