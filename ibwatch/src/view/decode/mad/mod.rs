//! Dissects a management datagram.

mod cm;
mod transfer;

use std::fmt;

use ibwatch_common::wire::{
    Header,
    cm::timeout,
    mad::{MAD_SIZE, Mad, class},
    rmpp::{Layout, PAYLOAD_AT, PAYLOAD_SIZE, Rmpp, SaHeader, VendorHeader, kind},
};
pub use transfer::Ended;

use super::Dissected;
use crate::{
    model::management::names::{self, words},
    units,
};

/// A summary and the headers. `datagram` may be cut short.
pub fn dissect(datagram: &[u8]) -> (String, Vec<Dissected>) {
    let Some(mad) = Mad::read(datagram, 0) else { return ("MAD, cut short".to_owned(), Vec::new()) };
    let (class, method) = (words(names::class(mad.class)), words(names::method(mad.class, mad.method)));
    let is_cm = mad.class == class::CONNECTION_MANAGER;
    let attribute = match names::attribute(&mad) {
        None if is_cm => Some(names::cm_message(mad.attribute).to_uppercase()),
        name => name.map(words),
    };
    let error = names::error(&mad).map(words);

    let mut header = Dissected::of(&mad).meaning("class", &class).meaning("method", &method);
    for (field, meaning) in [("attribute", &attribute), ("status", &error)] {
        if let Some(meaning) = meaning {
            header = header.meaning(field, meaning);
        }
    }
    let mut line = Line { parts: Vec::new(), headers: vec![header] };
    let attribute = attribute.unwrap_or_else(|| format!("attribute {:#x}", mad.attribute));
    if is_cm {
        line.say(format_args!("CM {attribute}"));
        cm::dissect(mad.attribute, &datagram[Mad::SIZE as usize..], &mut line);
    } else {
        line.say(format_args!("MAD {class} ({:#04x})", mad.class));
        line.say(format_args!("{method}{}", if mad.response { " response" } else { "" }));
        line.say(attribute);
        line.say(format_args!("transaction {:#x}", mad.transaction_id));
    }
    line.known("status", error);
    if let Some(layout) = Layout::of(mad.class) {
        segment(datagram, layout, &mut line);
        class_header(datagram, mad.class, &mut line);
    }
    if datagram.len() < MAD_SIZE {
        line.say("cut short");
    }
    (line.parts.join("  "), line.headers)
}

struct Line {
    parts: Vec<String>,
    headers: Vec<Dissected>,
}

impl Line {
    fn say(&mut self, part: impl fmt::Display) {
        self.parts.push(part.to_string());
    }

    /// Says a value, unless the capture cut it off.
    fn known(&mut self, label: &str, value: Option<impl fmt::Display>) {
        self.parts.extend(value.map(|value| format!("{label} {value}")));
    }
}

fn segment(datagram: &[u8], layout: Layout, line: &mut Line) {
    let Some(rmpp) = Rmpp::read(datagram, Mad::SIZE) else { return };
    if !rmpp.active {
        return line.headers.push(Dissected::of(&rmpp).meaning("active", "the message is this one datagram"));
    }
    let (kind, status) = (names::rmpp_kind(rmpp.kind).to_uppercase(), words(names::rmpp_status(rmpp.status)));
    let (number, length) = (rmpp.segment, rmpp.length_or_window);
    let length = match rmpp.kind {
        kind::ACK => Some(format!("window {length}")),
        kind::DATA if rmpp.last => Some(format!("last, with {}", bytes(layout.data_in_last(length)))),
        kind::DATA if rmpp.first && length != 0 => {
            let segments = length.div_ceil(PAYLOAD_SIZE);
            let data = length.saturating_sub(segments * layout.class_header);
            Some(format!("first of {segments}, {} in all", bytes(data)))
        }
        _ => None,
    };
    match rmpp.kind {
        kind::DATA | kind::ACK => line.say(format_args!("RMPP {kind} {number}")),
        _ => line.say(format_args!("RMPP {kind}  {status} ({})", rmpp.status)),
    }
    line.parts.extend(length.clone());
    line.known(
        "breach:",
        rmpp.breach().map(|status| format!("{} ({status})", words(names::rmpp_status(status)))),
    );

    let response_time = match rmpp.response_time {
        Rmpp::NO_RESPONSE_TIME => "none given".to_owned(),
        exponent => units::duration(timeout(exponent)),
    };
    let header = Dissected::of(&rmpp).meaning("kind", kind).meaning("status", status);
    let header = header.meaning("response_time", response_time);
    line.headers.push(header.meaning("length_or_window", length.as_deref().unwrap_or("none given")));
}

fn class_header(datagram: &[u8], class: u8, line: &mut Line) {
    let at = PAYLOAD_AT as u32;
    line.headers.extend(match class {
        class::SUBNET_ADMINISTRATION => SaHeader::read(datagram, at)
            .map(|sa| Dissected::of(&sa).meaning("record_words", bytes(sa.record_size()) + " a record")),
        class::FIRST_VENDOR..=class::LAST_VENDOR => {
            VendorHeader::read(datagram, at).as_ref().map(Dissected::of)
        }
        _ => None,
    });
}

fn bytes(count: u32) -> String {
    units::count(count.into(), "byte")
}
