//! Modelled trees and messages: no test has had a PCIe switch, a GPU or a card with DCB at hand.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use netlink_packet_core::{DefaultNla, Emitable};
use tempfile::TempDir;

use super::{SettingsReader, dcb};
use crate::{
    model::host::{Owner, PortSettings},
    source::sysfs::Sysfs,
};

const ROOT_PORT: &str = "0000:00:01.0";
const SWITCH: &str = "0000:00:01.0/0000:01:00.0";
const CARD: &str = "0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0";
const GPU: &str = "0000:00:01.0/0000:01:00.0/0000:02:04.0/0000:04:00.0";
/// The control register with source validation, both redirects and upstream forwarding, as Linux sets it beside an IOMMU.
const ACS_ON: u16 = 0x1d;

/// A card and a GPU behind one switch, on bare metal, with everything in order.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        for function in [CARD, GPU].into_iter().flat_map(|leaf| Path::new(leaf).ancestors().take(4)) {
            let function = function.to_str().unwrap();
            machine.function(function, &[("vendor", "0x1000"), ("class", "0x060400")]).acs(function, 0);
            machine.link(function, "max", "32.0", "16").link(function, "current", "32.0", "16");
        }
        machine.function(GPU, &[("vendor", "0x10de"), ("class", "0x030200")]);
        machine.function(
            CARD,
            &[("iommu_group/type", "identity"), ("numa_node", "0"), ("local_cpus", "00000000,0000ffff")],
        );
        let device = [("node_type", "1: CA"), ("fw_ver", "28.39.1002"), ("ports/1/state", "4: ACTIVE")];
        machine.write("sys/class/infiniband/mlx5_0", &device).write("sys/module/nvidia", &[("taint", "OE")]);
        machine
            .write("proc", &[("cpuinfo", "processor\t: 0\nflags\t\t: fpu vme")])
            .write("sys/bus/pci/devices", &[("README", "")]);
        symlink(machine.folder(CARD), machine.0.path().join("sys/class/infiniband/mlx5_0/device")).unwrap();
        symlink(machine.folder(GPU), machine.0.path().join("sys/bus/pci/devices/0000:04:00.0")).unwrap();
        machine
    }

    fn folder(&self, function: &str) -> PathBuf {
        self.0.path().join("sys/devices/pci0000:00").join(function)
    }

    fn write(&self, folder: impl AsRef<Path>, files: &[(&str, &str)]) -> &Self {
        for (name, content) in files {
            let path = self.0.path().join(&folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        self
    }

    fn function(&self, function: &str, files: &[(&str, &str)]) -> &Self {
        self.write(self.folder(function), files)
    }

    fn link(&self, function: &str, which: &str, speed: &str, lanes: &str) -> &Self {
        let names = ["speed", "width"].map(|file| format!("{which}_link_{file}"));
        self.function(function, &[(&names[0], &format!("{speed} GT/s PCIe")), (&names[1], lanes)])
    }

    /// ACS is the second capability, after AER.
    fn acs(&self, bridge: &str, control: u16) -> &Self {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        config[0x148..0x14e].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0]);
        config[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
        fs::write(self.folder(bridge).join("config"), config).unwrap();
        self
    }

    fn reader(&self) -> SettingsReader {
        SettingsReader::with_proc(Sysfs(self.0.path().join("sys")), self.0.path().join("proc"))
    }

    fn read_with(&self, owners: &[Owner]) -> PortSettings {
        let mut reader = self.reader();
        let device = reader.sysfs.device("mlx5_0").unwrap();
        reader.read([(&device, owners)]).remove(0)
    }

    fn read(&self) -> PortSettings {
        self.read_with(&[])
    }
}

fn bridge_of(function: &str) -> &str {
    function.rsplit_once('/').unwrap().0
}

#[test]
fn a_sound_machine_reads_as_such() {
    let port = Machine::new().read();
    assert_eq!((port.gpus, port.has_gpu_direct, port.acs_bridges), (1, Some(true), Some(vec![])));
    assert_eq!((port.iommu.unwrap(), port.firmware.unwrap()), ("identity".into(), "28.39.1002".into()));
    assert!(!port.pcie.unwrap().is_degraded());
}

#[test]
fn acs_counts_only_between_the_card_and_a_gpu() {
    let machine = Machine::new();
    machine.acs(ROOT_PORT, ACS_ON).acs(bridge_of(CARD), 0x01);
    assert_eq!(machine.read().acs_bridges, Some(vec![]));
    machine.acs(bridge_of(CARD), ACS_ON).acs(bridge_of(GPU), 0x04);
    assert_eq!(machine.read().acs_bridges.unwrap(), ["0000:02:00.0", "0000:02:04.0"]);
}

#[test]
fn acs_is_unknown_from_the_64_bytes_that_anyone_may_read_or_from_a_list_in_a_circle() {
    let circle = [vec![0; 0x100], 0x1001_0001_u32.to_le_bytes().into()].concat();
    for config in [vec![0; 64], circle, vec![0xff; 4096]] {
        let machine = Machine::new();
        fs::write(machine.folder(bridge_of(CARD)).join("config"), config).unwrap();
        assert_eq!(machine.read().acs_bridges, None);
    }
}

#[test]
fn a_narrow_link_above_the_switch_is_found_and_a_narrow_slot_is_not_degraded() {
    let machine = Machine::new();
    machine.link(SWITCH, "current", "32.0", "4");
    let hop = machine.read().pcie.unwrap();
    assert_eq!((&*hop.device, hop.link.lanes, hop.is_degraded()), ("0000:01:00.0", 4, true));
    machine.link(ROOT_PORT, "max", "32.0", "4");
    let hop = machine.read().pcie.unwrap();
    assert_eq!((hop.link.lanes, hop.is_degraded()), (4, false));
}

#[test]
fn a_virtual_machines_bridges_and_iommu_are_not_judged() {
    let machine = Machine::new();
    machine.write("proc", &[("cpuinfo", "flags\t\t: fpu hypervisor")]).acs(bridge_of(CARD), ACS_ON);
    machine.link(SWITCH, "current", "2.5", "1").function(CARD, &[("iommu_group/type", "DMA")]);
    let port = machine.read();
    assert_eq!((port.acs_bridges, port.iommu, port.pcie.unwrap().link.lanes), (None, None, 16));
}

#[test]
fn a_storage_servers_display_is_no_gpu() {
    let machine = Machine::new();
    machine.function(GPU, &[("vendor", "0x1a03"), ("class", "0x030000")]).acs(bridge_of(CARD), ACS_ON);
    let port = machine.read();
    assert_eq!((port.gpus, port.has_gpu_direct, port.acs_bridges), (0, None, Some(vec![])));
}

#[test]
fn the_proprietary_driver_needs_a_peer_memory_module() {
    let machine = Machine::new();
    assert_eq!(machine.write("sys/module/nvidia", &[("taint", "POE")]).read().has_gpu_direct, Some(false));
    assert_eq!(
        machine.write("sys/module/nvidia_peermem", &[("taint", "OE")]).read().has_gpu_direct,
        Some(true)
    );
}

#[test]
fn an_owner_is_held_against_its_limit_and_the_cards_cpus() {
    let (machine, owner) = (Machine::new(), Owner::new("python".into(), Some(7)));
    let limits = "Limit                     Soft Limit           Hard Limit           Units\n\
        Max locked memory         8388608              8388608              bytes";
    for (pinned, capabilities, cpus, expected) in [
        (8000, "0", "00000000,00000003", (true, false)),
        (1000, "0", "ffffffff,ffff0000", (false, true)),
        (8000, "4000", "ffffffff,ffffffff", (false, false)),
    ] {
        let status = format!(
            "VmPin:\t    {pinned} kB\nCapEff:\t{capabilities:0>16}\nCpus_allowed:\t{cpus}\nCpus_allowed_list:\t0"
        );
        let port = machine
            .write("proc/7", &[("limits", limits), ("status", &status)])
            .read_with(std::slice::from_ref(&owner));
        assert_eq!((port.locked_memory_limit.is_some(), port.distant_owner.is_some()), expected, "{status}");
    }
}

#[test]
fn dcb_gives_the_priorities_that_both_ends_pause_and_the_table_of_dscps() {
    let attribute = |kind, value: &[u8]| {
        let attribute = DefaultNla::new(kind, value.to_vec());
        let mut bytes = vec![0; attribute.buffer_len()];
        attribute.emit(&mut bytes);
        bytes
    };
    let pfc = |kind, enabled| attribute(kind, &[&[8, enabled][..], &[0; 134]].concat());
    let app = |selector, priority, protocol: u16| {
        attribute(1, &[[selector, priority], protocol.to_ne_bytes()].concat())
    };
    let reply = |parts: &[Vec<u8>]| {
        [vec![0, 21, 0, 0], attribute(1, b"eth0\0"), attribute(13, &parts.concat())].concat()
    };
    let table = attribute(3, &[app(5, 3, 26), app(5, 6, 48), app(1, 3, 0x8915)].concat());

    let read = dcb::parse(&reply(&[pfc(2, 0b1_1000), table, pfc(5, 0b1000)])).unwrap();
    assert_eq!(
        (&read.pfc_priorities[..], [0, 26, 48].map(|dscp| read.dscp_priorities[dscp])),
        (&[3][..], [0, 3, 6])
    );
    let read = dcb::parse(&reply(&[pfc(2, 0b1_1000), pfc(5, 0)])).unwrap();
    assert_eq!((read.pfc(), read.trust()), ("3,4".into(), "PCP"));
    assert_eq!((dcb::parse(&reply(&[])), dcb::of("lo")), (None, None));
}
