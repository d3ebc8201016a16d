//! A management datagram, of which a capture may hold only the start.

use ibwatch_common::{
    layout::MadRecord,
    wire::{
        Address, Header,
        mad::{MAD_SIZE, Mad},
    },
};

use crate::analysis::{End, Moment};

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

/// A header whose end may be missing. It is read once as if zeros followed and once as if ones did:
/// the fields that were captured are those on which the two agree.
pub struct Partial<H>([H; 2]);

impl<H: Header> Partial<H> {
    pub fn new(captured: &[u8]) -> Self {
        const { assert!(H::SIZE as usize <= MAD_SIZE) };
        Self([0, 0xff].map(|filler| {
            let bytes: [u8; MAD_SIZE] = std::array::from_fn(|i| captured.get(i).copied().unwrap_or(filler));
            H::read(&bytes[..], 0).expect("the header fits a datagram")
        }))
    }

    pub fn get<T: PartialEq>(&self, field: impl Fn(&H) -> T) -> Option<T> {
        let [low, high] = self.0.each_ref().map(field);
        (low == high).then_some(low)
    }

    /// As much of a byte string as was captured.
    pub fn bytes(&self, field: impl Fn(&H) -> &[u8]) -> &[u8] {
        let [low, high] = self.0.each_ref().map(field);
        &low[..low.iter().zip(high).take_while(|(low, high)| low == high).count()]
    }
}
