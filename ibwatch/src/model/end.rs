//! Who is talking: ends of connections, and pairs of hosts.

use std::borrow::Cow;

use ibwatch_common::{
    layout::{FlowKey, Protocol, Transport},
    wire::Address,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::Name;

/// One end of a connection, as far as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "EndKeys", into = "EndKeys")]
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
        let number = match key.transport() {
            Some(Transport::Tcp) => Number::Port((key.id >> 16) as u16),
            Some(Transport::Bth) | None => Number::Unknown,
        };
        Self { address: key.source, number }
    }

    pub fn destination_of(key: &FlowKey) -> Self {
        let number = match key.transport() {
            Some(Transport::Tcp) => Number::Port(key.id as u16),
            Some(Transport::Bth) => Number::Qp(key.id),
            None => Number::Unknown,
        };
        Self { address: key.destination, number }
    }
}

/// One end of a connection: a QP, which is null if it is unknown, or on iWARP a TCP port.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum EndKeys {
    Port {
        address: Address,
        port: u16,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<Name>,
    },
    Qp {
        address: Address,
        qp: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<Name>,
    },
}

impl From<End> for EndKeys {
    fn from(End { address, number }: End) -> Self {
        // The view that writes the JSON adds the name.
        let name = None;
        match number {
            Number::Unknown => Self::Qp { address, qp: None, name },
            Number::Qp(qp) => Self::Qp { address, qp: Some(qp), name },
            Number::Port(port) => Self::Port { address, port, name },
        }
    }
}

impl From<EndKeys> for End {
    fn from(keys: EndKeys) -> Self {
        match keys {
            EndKeys::Port { address, port, .. } => Self { address, number: Number::Port(port) },
            EndKeys::Qp { address, qp, .. } => {
                Self { address, number: qp.map_or(Number::Unknown, Number::Qp) }
            }
        }
    }
}

impl JsonSchema for End {
    fn schema_name() -> Cow<'static, str> {
        "End".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        EndKeys::json_schema(generator)
    }
}

/// The evidence that two flows are the directions of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PairedBy {
    Handshake,
    /// The host's table of QPs.
    Host,
    SourcePort,
    Psn,
    /// A guess, from the order of the responses.
    Order,
}

/// One direction between two hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hosts {
    pub source: Address,
    pub destination: Address,
    /// None for the traffic of all flows that found no room in the tables.
    pub protocol: Option<Protocol>,
}

impl Hosts {
    pub fn of(key: &FlowKey) -> Self {
        Self { source: key.source, destination: key.destination, protocol: key.protocol() }
    }

    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    pub fn ends(self) -> [End; 2] {
        [self.source, self.destination].map(End::host)
    }
}

/// Selects the connections that have a QP, perhaps of one host only, at either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
