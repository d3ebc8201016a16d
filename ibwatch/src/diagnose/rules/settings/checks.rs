//! The settings that are wrong by themselves, or for the QPs that use them.

use std::sync::Arc;

use super::problem::Problem;
use crate::{
    diagnose::{rules::Context, thresholds::LOCKED_BYTES},
    model::{
        finding::settings::Setting,
        host::{Arp, PortSettings, Subnet},
    },
};

/// It takes a port, and all active ports of its machine.
type Check = fn(&PortSettings, &[&Arc<PortSettings>]) -> Option<Setting>;

/// Of two that could account for one fault, the first does.
const CHECKS: [Check; 9] = [gid, acs, iommu, locked_memory, arp, gpu_direct, pcie, pfc, numa];

pub fn all(context: &Context<'_>) -> Vec<Problem> {
    let active: Vec<_> = context.inventory.settings.iter().filter(|(_, port)| port.is_active()).collect();
    let mut problems = Vec::new();
    for machine in active.chunk_by(|one, other| one.0 == other.0) {
        let rails: Vec<_> = machine.iter().map(|&(_, port)| port).collect();
        for check in CHECKS {
            problems.extend(
                machine
                    .iter()
                    .filter_map(|&(origin, port)| Some(Problem::new(origin, port, check(port, &rails)?))),
            );
        }
    }
    problems
}

fn gid(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    port.uses().iter().find_map(|usage| {
        let (&gid, peer) = port.gid_of(usage).filter(|gid| !gid.is_routable()).zip(usage.routed_peer)?;
        Some(Setting::Gid { gid, peer, routable_index: port.routable_gid().map(|gid| gid.index) })
    })
}

fn acs(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    Some(Setting::Acs { bridges: port.acs_bridges.clone().filter(|bridges| !bridges.is_empty())? })
}

/// `DMA` and `DMA-FQ` translate, which keeps a card from a GPU's memory.
fn iommu(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    Some(Setting::Iommu {
        mode: port.iommu.clone().filter(|mode| mode.starts_with("DMA") && port.gpus != 0)?,
    })
}

fn locked_memory(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    let limit = port.locked_memory_limit.clone()?;
    let is_low = limit.owner.is_some() || limit.limit_bytes < LOCKED_BYTES[usize::from(port.gpus != 0)];
    is_low.then_some(Setting::LockedMemory(limit))
}

/// The other ports of a machine that are in one of this port's IPv4 subnets, each with that subnet as both have it.
pub fn neighbours<'a>(
    port: &'a PortSettings,
    rails: &'a [&'a Arc<PortSettings>],
) -> impl Iterator<Item = (&'a PortSettings, [&'a Subnet; 2])> {
    rails.iter().flat_map(move |&rail| {
        let pairs = port.subnets.iter().flat_map(|own| rail.subnets.iter().map(move |other| [own, other]));
        let is_shared = |[own, other]: &[&Subnet; 2]| {
            own.address.ip().is_ipv4()
                && own.contains(other.address)
                && own.interface != other.interface
                && own.vrf == other.vrf
        };
        pairs.filter(is_shared).map(move |pair| (&**rail, pair))
    })
}

/// One rail of a subnet may do without a rule, and take the main table.
fn arp(port: &PortSettings, rails: &[&Arc<PortSettings>]) -> Option<Setting> {
    neighbours(port, rails).find_map(|(_, [own, other])| {
        let arp = Arp {
            answers_for_others: own.arp.answers_for_others || other.arp.answers_for_others,
            has_source_rule: own.arp.has_source_rule || other.arp.has_source_rule,
            filters_strictly: own.arp.filters_strictly || other.arp.filters_strictly,
        };
        let subnet = own.network()?.to_string();
        (arp.answers_for_others || !arp.has_source_rule || arp.filters_strictly)
            .then_some(Setting::Arp { subnet, arp })
    })
}

fn gpu_direct(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    (port.has_gpu_direct == Some(false)).then_some(Setting::GpuDirect)
}

fn pcie(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    let hop = port.pcie.clone()?;
    (hop.is_degraded() || Some(hop.link.bits_per_second()) < port.link_bits_per_second)
        .then_some(Setting::Pcie(hop))
}

/// No PFC at all may be meant. A card that trusts the VLAN's priority goes by what no QP shows.
fn pfc(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    let dcb = port.dcb.as_ref().filter(|dcb| !dcb.pfc_priorities.is_empty())?;
    // Of the DSCPs with PFC, 26 is the one that most fabrics use.
    let lossless =
        (0..).zip(dcb.dscp_priorities.iter().take(64)).filter(|(_, own)| dcb.pfc_priorities.contains(own));
    let lossless_class = lossless.min_by_key(|&(dscp, _): &(u8, _)| dscp != 26).map(|(dscp, _)| dscp << 2);
    port.uses().iter().find_map(|usage| {
        let traffic_class = usage.traffic_class?;
        let &priority = dcb.dscp_priorities.get(usize::from(traffic_class >> 2))?;
        (!dcb.pfc_priorities.contains(&priority)).then_some(Setting::Pfc {
            traffic_class,
            priority,
            lossless_class,
        })
    })
}

fn numa(port: &PortSettings, _: &[&Arc<PortSettings>]) -> Option<Setting> {
    Some(Setting::Numa { owner: port.distant_owner.clone()?, numa_node: port.numa_node })
}
