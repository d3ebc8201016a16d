//! `ibwatch decode`: a line for each RDMA frame, and on request every field, printed from the tables
//! that the parser parses with.

mod fields;
mod iwarp;
mod mad;
mod sflow;
mod storage;
mod transport;

use std::io::{self, Write};

pub use fields::Dissected;
use ibwatch_common::{
    layout::{CommandRecord, FlowKey, Transport},
    wire::{Header, network::Tcp, table::Table},
};
pub use mad::Ended;
use serde::Serialize;

use super::{json::write_line, text::time_of_day, wording::Naming};
use crate::model::{End, Moment, names::Names};

/// What the parser made of a frame.
pub struct Parsed<'a> {
    pub bytes: &'a [u8],
    pub key: FlowKey,
    /// The headers that it read, and where.
    pub headers: &'a [(&'static Table, u32)],
    /// Where the transport header starts, and how much follows by the length fields.
    pub transport: (u32, u32),
    /// The headers of the FPDUs that this segment completed.
    pub fpdus: &'a [Vec<u8>],
    /// The storage messages that start in it, and the subsystem that it names.
    pub commands: &'a [CommandRecord],
    pub nqn: Option<&'a [u8]>,
    pub is_malformed: bool,
}

#[derive(Serialize)]
pub struct Decoded {
    number: u64,
    protocol: &'static str,
    from: End,
    to: End,
    malformed: bool,
    summary: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<Dissected>,
    #[serde(skip)]
    pub at: Moment,
    #[serde(skip)]
    pub key: FlowKey,
}

impl Decoded {
    /// `number` counts all frames of the capture, from 1, as Wireshark does.
    pub fn new(number: u64, at: Moment, parsed: &Parsed<'_>, with_fields: bool) -> Self {
        let (start, length) = parsed.transport;
        let below = parsed.headers.iter().filter(|&&(table, at)| at < start || table == Tcp::TABLE);
        let mut headers: Vec<_> = below
            .filter(|_| with_fields)
            .filter_map(|&(table, at)| Dissected::at(table, parsed.bytes, at))
            .collect();

        // Without the padding of a short frame.
        let transport = parsed.bytes.get(start as usize..).unwrap_or_default();
        let transport =
            transport.get(..length as usize).filter(|_| !parsed.is_malformed).unwrap_or(transport);
        let (mut summary, above) = match parsed.key.transport() {
            Some(Transport::Tcp) => iwarp::dissect(transport, length, parsed.fpdus),
            Some(Transport::Bth) => transport::dissect(transport, length),
            None => Default::default(),
        };
        if parsed.is_malformed {
            summary += " [malformed]";
        }
        let (commands, fields) = storage::dissect(parsed);
        summary += &commands;
        headers.extend(above.into_iter().chain(fields).filter(|_| with_fields));
        Self {
            number,
            protocol: parsed.key.protocol().map_or("", |protocol| protocol.name()),
            from: End::source_of(&parsed.key),
            to: End::destination_of(&parsed.key),
            malformed: parsed.is_malformed,
            summary,
            headers,
            at,
            key: parsed.key,
        }
    }

    pub fn write_text(&self, out: &mut Vec<u8>, names: &Names) -> io::Result<()> {
        let [from, to] = [self.from, self.to].map(|end| Naming::new(names).of(end));
        writeln!(
            out,
            "{:>6}  {}  {from} → {to}  {}",
            self.number,
            time_of_day(self.at.timestamp()),
            self.summary
        )?;
        self.headers.iter().try_for_each(|header| write!(out, "{header}"))
    }

    pub fn write_json(&self, out: &mut Vec<u8>, names: &Names) -> io::Result<()> {
        write_line(out, names, "frame", self.at, self)
    }
}
