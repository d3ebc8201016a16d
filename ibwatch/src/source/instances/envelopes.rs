//! Takes ibwatch's lines out of what collects them: `pdsh`, `kubectl logs`, the journal, Docker and CRI runtimes.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::Fingerprint;

/// In bytes, of all the lines that have come in pieces and are not whole yet.
const PIECES_LIMIT: usize = 32 << 20;

/// A line of Docker's `json-file` driver, or of `journalctl -o json`.
#[derive(Deserialize)]
struct Envelope<'a> {
    log: Option<String>,
    stream: Option<String>,
    #[serde(rename = "__CURSOR", borrow)]
    cursor: Option<&'a RawValue>,
    #[serde(rename = "MESSAGE", borrow)]
    message: Option<&'a RawValue>,
    #[serde(rename = "_HOSTNAME")]
    host_name: Option<String>,
    #[serde(rename = "_PID")]
    pid: Option<String>,
    #[serde(rename = "_LINE_BREAK")]
    line_break: Option<String>,
}

pub enum Content<'a> {
    /// With what tells its writer from the others in the same file.
    Line(Fingerprint, Cow<'a, str>),
    /// A piece of a line, or text such as ibwatch's own on standard error.
    Nothing,
    /// The journal has left out its message.
    Omitted,
    TooLarge,
}

#[derive(Default)]
pub struct Envelopes {
    /// None for a line that has become too large.
    pieces: HashMap<Fingerprint, Option<String>>,
    bytes: usize,
}

impl Envelopes {
    pub fn open<'a>(&mut self, line: &'a str) -> Content<'a> {
        if let Some((label, stream, is_whole, text)) = cri(line) {
            return self.join(
                Fingerprint::of((writer(label), stream)),
                text.trim_end_matches(['\r', '\n']).into(),
                is_whole,
            );
        }
        let Some((label, json)) = line.find('{').map(|start| line.split_at(start)) else {
            return Content::Nothing;
        };
        let envelope = Some(json)
            .filter(|json| !json.starts_with(r#"{"type""#))
            .and_then(|json| serde_json::from_str(json).ok());
        match envelope {
            Some(Envelope { log: Some(text), stream, .. }) => {
                let is_whole = text.ends_with('\n');
                self.join(Fingerprint::of((writer(label), stream)), text.into(), is_whole)
            }
            Some(Envelope { message: Some(message), host_name, pid, line_break, .. }) => {
                // It gives a message that it takes for binary as a list of bytes.
                let bytes = || {
                    serde_json::from_str(message.get())
                        .map(|bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned())
                };
                let text = serde_json::from_str(message.get()).or_else(|_| bytes()).unwrap_or_default();
                let is_whole = line_break.as_deref() != Some("line-max");
                self.join(Fingerprint::of((writer(label), host_name, pid)), text.into(), is_whole)
            }
            Some(Envelope { cursor: Some(_), .. }) => Content::Omitted,
            _ => Content::Line(Fingerprint::of(writer(label)), json.into()),
        }
    }

    fn join<'a>(&mut self, writer: Fingerprint, text: Cow<'a, str>, is_whole: bool) -> Content<'a> {
        let size = |pieces: &Option<String>| {
            size_of::<(Fingerprint, String)>() + pieces.as_ref().map_or(0, String::len)
        };
        let earlier = self.pieces.remove(&writer).inspect(|earlier| self.bytes -= size(earlier));
        let line = match earlier {
            Some(earlier) => earlier.map(|earlier| (earlier + &text).into()),
            None => Some(text),
        };
        let line = line.filter(|line| self.bytes + line.len() <= PIECES_LIMIT);
        match line {
            _ if !is_whole && self.bytes <= PIECES_LIMIT => {
                let pieces = line.map(Cow::into_owned);
                self.bytes += size(&pieces);
                self.pieces.insert(writer, pieces);
                Content::Nothing
            }
            Some(line) if line.starts_with('{') => Content::Line(writer, line),
            Some(_) => Content::Nothing,
            None => Content::TooLarge,
        }
    }
}

/// Such as `2027-01-15T08:00:01Z stdout F {…}`, where `P` stands for a piece.
fn cri(line: &str) -> Option<(&str, &str, bool, &str)> {
    let head = &line[..line.find(['{', '"']).unwrap_or(line.len())];
    let (label, rest) = line.split_at(head.find(" stdout ").or_else(|| head.find(" stderr "))? + 1);
    let mut words = rest.splitn(3, ' ');
    let (stream, tag) = (words.next()?, words.next().filter(|tag| matches!(*tag, "F" | "P"))?);
    Some((label, stream, tag == "F", words.next()?))
}

/// The words before a line, such as `gpu03:`, without the time.
fn writer(label: &str) -> Vec<&str> {
    let is_time = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_digit() || first == '[')
            && !word.ends_with(':')
            && !word.contains('/')
    };
    label.split_whitespace().filter(|word| !is_time(word)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_comes_out_of_each_envelope_whole() {
        let forms = [
            "ibwatch: watching eth0\ngpu03: {\"a\":1}",
            "Jan 15 08:00:01 gpu03 ibwatch[7]: {\"a\":1}",
            "2027-01-15T08:00:01Z stdout P {\"a\n2027-01-15T08:00:01Z stderr F oh\n2027-01-15T08:00:02Z stdout F \":1}",
            "{\"log\":\"{\\\"a\",\"stream\":\"stdout\"}\n{\"log\":\"\\\":1}\\n\",\"stream\":\"stdout\"}",
            "{\"MESSAGE\":\"{\\\"a\",\"_LINE_BREAK\":\"line-max\"}\n{\"MESSAGE\":[34,58,49,125]}",
        ];
        for form in forms {
            let mut envelopes = Envelopes::default();
            let whole = |line| {
                if let Content::Line(_, text) = envelopes.open(line) {
                    Some(text.trim().to_owned())
                } else {
                    None
                }
            };
            assert_eq!(form.lines().filter_map(whole).collect::<Vec<_>>(), [r#"{"a":1}"#], "{form}");
        }
        assert!(matches!(
            Envelopes::default().open(r#"{"__CURSOR":"s=1","MESSAGE":null}"#),
            Content::Omitted
        ));
    }
}
