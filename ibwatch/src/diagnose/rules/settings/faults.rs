//! Which setting accounts for which fault. Much that is set wrongly does no harm, so the fault must be the one that it causes.

use ibwatch_common::wire::Address;

use super::{checks::neighbours, problem::Problem};
use crate::{
    diagnose::{rules::Context, store::Entry},
    model::{
        finding::{
            Evidence, Finding, Kind,
            settings::{Property, Setting},
        },
        host::{FailedCompletion, PortSettings},
    },
};

pub fn accounts_for(problem: &Problem, fault: &Entry, context: &Context<'_>) -> bool {
    problem.ports.iter().any(|port| {
        let addresses = port.addresses();
        let is_own = |address: &Address| addresses.contains(address);
        // A port that nothing reaches looks as if it were down. Any other cause stands.
        let is_open = context.store.cause_of(&fault.finding).is_none_or(|cause| {
            matches!(cause.kind(), Kind::Misconfigured | Kind::HostDown) && cause.culprits.iter().any(is_own)
                || cause.kind() == Kind::Partitioned
        });
        fault.scope.iter().any(is_own) && is_open && causes(problem, port, &is_own, fault, context)
    })
}

fn causes(
    problem: &Problem,
    port: &PortSettings,
    is_own: &dyn Fn(&Address) -> bool,
    fault: &Entry,
    context: &Context<'_>,
) -> bool {
    let Finding { evidence, attribution, .. } = &fault.finding;
    let is_cut_off = matches!(
        evidence.kind(),
        Kind::NeverAnswered
            | Kind::ResponsesLost
            | Kind::RetryExceeded
            | Kind::QpStuck
            | Kind::ConnectTimeout
            | Kind::QpSetupFailed
    );
    let peer = fault.pair().and_then(|pair| pair.into_iter().find(|end| !is_own(end)));
    match (&problem.setting, evidence) {
        (Setting::Acs { .. } | Setting::Iommu { .. }, Evidence::LocalError(error)) => {
            (error.failure.status, error.failure.vendor_error)
                == (FailedCompletion::LOCAL_PROTECTION, FailedCompletion::PCIE_REFUSED)
                && error.qp.device == port.device
                && attribution.machine.as_ref() == problem.machine()
        }
        (Setting::Pcie(hop), Evidence::SlowNic(slow)) => {
            hop.link.bits_per_second() < slow.usual_bits_per_second
        }
        (Setting::Pfc { .. }, Evidence::PacketLoss(_) | Evidence::Incast(_) | Evidence::PortDiscards(_))
        | (
            Setting::Differs { property: Property::Mtu, .. },
            Evidence::MtuMismatch(_) | Evidence::LargePacketsLost { .. },
        ) => true,
        (Setting::Differs { property: Property::Mtu, .. }, Evidence::RetryExceeded(exceeded)) => {
            let is_too_large = |mtu: u16| port.path_mtu().is_some_and(|fitting| u32::from(mtu) > fitting);
            matches!(&exceeded.candidates[..], [only] if only.path_mtu.is_some_and(is_too_large))
        }
        (Setting::Gid { gid, .. }, _) => {
            is_cut_off
                && fault.scope.contains(&gid.address)
                && peer.is_some_and(|peer| port.is_routed_to(peer))
        }
        (Setting::Differs { property: Property::Gid, .. }, _) => is_cut_off && is_unreached(port),
        (Setting::Arp { arp, .. }, _) if arp.answers_for_others => {
            let wrong_mac = evidence.unanswered().and_then(|unanswered| unanswered.wrong_mac.as_ref());
            wrong_mac.map_or_else(
                || {
                    is_cut_off
                        && peer.is_some_and(|peer| has_lost_to_a_neighbour(problem, port, peer, context))
                },
                |wrong| is_own(&wrong.address),
            )
        }
        _ => false,
    }
}

fn is_unreached(port: &PortSettings) -> bool {
    !port.uses().is_empty() && port.uses().iter().all(|usage| !usage.has_received)
}

/// Where another rail has answered ARP for it, nothing from other machines has ever reached this one, while that rail works.
fn has_lost_to_a_neighbour(
    problem: &Problem,
    port: &PortSettings,
    peer: Address,
    context: &Context<'_>,
) -> bool {
    let rails: Vec<_> = context.inventory.settings.of(&problem.origin).map(|(_, rail)| rail).collect();
    is_unreached(port)
        && rails.iter().all(|rail| !rail.addresses().contains(&peer))
        && neighbours(port, &rails).any(|(rail, _)| !is_unreached(rail))
}
