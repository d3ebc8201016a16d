use core::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

use bytemuck::{Pod, Zeroable};

/// A host on any fabric: an IPv6 address or GID, an IPv4 address mapped into `::ffff:0:0/96` (as
/// RoCE GIDs map it), or an InfiniBand LID in the unassigned `::fffe:0:0/112`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

const IPV4_PREFIX: u64 = 0xffff << 32;
const LID_PREFIX: u64 = 0xfffe << 32;

impl Address {
    #[inline(always)]
    pub const fn from_ipv4(address: u32) -> Self {
        Self { high: 0, low: IPV4_PREFIX | address as u64 }
    }

    #[inline(always)]
    pub const fn from_lid(lid: u16) -> Self {
        Self { high: 0, low: LID_PREFIX | lid as u64 }
    }

    pub const fn from_bits(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    pub const fn to_bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }

    pub fn lid(self) -> Option<u16> {
        (self.high == 0 && self.low & !0xffff == LID_PREFIX).then_some(self.low as u16)
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.to_bits()).to_canonical()
    }

    /// Whether routers refuse to forward it.
    pub fn is_link_local(self) -> bool {
        match self.ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_ipv4(address.to_bits()),
            IpAddr::V6(address) => Self::from_bits(address.to_bits()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid() {
            Some(lid) => write!(f, "lid:{lid}"),
            None => self.ip().fmt(f),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads what `Display` writes.
impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("lid:") {
            Some(lid) => lid.parse().map(Self::from_lid).map_err(|_| "a LID is a number below 65536"),
            None => {
                text.parse::<IpAddr>().map(Self::from).map_err(|_| "expected an IP address, a GID, or lid:N")
            }
        }
    }
}

#[cfg(feature = "serde")]
mod as_text {
    use alloc::{borrow::Cow, string::String};

    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::Address;

    impl Serialize for Address {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(self)
        }
    }

    impl<'de> Deserialize<'de> for Address {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
        }
    }

    impl JsonSchema for Address {
        fn schema_name() -> Cow<'static, str> {
            "Address".into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({ "description": "An IP address, a GID, or `lid:N`.", "type": "string" })
        }
    }
}
