use bytemuck::{Pod, Zeroable};

use super::{network::ether_type, tunnel::gre_type};

/// The header that a frame starts with, as an EtherType.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Link(pub u16);

impl Link {
    pub const ETHERNET: Self = Self(gre_type::ETHERNET);
    /// No EtherType is this small.
    pub const INFINIBAND: Self = Self(1);

    /// For a bare IP packet that starts with `first_byte`.
    #[inline(always)]
    pub const fn ip(first_byte: u8) -> Self {
        Self(if first_byte >> 4 == 6 { ether_type::IPV6 } else { ether_type::IPV4 })
    }
}
