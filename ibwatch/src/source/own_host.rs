//! The name and the addresses of this host, by which `explain` calls it.

use std::net::IpAddr;

use ibwatch_common::wire::Address;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{
    RouteNetlinkMessage,
    address::{AddressMessage, AddressMessageBuffer},
};

use super::{
    netlink::{Link, attribute, request},
    sysfs::Sysfs,
};
use crate::model::{Vantage, VantageKind, host::Instance};

/// None where the traffic need not be this host's: in a file, the demo, or a pipe on a host without RDMA.
pub fn instance(vantages: &[Vantage], is_stream: bool) -> Option<Instance> {
    let mut addresses = Vec::new();
    for vantage in vantages {
        match vantage.kind {
            VantageKind::Interface => addresses.extend(of_interface(&vantage.interface).unwrap_or_default()),
            // The ports of watched devices add theirs as they are read.
            VantageKind::Mirror | VantageKind::Host | VantageKind::Sflow => {}
            VantageKind::Capture if is_stream => {
                let ports = Sysfs::default().devices().into_iter().flat_map(|device| device.ports);
                addresses.extend(ports.flat_map(|port| port.gids).map(|gid| gid.address));
                addresses.first()?;
            }
            _ => return None,
        }
    }
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Some(Instance { host_name, addresses: Vec::new() }.with(addresses))
}

fn of_interface(name: &str) -> Option<Vec<Address>> {
    const IFA_ADDRESS: u16 = 1;
    const IFA_LOCAL: u16 = 2;
    let index = Link::named(name).ok()?.index;
    let replies = request(RouteNetlinkMessage::GetAddress(AddressMessage::default()), NLM_F_DUMP).ok()?;
    let own = |reply: &Vec<u8>| {
        let message =
            AddressMessageBuffer::new_checked(reply).ok().filter(|message| message.index() == index)?;
        // On a point-to-point link the second is the peer's.
        let bytes = [IFA_LOCAL, IFA_ADDRESS].iter().find_map(|&kind| attribute(message.payload(), kind))?;
        let short = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
        short.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok().map(Address::from)
    };
    Some(replies.iter().filter_map(own).collect())
}
