//! Reads how the ports and their machine are set up. It changes nothing, and what it cannot read stays unknown.

mod dcb;
mod owners;
mod pci;
mod subnets;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use pci::{Acs, Gpus};

use crate::{
    model::host::{Gid, Owner, PortSettings},
    source::sysfs::{Device, Port, Sysfs, read},
};

pub struct SettingsReader {
    sysfs: Sysfs,
    /// The kernel's `/proc`, or a tree shaped like it.
    proc: PathBuf,
    /// Elsewhere ACS and the IOMMU are needed, and the bridges are made up.
    is_bare_x86: bool,
    gpus: Gpus,
    acs: Acs,
}

impl SettingsReader {
    pub fn new(sysfs: Sysfs) -> Self {
        Self::with_proc(sysfs, "/proc".into())
    }

    fn with_proc(sysfs: Sysfs, proc: PathBuf) -> Self {
        let flags = owners::field(&proc.join("cpuinfo"), "flags");
        let is_bare_x86 = flags.is_some_and(|flags| flags.split(' ').all(|flag| flag != "hypervisor"));
        Self { gpus: Gpus::of(&sysfs), acs: Acs::default(), is_bare_x86, sysfs, proc }
    }

    /// Each device comes with the processes that have QPs on it.
    pub fn read<'a>(
        &mut self,
        devices: impl IntoIterator<Item = (&'a Device, &'a [Owner])>,
    ) -> Vec<PortSettings> {
        let (routing, mut rows) = (subnets::Routing::read(), Vec::new());
        for (device, owners) in devices {
            let card = self.of_card(device, owners);
            // A host may have hundreds of virtual functions that nobody uses.
            let ports = device.ports.iter().filter(|port| !device.is_virtual || port.state == "active");
            rows.extend(ports.map(|port| self.of_port(device, port, &routing, card.clone())));
        }
        rows
    }

    /// As a job would find them that this process started.
    pub fn read_before_a_job(&mut self, devices: &[Device]) -> Vec<PortSettings> {
        let rows = self.read(devices.iter().map(|device| (device, &[][..])));
        let limit = owners::own_limit(&self.proc);
        rows.into_iter().map(|row| PortSettings { locked_memory_limit: limit.clone(), ..row }).collect()
    }

    fn of_card(&mut self, device: &Device, owners: &[Owner]) -> PortSettings {
        let folder = self.sysfs.device_folder(&device.name);
        let mut row = PortSettings {
            device: device.name.clone(),
            driver: device.driver.clone(),
            locked_memory_limit: owners
                .iter()
                .find_map(|owner| owners::nearly_reached_limit(&self.proc, owner)),
            ..PortSettings::default()
        };
        // A software device's `device` is no card of its own.
        let Some(card) = folder.join("device").canonicalize().ok().filter(|_| device.offloads()) else {
            return row;
        };
        (row.board, row.firmware) = (read(folder.join("board_id")), read(folder.join("fw_ver")));
        (row.gpus, row.has_gpu_direct) = (self.gpus.count(), self.gpus.can_lend_memory(&self.sysfs));
        row.pcie = pci::narrowest_hop(&card, self.is_bare_x86);
        row.numa_node = read(card.join("numa_node")).and_then(|node| node.parse().ok());
        row.distant_owner = owners.iter().find(|owner| owners::is_distant(&self.proc, owner, &card)).cloned();
        if self.is_bare_x86 {
            row.is_bare_x86 = true;
            row.acs_bridges = self.acs.redirecting(self.gpus.bridges_towards(&card));
            row.iommu = read(card.join("iommu_group/type"));
        }
        row
    }

    fn of_port(
        &self,
        device: &Device,
        port: &Port,
        routing: &subnets::Routing,
        card: PortSettings,
    ) -> PortSettings {
        let ethernet = if port.is_ethernet { &port.interfaces[..] } else { &[] };
        let gids =
            port.gids.iter().map(|gid| Gid { index: gid.index, address: gid.address, is_v1: gid.is_v1 });
        let subnets =
            ethernet.iter().flat_map(|interface| routing.subnets(interface, &self.sysfs, &self.proc));
        let lowest = ethernet.first().and_then(|interface| self.sysfs.cards_under(interface).pop_first());
        PortSettings {
            port: port.number,
            link_layer: Some(device.link_layer(port)),
            state: port.state.clone(),
            link_bits_per_second: port.bits_per_second,
            lid: port.lid,
            gids: gids.take(PortSettings::LIST_LIMIT).collect(),
            interface: port.interfaces.first().cloned(),
            mtu: ethernet.first().and_then(|name| read(self.sysfs.interface(name).join("mtu"))?.parse().ok()),
            subnets: subnets.take(PortSettings::LIST_LIMIT).collect(),
            dcb: lowest.filter(|_| device.offloads()).and_then(|card| dcb::of(&card)),
            ..card
        }
    }
}
