//! How a port and its machine are set up. Field names are JSON keys, and what could not be read is null or empty.

use std::{collections::BTreeMap, fmt};

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LinkLayer, Owner, PcieLink};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortSettings {
    pub device: String,
    pub port: u32,
    pub driver: Option<String>,
    pub link_layer: Option<LinkLayer>,
    /// As in `ports`.
    pub state: String,
    pub link_bits_per_second: Option<u64>,
    /// The card's model. Cards of one model are held against each other.
    pub board: Option<String>,
    pub firmware: Option<String>,
    pub lid: Option<u16>,
    pub gids: Vec<Gid>,
    pub interface: Option<String>,
    pub mtu: Option<u32>,
    pub subnets: Vec<Subnet>,
    pub dcb: Option<Dcb>,
    pub pcie: Option<PcieHop>,
    /// Elsewhere ACS and the IOMMU are needed, so the next two are not read.
    pub is_bare_x86: bool,
    /// The PCIe bridges that redirect traffic between the card and a GPU.
    pub acs_bridges: Option<Vec<String>>,
    /// The type of its IOMMU domain.
    pub iommu: Option<String>,
    pub gpus: usize,
    /// Whether NVIDIA's driver can lend its GPUs' memory to the card.
    pub has_gpu_direct: Option<bool>,
    pub numa_node: Option<u32>,
    /// An owner of its QPs that may run on none of the card's CPUs.
    pub distant_owner: Option<Owner>,
    /// An owner of its QPs that has nearly reached its limit on locked memory. Before a job, `doctor`'s own limit.
    pub locked_memory_limit: Option<LockedMemoryLimit>,
    /// How its QPs have used it in the last minute. Null from `doctor`, which runs before there are any.
    pub uses: Option<Vec<PortUse>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gid {
    pub index: usize,
    pub address: Address,
    /// As opposed to RoCEv2. On InfiniBand and iWARP it means nothing.
    pub is_v1: bool,
}

/// An address of one of the port's interfaces, and how that interface is kept apart from others in its subnet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subnet {
    pub interface: String,
    pub address: Address,
    pub prefix_length: u8,
    pub vrf: Option<String>,
    #[serde(flatten)]
    pub arp: Arp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Arp {
    /// Both `arp_ignore` and `arp_filter` are 0.
    pub answers_for_others: bool,
    pub has_source_rule: bool,
    /// `rp_filter` is 1.
    pub filters_strictly: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dcb {
    /// Those with PFC here, and on the switch too if that tells.
    pub pfc_priorities: Vec<u8>,
    /// For each DSCP from 0 on, if the card trusts it.
    pub dscp_priorities: Vec<u8>,
}

/// The link between the card and the CPU that holds it back most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieHop {
    /// The PCI address of its lower end.
    pub device: String,
    pub link: PcieLink,
    /// What both its ends can do.
    pub possible: PcieLink,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LockedMemoryLimit {
    pub limit_bytes: u64,
    pub owner: Option<Owner>,
}

/// The connected QPs of a port that have one GID and one traffic class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortUse {
    pub gid_index: Option<u8>,
    pub traffic_class: Option<u8>,
    /// One of their peers that is in none of the port's subnets.
    pub routed_peer: Option<Address>,
    pub has_received: bool,
}

impl PortSettings {
    /// Of `gids`, `subnets` and `uses`, so that a line of a log stays short.
    pub const LIST_LIMIT: usize = 8;
    /// What a comparison shows for a port, or a GID, that only the others have.
    pub const MISSING: &str = "missing";

    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }

    pub fn is_active(&self) -> bool {
        self.state == "active"
    }

    pub fn is_roce(&self) -> bool {
        self.link_layer == Some(LinkLayer::Roce)
    }

    pub fn is_before_a_job(&self) -> bool {
        self.uses.is_none()
    }

    pub fn uses(&self) -> &[PortUse] {
        self.uses.as_deref().unwrap_or_default()
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.gids.iter().map(|gid| gid.address).chain(self.lid.map(Address::from_lid)).collect()
    }

    pub fn gid_of(&self, usage: &PortUse) -> Option<&Gid> {
        self.gids
            .iter()
            .find(|gid| usage.gid_index.map(usize::from) == Some(gid.index))
            .filter(|_| self.is_roce())
    }

    /// The first that routers pass, by preference one of IPv4.
    pub fn routable_gid(&self) -> Option<&Gid> {
        let routable = self.gids.iter().filter(|gid| self.is_roce() && gid.is_routable());
        routable.min_by_key(|gid| !gid.address.ip().is_ipv4())
    }

    /// The largest that fits into a RoCE port's interface.
    pub fn path_mtu(&self) -> Option<u32> {
        // IPv6, UDP, BTH, XRC, atomic and the ICRC, as the kernel's `iboe_get_mtu` has it.
        const HEADERS: u32 = 96;
        let mtu = self.mtu.filter(|_| self.is_roce())?;
        [4096, 2048, 1024, 512, 256].into_iter().find(|path| path + HEADERS <= mtu)
    }

    /// False where its subnets are unknown, as in a pod.
    pub fn is_routed_to(&self, peer: Address) -> bool {
        let is_neighbour = peer.is_link_local() || self.subnets.iter().any(|subnet| subnet.contains(peer));
        self.is_roce() && self.interface.is_some() && !is_neighbour
    }
}

impl Gid {
    pub fn is_routable(&self) -> bool {
        !self.is_v1 && !self.address.is_link_local()
    }
}

/// Such as "RoCEv2 IPv4".
impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.address.ip().is_ipv4() {
            _ if self.address.is_link_local() => "link-local",
            true => "IPv4",
            false => "IPv6",
        };
        write!(f, "RoCEv{} {kind}", if self.is_v1 { 1 } else { 2 })
    }
}

impl Subnet {
    pub fn network(&self) -> Option<ipnet::IpNet> {
        Some(ipnet::IpNet::new(self.address.ip(), self.prefix_length).ok()?.trunc())
    }

    pub fn contains(&self, address: Address) -> bool {
        self.network().is_some_and(|network| network.contains(&address.ip()))
    }
}

impl Dcb {
    /// The table's entries, where a DSCP without one has priority 0.
    pub fn with_table(pfc_priorities: Vec<u8>, table: &BTreeMap<u16, u8>) -> Self {
        let dscps = (0..64).take_while(|_| !table.is_empty());
        Self {
            pfc_priorities,
            dscp_priorities: dscps.map(|dscp| table.get(&dscp).copied().unwrap_or(0)).collect(),
        }
    }

    pub fn trust(&self) -> &'static str {
        if self.dscp_priorities.is_empty() { "PCP" } else { "DSCP" }
    }

    /// Such as "3,4".
    pub fn pfc(&self) -> String {
        let priorities: Vec<_> = self.pfc_priorities.iter().map(u8::to_string).collect();
        if priorities.is_empty() { "none".to_owned() } else { priorities.join(",") }
    }
}

impl PcieHop {
    pub fn is_degraded(&self) -> bool {
        self.link.bits_per_second() < self.possible.bits_per_second()
    }
}
