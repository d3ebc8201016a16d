//! Archives, in which people send captures and logs, and which are not read.

/// How much of a file tells whether it is one.
pub const HEAD_SIZE: usize = 512;

/// Each has its magic at an offset.
const FORMATS: [(&str, usize, &[u8], &str); 4] = [
    ("tar", 257, b"ustar", "tar -xf"),
    ("zip", 0, b"PK\x03\x04", "unzip"),
    ("7z", 0, b"7z\xbc\xaf\x27\x1c", "7z x"),
    ("RAR", 0, b"Rar!\x1a\x07", "unrar x"),
];

/// The cause and the remedy, if a file that starts so once it is decompressed is an archive.
pub fn refusal(head: &[u8]) -> Option<String> {
    let (name, .., command) = FORMATS
        .iter()
        .find(|(_, at, magic, _)| head.get(*at..).is_some_and(|rest| rest.starts_with(magic)))?;
    Some(format!("it is a {name} archive; unpack it with `{command}`, and name what it holds"))
}
