//! Reads a file that a person has saved: in UTF-8 or UTF-16, with or without a byte-order mark.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Bytes that are no text become U+FFFD.
pub fn read(path: &Path, mebibytes: u64) -> io::Result<String> {
    let (limit, mut bytes) = (mebibytes << 20, Vec::new());
    let file = DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {mebibytes} MiB")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
