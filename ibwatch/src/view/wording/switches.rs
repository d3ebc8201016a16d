//! Switch ports, paths and estimates, as all views word them.

use super::{Naming, known};
use crate::{
    model::{
        Snapshot,
        switches::{Hop, Uncertainty},
    },
    units::{self, count},
};

/// What stands before an estimate.
pub const ABOUT: &str = "~";
/// Of a sprayed flow's path.
const HOP_LIMIT: usize = 5;

/// What stands before the figures that have this uncertainty.
pub fn about(uncertainty: Option<Uncertainty>) -> &'static str {
    if uncertainty.is_some() { ABOUT } else { "" }
}

/// Such as "leaf1 (swp1 → swp49), spine2 (swp1 → swp7)".
pub fn path(hops: &[Hop], naming: Naming<'_>) -> String {
    let hop = |hop: &Hop| {
        format!("{} ({} → {})", naming.of(hop.switch), known(hop.input.as_ref()), known(hop.output.as_ref()))
    };
    let mut words: Vec<_> = hops.iter().take(HOP_LIMIT).map(hop).collect();
    words.extend((hops.len() > HOP_LIMIT).then(|| format!("and {} more", hops.len() - HOP_LIMIT)));
    words.join(", ")
}

/// Such as "± 3.10 %".
pub fn margin(uncertainty: Uncertainty, packets: u64) -> String {
    if uncertainty.packets == 0 {
        "± 0".to_owned()
    } else {
        format!("± {}", units::percent(uncertainty.packets, packets))
    }
}

/// What was heard, and what that makes of the figures.
pub fn summary(snapshot: &Snapshot) -> Option<String> {
    let (sflow, switches) = (snapshot.source.sflow?, &snapshot.switches);
    let mut heard =
        vec![format!("{} from {}", count(sflow.datagrams, "datagram"), count(sflow.agents, "agent"))];
    heard.push(count(sflow.samples, "sample"));
    let mishaps = [
        (sflow.drop_notifications, "drop notification"),
        (sflow.lost_datagrams, "lost datagram"),
        (sflow.restarts, "restart"),
    ];
    heard.extend(
        mishaps.into_iter().filter(|&(number, _)| number != 0).map(|(number, noun)| count(number, noun)),
    );
    let estimate = switches.uncertainty.filter(|_| switches.estimated_frames != 0).map(|uncertainty| {
        format!(
            " They stand for {} {}. Figures with {ABOUT} are estimates, and have no latency or resends.",
            count(switches.estimated_frames, "RDMA frame"),
            margin(uncertainty, switches.estimated_frames),
        )
    });
    Some(format!("sFlow: {}.{}", heard.join(", "), estimate.unwrap_or_default()))
}
