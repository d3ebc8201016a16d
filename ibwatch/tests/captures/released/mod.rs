//! What releases have promised: their interfaces stay, and what they stored still opens. `tests/released` has
//! what they wrote.

mod help;
mod json;
mod metrics;
mod stored;

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

/// The latest release, whose interfaces include those of the earlier ones.
const LATEST: &str = "3769783";

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(file)
}

/// The files of a folder, sorted.
fn files(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|file| file.is_file()).collect();
    assert!(!files.is_empty(), "{folder} is empty");
    files.sort();
    files
}

/// Plain or gzip.
fn text(file: &Path) -> String {
    let bytes = fs::read(file).unwrap();
    if file.extension().is_none_or(|extension| extension != "gz") {
        return String::from_utf8(bytes).unwrap();
    }
    let mut text = String::new();
    flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
    text
}
