//! A header's fields, by name and with their meanings.

use std::{fmt, net::Ipv4Addr};

use ibwatch_common::wire::{
    Address, Header,
    network::{ROCE_V2_PORT, ether_type, ip_protocol},
    table::{Field, Kind, Table, Value as _},
};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::model::Hex;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Value {
    Flag(bool),
    Number(u64),
    /// Too wide for a JSON number.
    Wide(Hex),
    /// An address, or bytes in hex without their trailing zeros.
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => u8::from(*flag).fmt(f),
            Self::Number(number @ ..10) => number.fmt(f),
            Self::Number(number) => write!(f, "{number} ({number:#x})"),
            Self::Wide(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub struct Dissected {
    name: &'static str,
    /// Name, value and meaning.
    fields: Vec<(&'static str, Value, Option<String>)>,
}

impl Dissected {
    /// The header that `table` describes, if `bytes` hold all of it at offset `at`.
    pub fn at(table: &'static Table, bytes: &[u8], at: u32) -> Option<Self> {
        let header = bytes.get(at as usize..)?.get(..table.size)?;
        let fields = table
            .fields
            .iter()
            .map(|field| (field.name, value(table, field, header), meaning(table, field, header)));
        Some(Self { name: table.name, fields: fields.collect() })
    }

    pub fn of<H: Header>(header: &H) -> Self {
        Self::at(H::TABLE, header.pack().as_ref(), 0)
            .unwrap_or(Self { name: H::TABLE.name, fields: Vec::new() })
    }

    /// Gives a field its meaning, which must be safe to print.
    pub fn meaning(mut self, field: &str, meaning: impl fmt::Display) -> Self {
        debug_assert!(self.fields.iter().any(|(name, ..)| *name == field), "{} has no {field}", self.name);
        self.fields
            .iter_mut()
            .filter(|(name, ..)| *name == field)
            .for_each(|field| field.2 = Some(meaning.to_string()));
        self
    }
}

fn value(table: &Table, field: &Field, header: &[u8]) -> Value {
    let is_address = matches!(field.name, "source" | "destination");
    match field.kind {
        Kind::Flag => Value::Flag(field.number(header) != 0),
        Kind::Address => Value::Text(Address::get(header, field.offset, field.width).to_string()),
        Kind::Number if is_address && table.name == "IPv4" => {
            Value::Text(Ipv4Addr::from_bits(field.number(header) as u32).to_string())
        }
        Kind::Number if is_address => Value::Text(
            field.bytes(header).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"),
        ),
        Kind::Number | Kind::LittleEndian if field.width > 32 => Value::Wide(Hex(field.number(header))),
        Kind::Number | Kind::LittleEndian => Value::Number(field.number(header)),
        Kind::Bytes => {
            let bytes = field.bytes(header);
            Value::Text(hex::encode(
                &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)],
            ))
        }
    }
}

/// The meanings of the fields below the transport. Those above have their own dissectors.
fn meaning(table: &Table, field: &Field, header: &[u8]) -> Option<String> {
    let number = (field.kind == Kind::Number).then(|| field.number(header))?;
    let name = match (table.name, field.name) {
        (_, "traffic_class") => {
            let ecn = ["not ECN-capable", "ECT(1)", "ECT(0)", "congestion experienced"][number as usize % 4];
            return Some(format!("DSCP {}, {ecn}", number >> 2));
        }
        (_, "ether_type") => match number as u16 {
            ether_type::IPV4 => "IPv4",
            ether_type::IPV6 => "IPv6",
            ether_type::VLAN | ether_type::SERVICE_VLAN => "VLAN",
            ether_type::ROCE_V1 => "RoCEv1",
            _ => return None,
        },
        ("LRH", "next_header") => ["raw", "IP", "BTH", "GRH"][number as usize % 4],
        ("IPv4", "protocol") | (_, "next_header") => match number as u8 {
            ip_protocol::TCP => "TCP",
            ip_protocol::UDP => "UDP",
            ip_protocol::GRE => "GRE",
            ip_protocol::INFINIBAND => "BTH",
            _ => return None,
        },
        ("UDP", "destination_port") if number == u64::from(ROCE_V2_PORT) => "RoCEv2",
        ("ERSPAN III", "granularity") => ["100 µs", "100 ns", "IEEE 1588", "custom"][number as usize % 4],
        _ => return None,
    };
    Some(name.to_owned())
}

impl fmt::Display for Dissected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "        {}", self.name)?;
        self.fields.iter().try_for_each(|(name, value, meaning)| match meaning {
            Some(meaning) => writeln!(f, "          {name:<22}{value}: {meaning}"),
            None => writeln!(f, "          {name:<22}{value}"),
        })
    }
}

impl Serialize for Dissected {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct InOrder<T>(Vec<(&'static str, T)>);
        impl<T: Serialize> Serialize for InOrder<T> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
            }
        }
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("name", self.name)?;
        map.serialize_entry(
            "fields",
            &InOrder(self.fields.iter().map(|(name, value, _)| (*name, value)).collect()),
        )?;
        let meanings = self.fields.iter().filter_map(|(name, _, meaning)| Some((*name, meaning.as_ref()?)));
        map.serialize_entry("meanings", &InOrder(meanings.collect()))?;
        map.end()
    }
}
