//! A verdict in a few words, for a reader who does not know RDMA.

use super::Naming;
use crate::model::finding::{Finding, Kind};

pub struct Headline {
    pub text: String,
    /// None where the evidence leaves it open.
    pub is_network: Option<bool>,
}

pub fn headline(finding: &Finding, naming: Naming<'_>) -> Headline {
    let naming = naming.within(finding);
    let ends: Vec<_> = finding.ends.iter().map(|end| naming.of(end.address).to_string()).collect();
    let culprit = naming.culprit();
    let place = match (&culprit, &ends[..], finding.port()) {
        (Some(host), ..) | (None, [host], _) => format!(" at {host}"),
        (None, [one, other, ..], _) => format!(" between {one} and {other}"),
        (None, [], Some((device, port))) => format!(" at {} port {port}", device.escape_debug()),
        (None, [], None) => String::new(),
    };
    let who = culprit.or(ends.last().cloned()).unwrap_or("A host".to_owned());
    let (yes, no) = (Some(true), Some(false));
    let (text, is_network) = match finding.kind() {
        Kind::HostDown => (format!("{who} is down"), None),
        Kind::WentSilent => (format!("{who} has stopped answering"), None),
        Kind::NeverAnswered => (format!("Requests get no answer{place}"), None),
        Kind::HostStalled => (format!("The job hangs, and {who} stopped first"), no),
        Kind::Straggler => (format!("The job waits for {who} in every step"), no),
        Kind::ReceiverStuck => (format!("{who} accepts nothing more"), no),
        Kind::RnrStall => (format!("{who} is not ready to receive"), no),
        Kind::OwnerKilled => (format!("A process was killed{place}"), no),
        Kind::OwnerStopped => (format!("A process was stopped{place}"), no),
        Kind::AccessError => (format!("Access to memory was refused{place}"), no),
        Kind::ConnectRejected => (format!("{who} refuses connections"), no),
        Kind::AtomicContention => (format!("Requesters fight over a lock{place}"), no),
        Kind::SlowServer => (format!("The storage server {who} is slow"), no),
        Kind::CommandsStuck => (format!("The storage server {who} leaves commands unfinished"), no),
        Kind::CommandErrors => (format!("Storage commands fail{place}"), no),
        Kind::SwitchDrops if finding.culprits.iter().eq(finding.ends.iter().map(|end| &end.address)) => {
            (format!("The switch {who} drops frames"), yes)
        }
        Kind::SwitchDrops => (format!("A switch cannot deliver frames{place}"), None),
        Kind::UnevenPaths => (format!("Large flows share one link of the switch {who}"), yes),
        Kind::SlowPath => (format!("The network is slow{place}"), yes),
        Kind::PacketLoss | Kind::LinkErrors | Kind::PortDiscards => {
            (format!("The network loses frames{place}"), yes)
        }
        Kind::LargePacketsLost => (format!("Large frames do not get through{place}"), yes),
        Kind::Reordering => (format!("The network reorders frames{place}"), yes),
        Kind::Incast => (format!("Many senders at once overrun {who}"), yes),
        Kind::Congestion => (format!("The network is congested{place}"), yes),
        Kind::LinkFlapping => (format!("A link drops again and again{place}"), yes),
        Kind::LinkDown => (format!("A link is down{place}"), yes),
        Kind::Partitioned => (format!("The network is split{place}"), yes),
        Kind::PauseStorm => (format!("A link is held paused{place}"), None),
        other => (format!("Found {}{place}", other.to_string().replace('_', " ")), None),
    };
    Headline { text, is_network }
}
