//! The LIDs and GIDs that stand for "none". Many machines report them at once, so they must name nobody.

use std::net::IpAddr;

use ibwatch_common::wire::Address;

/// LID 0 is reserved. Multicast follows these, and then the permissive LID, which a port has until it is given one.
const UNICAST_LIDS: std::ops::Range<u16> = 1..0xc000;
/// The low half of a GID that is made from a GUID of all ones, or from a MAC address of all zeros.
/// Virtual functions have those while nobody uses them.
const UNSET_GUIDS: [u64; 2] = [u64::MAX, 0x0200_00ff_fe00_0000];

/// Whether it can be the address of one port.
pub fn is_assigned(address: Address) -> bool {
    if let Some(lid) = address.lid() {
        return UNICAST_LIDS.contains(&lid);
    }
    match address.ip() {
        IpAddr::V4(ip) => !(ip.is_unspecified() || ip.is_broadcast() || ip.is_multicast()),
        IpAddr::V6(ip) => {
            let is_bare_prefix = ip.is_unicast_link_local() && address.low == 0;
            !(ip.is_unspecified()
                || ip.is_multicast()
                || is_bare_prefix
                || UNSET_GUIDS.contains(&address.low))
        }
    }
}

/// The one by which a port's peers most likely know it.
pub fn main_address(addresses: &[Address]) -> Option<Address> {
    addresses.iter().copied().min_by_key(|address| (address.is_link_local(), !address.ip().is_ipv4()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_for_none_or_for_many_is_no_ports_address() {
        let none = "lid:0 lid:49152 lid:65535 :: 0.0.0.0 255.255.255.255 224.0.0.1 ff12:401b:ffff::1 fe80:: \
            fe80::ffff:ffff:ffff:ffff fec0::ffff:ffff:ffff:ffff fe80::200:ff:fe00:0";
        // The last is iWARP's: a MAC address and zeros.
        let real = "lid:1 lid:49151 192.0.2.1 2001:db8::1 fe80::2:c903:0:1 200:5e00:5301::";
        for (addresses, expected) in [(none, false), (real, true)] {
            for address in addresses.split(' ') {
                assert_eq!(is_assigned(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
