//! Addresses as the kernel lays them out.

use std::net::IpAddr;

use ibwatch_common::wire::Address;

use crate::model::host::{Socket, is_assigned};

const AF_IB: i32 = 27;

/// None unless it names a port.
pub fn gid(bytes: [u8; 16]) -> Option<Address> {
    assigned(Address::from_bits(u128::from_be_bytes(bytes)))
}

/// None unless it names a port.
pub fn lid(number: u16) -> Option<Address> {
    assigned(Address::from_lid(number))
}

fn assigned(address: Address) -> Option<Address> {
    is_assigned(address).then_some(address)
}

/// A `sockaddr`, unless it is empty.
pub fn socket(bytes: &[u8]) -> Option<Socket> {
    let &[family @ .., high, low] = bytes.first_chunk::<4>()?;
    let port = Some(u16::from_be_bytes([high, low])).filter(|&port| port != 0);
    let long = || gid(*bytes.get(8..)?.first_chunk()?);
    match u16::from_ne_bytes(family).into() {
        libc::AF_INET => {
            Some(Socket { address: assigned(IpAddr::from(*bytes[4..].first_chunk::<4>()?).into())?, port })
        }
        libc::AF_INET6 => Some(Socket { address: long()?, port }),
        AF_IB => Some(Socket { address: long()?, port: None }),
        _ => None,
    }
}
