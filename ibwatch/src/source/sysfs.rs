//! RDMA devices as sysfs describes them, and which of them stand behind an interface.

use std::{
    collections::BTreeSet,
    fs,
    net::Ipv6Addr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ibwatch_common::wire::Address;

use crate::model::{
    host::{Capability, LinkLayer, PortInfo, is_assigned},
    time::SECOND,
};

/// A GID table has up to thousands of slots, which the kernel fills from the start.
const EMPTY_GID_RUN: usize = 16;
/// What `type` says of an IPoIB interface.
const ARPHRD_INFINIBAND: &str = "32";

/// The kernel's `/sys`, or a tree shaped like it.
#[derive(Clone, Debug)]
pub struct Sysfs(pub PathBuf);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// `rxe` or `siw`; else that of the card, such as `mlx5_core`.
    pub driver: Option<String>,
    pub is_iwarp: bool,
    /// A virtual function or a subfunction, as its host sees it. A guest cannot tell.
    pub is_virtual: bool,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u32,
    pub path: PathBuf,
    pub state: String,
    pub is_ethernet: bool,
    pub bits_per_second: Option<u64>,
    pub lid: Option<u16>,
    /// Its card's interface is in another network namespace.
    pub is_lent: bool,
    /// The one that it is bound to comes first.
    pub interfaces: Vec<String>,
    pub gids: Vec<Gid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: usize,
    pub address: Address,
    /// As opposed to RoCEv2. On InfiniBand and iWARP it means nothing.
    pub is_v1: bool,
    pub interface: Option<String>,
}

/// What a name on the command line stands for.
#[derive(Debug)]
pub struct Target {
    pub name: String,
    /// Where the packet probe goes.
    pub interfaces: Vec<String>,
    pub devices: Vec<Device>,
}

/// A name from the kernel, which may end with a zero and hold anything, as text that is safe to show.
pub(super) fn text(name: &[u8]) -> String {
    name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().to_string()
}

/// A file's one line. Many fail to read, depending on the driver and the port's state.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| text(bytes.trim_ascii()))
}

fn entries(folder: impl AsRef<Path>) -> BTreeSet<String> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| text(entry.file_name().as_bytes()))
        .collect()
}

impl Default for Sysfs {
    fn default() -> Self {
        Self("/sys".into())
    }
}

impl Sysfs {
    pub fn devices(&self) -> Vec<Device> {
        self.device_names().iter().filter_map(|name| self.device(name)).collect()
    }

    pub(super) fn device_names(&self) -> BTreeSet<String> {
        entries(self.0.join("class/infiniband"))
    }

    pub(super) fn device_folder(&self, name: &str) -> PathBuf {
        self.0.join("class/infiniband").join(name)
    }

    /// The name of the file under /dev/infiniband through which processes use a device.
    pub(super) fn verbs_file(&self, device: &str) -> Option<String> {
        let folder = self.0.join("class/infiniband_verbs");
        entries(&folder)
            .into_iter()
            .find(|file| read(folder.join(file).join("ibdev")).is_some_and(|name| name == device))
    }

    pub fn device(&self, name: &str) -> Option<Device> {
        let path = self.device_folder(name);
        let is_iwarp = read(path.join("node_type"))?.ends_with("RNIC");
        // A software device has no card, or borrows that of its interface.
        let driver = if read(path.join("node_desc")).is_some_and(|words| words.starts_with("Software iWARP"))
        {
            Some("siw".to_owned())
        } else if path.join("parent").exists() {
            Some("rxe".to_owned())
        } else {
            let link = fs::read_link(path.join("device/driver")).ok();
            link.and_then(|link| Some(text(link.file_name()?.as_bytes())))
        };
        let numbers: BTreeSet<u32> =
            entries(path.join("ports")).iter().filter_map(|port| port.parse().ok()).collect();
        let mut device =
            Device { name: name.to_owned(), driver, is_iwarp, is_virtual: false, ports: Vec::new() };
        // A software device's `device` is no card of its own.
        let card = Some(path.join("device")).filter(|_| device.offloads());
        let has = |entry| card.as_ref().is_some_and(|card| card.join(entry).symlink_metadata().is_ok());
        device.is_virtual = has("physfn") || has("sfnum");
        // This folder shows only the interfaces of the reader's namespace.
        let is_lent = has("net") && entries(path.join("device/net")).is_empty();
        device.ports = numbers.into_iter().map(|number| port(&path, number, is_lent)).collect();
        Some(device)
    }

    pub fn interfaces(&self) -> BTreeSet<String> {
        entries(self.0.join("class/net"))
    }

    pub fn interface(&self, name: &str) -> PathBuf {
        self.0.join("class/net").join(name)
    }

    /// An interface's name wins over a device's. One that is neither is left for the packet probe to refuse.
    pub fn target(&self, name: &str, all: &[Device]) -> Target {
        let named = all.iter().find(|device| device.name == name).filter(|_| !self.interface(name).exists());
        let (mut interfaces, devices) = if let Some(device) = named {
            (
                device.ports.iter().filter_map(|port| port.interfaces.first().cloned()).collect(),
                vec![device.clone()],
            )
        } else {
            let cards = self.cards_under(name);
            let is_behind =
                |port: &Port| port.interfaces.iter().any(|own| !self.cards_under(own).is_disjoint(&cards));
            (
                vec![name.to_owned()],
                all.iter().filter(|device| device.ports.iter().any(is_behind)).cloned().collect(),
            )
        };
        // IPoIB has no Ethernet frames, and no RDMA passes through it.
        interfaces.retain(|name| {
            read(self.interface(name).join("type")).is_none_or(|kind| kind != ARPHRD_INFINIBAND)
        });
        Target { name: name.escape_debug().to_string(), interfaces, devices }
    }

    /// Whether a device behind the interface keeps its RDMA traffic from the kernel.
    pub fn is_offloaded(&self, interface: &str) -> bool {
        self.target(interface, &self.devices()).devices.iter().any(Device::offloads)
    }

    /// The interfaces at the bottom of a stack of VLANs, bonds and bridges.
    pub fn cards_under(&self, interface: &str) -> BTreeSet<String> {
        let (mut cards, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), vec![interface.to_owned()]);
        while let Some(name) = open.pop() {
            let links = entries(self.interface(&name));
            let lowers: Vec<_> =
                links.iter().filter_map(|link| link.strip_prefix("lower_")).map(str::to_owned).collect();
            if lowers.is_empty() {
                cards.insert(name);
            }
            open.extend(lowers.into_iter().filter(|lower| seen.insert(lower.clone())));
        }
        cards
    }
}

fn port(device: &Path, number: u32, is_lent: bool) -> Port {
    let path = device.join(format!("ports/{number}"));
    let is_ethernet = read(path.join("link_layer")).is_some_and(|layer| layer == "Ethernet");
    let gids = gids(&path, is_ethernet);
    let mut interfaces: Vec<_> = read(device.join("parent")).into_iter().collect();
    // A pod's name for its interface may be that of another card here.
    for name in gids.iter().filter(|_| !is_lent).filter_map(|gid| gid.interface.clone()) {
        if !interfaces.contains(&name) {
            interfaces.push(name);
        }
    }
    // InfiniBand's GIDs name no interface, and a port that is down may have none.
    if interfaces.is_empty() {
        let net = device.join("device/net");
        let is_only_port = entries(device.join("ports")).len() == 1;
        let port_of =
            |name: &String| read(net.join(name).join("dev_port"))?.parse::<u32>().ok()?.checked_add(1);
        interfaces
            .extend(entries(&net).into_iter().filter(|name| is_only_port || port_of(name) == Some(number)));
    }
    // "4: ACTIVE", and "100 Gb/sec (4X EDR)".
    let state = read(path.join("state")).and_then(|state| Some(state.split_once(": ")?.1.to_lowercase()));
    let gigabits = read(path.join("rate")).and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok());
    let lid = read(path.join("lid")).and_then(|lid| u16::from_str_radix(lid.strip_prefix("0x")?, 16).ok());
    // Until the subnet manager has configured a port, a LID from earlier may be another's.
    let is_configured = !is_ethernet && !matches!(state.as_deref(), Some("down" | "init"));
    Port {
        number,
        state: state.unwrap_or_else(|| "unknown".to_owned()),
        is_ethernet,
        bits_per_second: gigabits.map(|gigabits| (gigabits * 1e9) as u64).filter(|&rate| rate != 0),
        lid: lid.filter(|&lid| is_configured && is_assigned(Address::from_lid(lid))),
        is_lent,
        interfaces,
        gids,
        path,
    }
}

fn gids(port: &Path, is_ethernet: bool) -> Vec<Gid> {
    // On InfiniBand an unused slot has the subnet's prefix, whichever that is. iWARP's GID ends with zeros too.
    let is_used = |address: &Address| is_assigned(*address) && (is_ethernet || address.low != 0);
    let mut gids: Vec<Gid> = Vec::new();
    for index in 0..=usize::from(u16::MAX) {
        let address = read(port.join(format!("gids/{index}"))).and_then(|gid| gid.parse::<Ipv6Addr>().ok());
        if let Some(address) = address.map(|ip| Address::from_bits(ip.to_bits())).filter(is_used) {
            gids.push(Gid {
                index,
                address,
                is_v1: read(port.join(format!("gid_attrs/types/{index}")))
                    .is_some_and(|kind| kind.ends_with("v1")),
                interface: read(port.join(format!("gid_attrs/ndevs/{index}"))),
            });
        } else if index >= gids.last().map_or(0, |gid| gid.index) + EMPTY_GID_RUN {
            break;
        }
    }
    gids
}

impl Device {
    pub fn offloads(&self) -> bool {
        !matches!(self.driver.as_deref(), Some("rxe" | "siw"))
    }

    pub fn is_mlx5(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| driver.starts_with("mlx5"))
    }

    pub fn is_rxe(&self) -> bool {
        self.driver.as_deref() == Some("rxe")
    }

    /// The first, unless a number is given.
    pub fn port(&self, number: Option<u32>) -> Option<&Port> {
        self.ports.iter().find(|port| number.is_none_or(|number| number == port.number))
    }

    pub fn gid(&self, port: Option<u32>, index: u8) -> Option<Address> {
        Some(self.port(port)?.gids.iter().find(|gid| gid.index == usize::from(index))?.address)
    }

    pub fn link_layer(&self, port: &Port) -> LinkLayer {
        match self.driver.as_deref() {
            Some("efa") => LinkLayer::Efa,
            _ if self.is_iwarp => LinkLayer::Iwarp,
            _ if port.is_ethernet => LinkLayer::Roce,
            _ => LinkLayer::InfiniBand,
        }
    }

    /// The command that brings a port's packets to ibwatch. libpcap's RDMA sniffer needs a kind of
    /// flow steering that only the ConnectX drivers have.
    pub fn sniffer(&self, port: &Port) -> Option<String> {
        let source = match self.driver.as_deref()? {
            "rxe" | "siw" => "any".to_owned(),
            driver if !driver.starts_with("mlx") => return None,
            _ if port.number == 1 => self.name.clone(),
            _ => format!("{}:{}", self.name, port.number),
        };
        Some(format!("sudo tcpdump -i {source} -w - | ibwatch --read -"))
    }

    pub(super) fn info(&self, port: &Port) -> PortInfo {
        PortInfo {
            device: self.name.clone(),
            port: port.number,
            driver: self.driver.clone(),
            offloads: self.offloads(),
            interface: port.interfaces.first().cloned(),
            state: port.state.clone(),
            link_bits_per_second: port.bits_per_second,
            link_layer: Some(self.link_layer(port)),
            capability: Capability::default(),
            is_virtual: self.is_virtual,
            is_lent: port.is_lent,
            // `bnxt_re` has the card write them into memory once a second.
            refresh_period: self
                .driver
                .as_deref()
                .filter(|driver| driver.starts_with("bnxt"))
                .map(|_| SECOND),
            addresses: port
                .gids
                .iter()
                .map(|gid| gid.address)
                .chain(port.lid.map(Address::from_lid))
                .collect(),
            sniffer: self.sniffer(port),
        }
    }
}
