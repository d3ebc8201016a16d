//! Requests to the kernel's routing netlink, and what ibwatch needs to know of a link.
//!
//! Replies are read attribute by attribute, so that one which a newer kernel has changed does no harm.

use std::{io, net::IpAddr};

use ibwatch_common::wire::Address;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage,
    NlasIterator,
};
use netlink_packet_route::{
    RouteNetlinkMessage,
    address::{AddressMessage, AddressMessageBuffer},
    link::{LinkAttribute, LinkMessage, LinkMessageBuffer},
};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

/// Sends a request, and returns the payloads of its replies.
pub fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<Vec<u8>>> {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    exchange(NETLINK_ROUTE, &bytes)
}

/// The same for a type of message that the library does not know.
pub fn raw_request(kind: u16, payload: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let mut bytes = [&[0; size_of::<libc::nlmsghdr>()], payload].concat();
    let length = bytes.len() as u32;
    let mut message = NetlinkBuffer::new(&mut bytes);
    message.set_length(length);
    message.set_message_type(kind);
    message.set_flags(NLM_F_REQUEST | NLM_F_ACK);
    exchange(NETLINK_ROUTE, &bytes)
}

/// The same for any netlink protocol. The request must be a dump, or ask for an acknowledgement.
pub fn exchange(protocol: isize, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let socket = Socket::new(protocol)?;
    socket.send(request, 0)?;

    let mut replies = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while let Ok(reply) = NetlinkBuffer::new_checked(rest) {
            if matches!(reply.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                let code = reply.payload().first_chunk().copied().map_or(0, i32::from_ne_bytes);
                return if code < 0 { Err(io::Error::from_raw_os_error(-code)) } else { Ok(replies) };
            }
            replies.push(reply.payload().to_vec());
            rest = rest.get((reply.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The value of attribute `kind` among `attributes`.
pub fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    NlasIterator::new(attributes)
        .map_while(Result::ok)
        .find(|found| found.kind() == kind)
        .map(|found| found.value().to_vec())
}

pub fn ip_address(bytes: &[u8]) -> Option<Address> {
    let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(Address::from)
}

pub struct InterfaceAddress {
    pub index: u32,
    pub address: Address,
    pub prefix_length: u8,
}

/// Of all interfaces.
pub fn addresses() -> Vec<InterfaceAddress> {
    const IFA_ADDRESS: u16 = 1;
    const IFA_LOCAL: u16 = 2;
    let own = |reply: &Vec<u8>| {
        let message = AddressMessageBuffer::new_checked(reply).ok()?;
        // On a point-to-point link the second is the peer's.
        let bytes = [IFA_LOCAL, IFA_ADDRESS].iter().find_map(|&kind| attribute(message.payload(), kind))?;
        Some(InterfaceAddress {
            index: message.index(),
            address: ip_address(&bytes)?,
            prefix_length: message.prefix_len(),
        })
    };
    let replies = request(RouteNetlinkMessage::GetAddress(AddressMessage::default()), NLM_F_DUMP);
    replies.unwrap_or_default().iter().filter_map(own).collect()
}

/// Hears of interfaces that are deleted, or leave the namespace. Their index does not tell: the next may get it.
pub struct Deletions(Socket);

impl Deletions {
    pub fn subscribe() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Since the last call.
    pub fn include(&self, index: u32) -> bool {
        let mut is_deleted = false;
        loop {
            let datagram = match self.0.recv_from_full() {
                Ok((datagram, _)) => datagram,
                // Some update was lost, and the rest follows.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => continue,
                Err(_) => return is_deleted,
            };
            let Ok(message) = NetlinkBuffer::new_checked(&datagram) else { continue };
            // A bridge announces a port that leaves it in the same way, under its own family.
            is_deleted |= message.message_type() == libc::RTM_DELLINK
                && LinkMessageBuffer::new_checked(message.payload())
                    .is_ok_and(|link| link.interface_family() == 0 && link.link_index() == index);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub index: u32,
    pub mac: Option<u64>,
    pub is_up: bool,
    pub has_xdp: bool,
    pub is_bridge_port: bool,
}

impl Link {
    pub fn named(name: &str) -> io::Result<Self> {
        const IFLA_XDP_ATTACHED: u16 = 2;
        const IFLA_INFO_SLAVE_KIND: u16 = 4;
        if name.len() >= libc::IFNAMSIZ {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let mut message = LinkMessage::default();
        message.attributes.push(LinkAttribute::IfName(name.to_owned()));
        let reply = request(RouteNetlinkMessage::GetLink(message), 0)?.pop().unwrap_or_default();
        let link = LinkMessageBuffer::new_checked(&reply).map_err(io::Error::other)?;
        let nested = |outer, inner| attribute(&attribute(link.payload(), outer)?, inner);
        let mac = attribute(link.payload(), libc::IFLA_ADDRESS).filter(|mac| mac.len() == 6);
        Ok(Self {
            name: name.to_owned(),
            index: link.link_index(),
            mac: mac.map(|mac| mac.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))),
            is_up: link.flags() & libc::IFF_UP as u32 != 0,
            has_xdp: nested(libc::IFLA_XDP, IFLA_XDP_ATTACHED).is_some_and(|mode| mode != [0]),
            is_bridge_port: nested(libc::IFLA_LINKINFO, IFLA_INFO_SLAVE_KIND)
                .is_some_and(|kind| kind.starts_with(b"bridge") || kind.starts_with(b"openvswitch")),
        })
    }
}
