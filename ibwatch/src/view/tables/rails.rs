//! The settings of a machine's ports, side by side.

use super::table::{Table, declare};
use crate::{
    model::host::{Dcb, LinkLayer, PortSettings, main_address},
    units::bit_rate,
};

pub fn table(ports: &[PortSettings]) -> Table<'_> {
    let address = |port: &PortSettings| match port.subnets.first() {
        Some(subnet) => Some(format!("{}/{}", subnet.address, subnet.prefix_length)),
        None => main_address(&port.addresses()).map(|address| address.to_string()),
    };
    let link = |layer| match layer {
        LinkLayer::Iwarp => "iWARP",
        LinkLayer::Roce => "RoCE",
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Efa => "EFA",
    };
    let acs = |port: &PortSettings| {
        let bridges = port.acs_bridges.as_ref().filter(|_| port.gpus != 0)?;
        Some(if bridges.is_empty() { "off" } else { "on" })
    };
    declare("Rails", "by name", ports)
        .row_limit(usize::MAX)
        .name("PORT", |port| port.name())
        .name("INTERFACE", |port| port.interface.clone())
        .name("DRIVER", |port| port.driver.clone())
        .name("LINK", move |port| port.link_layer.map(link))
        .name("STATE", |port| port.state.clone())
        .figure("SPEED", 0, |port| port.link_bits_per_second.map(|bits| bit_rate(bits as f64 / 8.0)))
        .name("ADDRESS", move |port| address(port))
        .figure("RoCEv2 GID", 0, |port| port.routable_gid().map(|gid| gid.index))
        .figure("MTU", 0, |port| port.mtu)
        .figure("PATH MTU", 0, |port| port.path_mtu())
        .name("PFC", |port| port.dcb.as_ref().map(Dcb::pfc))
        .name("TRUST", |port| port.dcb.as_ref().map(Dcb::trust))
        .name("PCIE", |port| {
            port.pcie
                .as_ref()
                .map(|hop| format!("{} GT/s x{}", hop.link.gigatransfers_per_second, hop.link.lanes))
        })
        .name("ACS", move |port| acs(port))
        .name("IOMMU", |port| port.iommu.clone())
        .figure("NUMA", 0, |port| port.numa_node)
        .name("FIRMWARE", |port| port.firmware.clone())
        .finish()
}
