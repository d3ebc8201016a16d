//! Keeps text from outside from steering a terminal or reordering a line.

use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;

/// Unicode's controls, separators and `Bidi_Control`.
fn steers(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace(steers, "\u{fffd}")
}

/// The same for a text of several lines.
pub fn printable_lines(text: &str) -> String {
    text.replace(|letter| letter != '\n' && steers(letter), "\u{fffd}")
}

/// All JSON is written through this, since `cat` and `less` show it to a terminal too.
pub fn write_json(out: impl io::Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Escaping))?)
}

/// Escapes the characters that [`steers`] names. JSON itself asks that only of those below the space.
pub struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|letter| {
            if steers(letter) { write!(out, "\\u{:04x}", u32::from(letter)) } else { write!(out, "{letter}") }
        })
    }

    fn write_raw_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, json)
    }
}
