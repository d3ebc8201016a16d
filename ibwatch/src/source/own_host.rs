//! The name and the addresses of this host, by which `explain` calls it.

use super::{
    netlink::{self, Link},
    sysfs::Sysfs,
};
use crate::model::{Vantage, VantageKind, host::Instance};

/// None where the traffic need not be this host's: in a file, the demo, or a pipe on a host without RDMA.
pub fn instance(vantages: &[Vantage], is_stream: bool) -> Option<Instance> {
    let mut addresses = Vec::new();
    for vantage in vantages {
        match vantage.kind {
            VantageKind::Interface => {
                let index = Link::named(&vantage.interface).ok().map(|link| link.index);
                addresses.extend(
                    netlink::addresses().iter().filter(|own| Some(own.index) == index).map(|own| own.address),
                );
            }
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
