//! Dissects a management datagram.

use ibwatch_common::wire::{Header, mad::Mad};

use super::Dissected;

/// A summary and the headers. `datagram` may be cut short.
pub fn dissect(datagram: &[u8]) -> (String, Vec<Dissected>) {
    let Some(mad) = Mad::read(datagram, 0) else { return ("MAD, cut short".to_owned(), Vec::new()) };
    (format!("MAD  class {:#04x}  attribute {:#06x}", mad.class, mad.attribute), vec![Dissected::of(&mad)])
}
