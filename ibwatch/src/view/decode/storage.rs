//! Dissects the storage commands and completions that the parser has found in a frame.

use std::fmt::Write;

use ibwatch_common::{
    layout::CommandRecord,
    wire::storage::{Message, kind},
};

use super::{Dissected, Parsed};
use crate::{
    model::storage::{CommandDetails, sense},
    view::wording::storage::{command, status},
};

/// What to add to the frame's summary, and the headers that their parsers have read.
pub fn dissect(parsed: &Parsed<'_>) -> (String, Vec<Dissected>) {
    let (mut summary, mut headers) = (String::new(), Vec::new());
    for record in parsed.commands {
        let _ = write!(summary, "  [{}]", describe(record).unwrap_or_default());
        let own = record.at..record.at + u32::from(record.message.header_length);
        let read = parsed.headers.iter().filter(|(_, at)| own.contains(at));
        headers.extend(read.filter_map(|&(table, at)| Dissected::at(table, parsed.bytes, at)));
    }
    if let Some(nqn) = parsed.nqn {
        let _ = write!(summary, "  [subsystem {}]", nqn.escape_ascii());
    }
    (summary, headers)
}

fn describe(record: &CommandRecord) -> Option<String> {
    let (protocol, message) = (record.protocol()?, &record.message);
    let (title, id) = (protocol.title(), message.id);
    Some(match message.kind {
        kind::CUT => format!("{title}, cut off"),
        kind::COMMAND => {
            format!("{title} {}, id {id:#x}", command(protocol, &CommandDetails::of(protocol, message)))
        }
        _ if message.has(Message::ENCRYPTED) => format!("{title} completion, id {id:#x}: encrypted"),
        _ if message.has(Message::INCOMPLETE) => format!("{title} completion, id {id:#x}: cut off"),
        _ if message.status == 0 => format!("{title} completion, id {id:#x}"),
        _ => {
            let name = protocol.status_name(message.status, message.detail);
            format!(
                "{title} completion, id {id:#x}: {}",
                status(protocol, message.status, name, sense(message.detail))
            )
        }
    })
}
