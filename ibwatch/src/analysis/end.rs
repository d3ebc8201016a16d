use std::fmt;

use ibwatch_common::{layout::FlowKey, wire::Address};
use serde::{Serialize, Serializer, ser::SerializeMap};

/// One end of a connection, as far as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    pub address: Address,
    pub number: Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Number {
    Unknown,
    Qp(u32),
    /// The TCP port, on iWARP.
    Port(u16),
}

impl End {
    pub fn host(address: Address) -> Self {
        Self { address, number: Number::Unknown }
    }

    pub fn qp(address: Address, qp: u32) -> Self {
        Self { address, number: Number::Qp(qp) }
    }

    /// A BTH does not name the QP that sent it.
    pub fn source_of(key: &FlowKey) -> Self {
        let number = if key.is_iwarp() { Number::Port((key.id >> 16) as u16) } else { Number::Unknown };
        Self { address: key.source, number }
    }

    pub fn destination_of(key: &FlowKey) -> Self {
        let number = if key.is_iwarp() { Number::Port(key.id as u16) } else { Number::Qp(key.id) };
        Self { address: key.destination, number }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.number {
            Number::Unknown => self.address.to_string(),
            Number::Qp(qp) => format!("{} qp {qp}", self.address),
            Number::Port(port) => format!("{} port {port}", self.address),
        })
    }
}

impl Serialize for End {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("address", &format_args!("{}", self.address))?;
        match self.number {
            Number::Unknown => map.serialize_entry("qp", &())?,
            Number::Qp(qp) => map.serialize_entry("qp", &qp)?,
            Number::Port(port) => map.serialize_entry("port", &port)?,
        }
        map.end()
    }
}

/// Selects the connections that have a QP, perhaps of one host only, at either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpFilter {
    pub address: Option<Address>,
    pub qp: u32,
}

impl QpFilter {
    /// No filters select everything.
    pub fn selects(filters: &[Self], ends: &[End]) -> bool {
        let matches = |filter: &Self, end: &End| {
            filter.address.is_none_or(|address| address == end.address)
                && match end.number {
                    Number::Unknown => false,
                    Number::Qp(qp) => qp == filter.qp,
                    Number::Port(port) => u32::from(port) == filter.qp,
                }
        };
        filters.is_empty() || filters.iter().any(|filter| ends.iter().any(|end| matches(filter, end)))
    }
}
