//! A management datagram, of which a capture may hold only the start.

use ibwatch_common::{
    layout::MadRecord,
    wire::{Address, Header, mad::Mad},
};

use crate::model::{End, Moment, management::Partial};

pub struct Datagram<'a> {
    pub at: Moment,
    pub route: Route,
    /// The QPs that send and receive it.
    pub ends: [End; 2],
    pub header: Mad,
    pub bytes: &'a [u8],
}

/// Between which hosts a datagram travels, and which way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub protocol: u32,
    pub from: Address,
    pub to: Address,
}

impl Route {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl<'a> Datagram<'a> {
    pub fn new(record: &'a MadRecord, at: Moment) -> Option<Self> {
        let (key, bytes) = (&record.head.key, record.datagram());
        let route = Route { protocol: key.protocol, from: key.source, to: key.destination };
        let ends = [End::qp(key.source, record.source_qp), End::destination_of(key)];
        Some(Self { at, route, ends, header: Mad::read(bytes, 0)?, bytes })
    }

    /// What follows the MAD header.
    pub fn body<H: Header>(&self) -> Partial<H> {
        Partial::new(&self.bytes[Mad::SIZE as usize..])
    }
}
