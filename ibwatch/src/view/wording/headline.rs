//! A verdict in a few words, for a reader who does not know RDMA.

use super::Naming;
use crate::model::finding::{Finding, Kind};

pub fn headline(finding: &Finding, naming: Naming<'_>) -> String {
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
    match finding.kind() {
        Kind::HostDown => format!("{who} is down"),
        Kind::WentSilent => format!("{who} has stopped answering"),
        Kind::NeverAnswered => format!("Requests get no answer{place}"),
        Kind::HostStalled => format!("The job hangs, and {who} stopped first"),
        Kind::JobStalled => "The job hangs, and no machine stands out".to_owned(),
        Kind::JobSlowed => "The job has slowed, and no machine stands out".to_owned(),
        Kind::SlowNic => format!("A port of {who} is slow"),
        Kind::RankFailed => format!("The job failed first at {}", naming.full().culprit().unwrap_or(who)),
        Kind::Straggler => format!("The job waits for {who} in every step"),
        Kind::ReceiverStuck => format!("{who} accepts nothing more"),
        Kind::Misconfigured => format!("A setting is wrong{place}"),
        Kind::VerbsFailed => format!("A process cannot set up RDMA{place}"),
        Kind::TcpFallback => format!("A job uses TCP instead of RDMA{place}"),
        Kind::FewCredits => format!("The storage server {who} takes one call at a time"),
        Kind::RnrStall | Kind::RnrRetryExceeded => format!("{who} is not ready to receive"),
        Kind::OwnerKilled => format!("A process was killed{place}"),
        Kind::OwnerStopped => format!("A process was stopped{place}"),
        Kind::AccessError => format!("Access to memory was refused{place}"),
        Kind::ConnectRejected => format!("{who} refuses connections"),
        Kind::AtomicContention => format!("Requesters fight over a lock{place}"),
        Kind::SlowServer => format!("The storage server {who} is slow"),
        Kind::CommandsStuck => format!("The storage server {who} leaves commands unfinished"),
        Kind::CommandErrors => format!("Storage commands fail{place}"),
        Kind::SwitchDrops if finding.culprits.iter().eq(finding.ends.iter().map(|end| &end.address)) => {
            format!("The switch {who} drops frames")
        }
        Kind::SwitchDrops => format!("A switch cannot deliver frames{place}"),
        Kind::UnevenPaths => format!("Large flows share one link of the switch {who}"),
        Kind::SlowPath => format!("The network is slow{place}"),
        Kind::PacketLoss | Kind::LinkErrors | Kind::PortDiscards => {
            format!("The network loses frames{place}")
        }
        Kind::LargePacketsLost => format!("Large frames do not get through{place}"),
        Kind::Reordering => format!("The network reorders frames{place}"),
        Kind::Incast => format!("Many senders at once overrun {who}"),
        Kind::Congestion => format!("The network is congested{place}"),
        Kind::LinkFlapping => format!("A link drops again and again{place}"),
        Kind::LinkDown => format!("A link is down{place}"),
        Kind::Partitioned => format!("The network is split{place}"),
        Kind::PauseStorm => format!("A link is held paused{place}"),
        other => format!("Found {}{place}", other.to_string().replace('_', " ")),
    }
}
