//! Adds the key `name` to each end while JSON is being written, so that a summary of any size still streams.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Serializer, ser::Formatter};

use crate::{
    model::names::Names,
    printable::{Escaping, write_json},
};

/// An end's strings are far shorter, so longer ones need not be kept.
const STRINGS_LIMIT: usize = 128;

pub fn write_named(out: impl Write, names: &Names, value: &impl Serialize) -> io::Result<()> {
    if names.is_empty() {
        return write_json(out, value);
    }
    Ok(value.serialize(&mut Serializer::with_formatter(out, EndNamer { names, strings: None }))?)
}

/// Knows an end by its keys: `address`, and then only `qp` or `port`.
struct EndNamer<'a> {
    names: &'a Names,
    /// The keys and strings of the object being written, each closed by a quote. None once it cannot be an end.
    strings: Option<String>,
}

impl EndNamer<'_> {
    fn note(&mut self, text: &str) {
        self.strings.take_if(|strings| strings.len() + text.len() > STRINGS_LIMIT);
        if let Some(strings) = &mut self.strings {
            strings.push_str(text);
        }
    }

    fn take_name(&mut self) -> Option<&str> {
        let strings = self.strings.take()?;
        match strings.strip_prefix("address\"")?.split_once('"')? {
            (address, "qp\"" | "port\"") => self.names.name(address.parse().ok()?),
            _ => None,
        }
    }
}

impl Formatter for EndNamer<'_> {
    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.strings = Some(String::new());
        out.write_all(b"{")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        if let Some(name) = self.take_name() {
            out.write_all(br#","name":"#)?;
            write_json(&mut *out, &name)?;
        }
        out.write_all(b"}")
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        self.note(text);
        Escaping.write_string_fragment(out, text)
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.note("\"");
        out.write_all(b"\"")
    }

    fn write_raw_fragment<W: ?Sized + Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        Escaping.write_raw_fragment(out, json)
    }
}
