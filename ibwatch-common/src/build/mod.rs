//! The frame builder behind the tests, the demo and the benchmarks. It packs the same field tables
//! that the parser unpacks.

mod iwarp;
mod mad;
pub mod nvme;
mod packet;
mod path;
mod roce;
mod sflow;

use alloc::vec::Vec;

pub use iwarp::{IwarpConnection, TcpSender, fpdu};
pub use mad::{Datagram, Handshake, Segmenter};
pub use packet::Packet;
pub use path::{Path, Tunnel};
pub use roce::{Connection, Exchange};
pub use sflow::SflowAgent;

use crate::wire::Header;

/// Bytes that headers are appended to.
pub trait Append {
    fn and(self, header: &impl Header) -> Self;
    fn and_bytes(self, bytes: &[u8]) -> Self;
}

impl Append for Vec<u8> {
    fn and(self, header: &impl Header) -> Self {
        self.and_bytes(header.pack().as_ref())
    }

    fn and_bytes(mut self, bytes: &[u8]) -> Self {
        self.extend_from_slice(bytes);
        self
    }
}
