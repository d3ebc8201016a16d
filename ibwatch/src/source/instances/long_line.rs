//! Cuts a long line of JSON down to the keys that are read, as it streams by. A summary may have hundreds of
//! megabytes of connections, and a few kilobytes of a compressed file can unpack to a line of any length.

use std::io::{self, BufRead};

/// What may be left of a line. Each value and each object takes memory once it is parsed, however short its text.
/// The digests of a released interval fit, with every table full.
const BYTE_LIMIT: usize = 32 << 20;
const VALUE_LIMIT: usize = 1 << 21;
const OBJECT_LIMIT: usize = 1 << 18;

pub struct LongLine<'a> {
    wanted: &'a [&'a str],
    kept: Vec<u8>,
    depth: u64,
    is_in_string: bool,
    is_escaped: bool,
    /// Where the key that is being read begins in `kept`.
    key: Option<usize>,
    is_skipping: bool,
    values: usize,
    objects: usize,
}

impl<'a> LongLine<'a> {
    pub fn new(wanted: &'a [&'a str]) -> Self {
        Self {
            wanted,
            kept: Vec::new(),
            depth: 0,
            is_in_string: false,
            is_escaped: false,
            key: None,
            is_skipping: false,
            values: 0,
            objects: 0,
        }
    }

    /// Reads on until the line ends or more than `pause_at` bytes are kept. Returns whether it has ended.
    pub fn read(&mut self, input: &mut impl BufRead, pause_at: usize) -> io::Result<bool> {
        while self.kept.len() <= pause_at {
            if self.is_too_large() {
                return input.skip_until(b'\n').map(|_| true);
            }
            let bytes = input.fill_buf()?;
            let (length, end) = (bytes.len(), bytes.iter().position(|&byte| byte == b'\n'));
            bytes[..end.unwrap_or(length)].iter().for_each(|&byte| self.push(byte));
            input.consume(end.map_or(length, |end| end + 1));
            if end.is_some() || length == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// None if too much is left of it.
    pub fn finish(self) -> Option<Vec<u8>> {
        (!self.is_too_large()).then_some(self.kept)
    }

    fn is_too_large(&self) -> bool {
        self.kept.len() > BYTE_LIMIT || self.values > VALUE_LIMIT || self.objects > OBJECT_LIMIT
    }

    /// A key that is not wanted stays, with `null` for its value. Text before the line's object is left out.
    fn push(&mut self, byte: u8) {
        if self.kept.is_empty() && byte != b'{' {
            return;
        }
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
        } else {
            match byte {
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth == 0 || self.depth == 1 && matches!(byte, b'{' | b',') {
                (self.key, self.is_skipping) = (Some(self.kept.len() + 1), false);
            } else if byte == b':'
                && let Some(start) = self.key.take()
            {
                let key = self.kept[start..].trim_ascii();
                let name = key.get(1..key.len().saturating_sub(1));
                self.is_skipping = !self.wanted.iter().any(|wanted| Some(wanted.as_bytes()) == name);
                self.kept.extend(if self.is_skipping { &b":null"[..] } else { b":" });
                return;
            }
            self.values += usize::from(!self.is_skipping && matches!(byte, b',' | b'['));
            self.objects += usize::from(!self.is_skipping && byte == b'{');
        }
        if !self.is_skipping {
            self.kept.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wanted_keys_keep_their_values() {
        let text =
            r#"unit[7]: {"a": [1, {"b": "\\"}], "b" : {"a": "\",}"}, "c:": {"a": 1}}"#.to_owned() + "\nnext";
        let (mut input, mut line) = (io::BufReader::with_capacity(3, text.as_bytes()), LongLine::new(&["a"]));
        assert!(line.read(&mut input, usize::MAX).unwrap());
        assert_eq!(line.finish().unwrap(), br#"{"a": [1, {"b": "\\"}], "b" :null, "c:":null}"#);
        assert_eq!(input.lines().next().unwrap().unwrap(), "next");
    }
}
