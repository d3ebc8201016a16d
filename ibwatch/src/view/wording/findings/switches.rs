//! What switches report.

use ibwatch_common::wire::sflow::DropCause;

use super::{Naming, Words, words};
use crate::{
    model::{
        finding::switches::{SwitchDrops, SwitchPortCounts, UnevenPaths},
        switches::{PortIdentity, SwitchCounter},
    },
    units::{bit_rate, count, duration, number, per_second, percent},
};

/// How many ports or flows a message names.
const NAMED: usize = 3;

/// The first few of `all` items.
fn some(items: impl IntoIterator<Item = impl ToString>, all: usize) -> String {
    let named: Vec<_> = items.into_iter().take(NAMED).map(|item| item.to_string()).collect();
    match all.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn place(PortIdentity { switch, port, host }: &PortIdentity, naming: Naming<'_>) -> String {
    format!(
        "port {port} of switch {}{}",
        naming.of(*switch),
        host.map_or(String::new(), |host| format!(", where {} is attached,", naming.of(host)))
    )
}

pub fn drops(drops: &SwitchDrops, naming: Naming<'_>) -> Words {
    let at = if drops.are_inputs { "from" } else { "at" };
    let ports = match drops.port_count {
        0 => String::new(),
        1 => format!(" {at} port {}", some(&drops.ports, 1)),
        all => format!(" {at} ports {}", some(&drops.ports, all)),
    };
    let flows = drops
        .flows
        .iter()
        .map(|flow| format!("{} → {}", naming.of(flow.source), naming.of(flow.destination)));
    let names_output = drops.port_count != 0 && !drops.are_inputs;
    let (why, hint) = match drops.reason().cause() {
        DropCause::Congestion if !names_output => (
            "for want of room".to_owned(),
            "it is the network: the switch does not say which queue overflows, so look at its ports towards the receivers; check that this traffic's DSCP maps to a lossless class, with PFC and enough headroom, and that ECN marks well before the buffer is full",
        ),
        DropCause::Congestion => (
            "for want of room".to_owned(),
            "it is the network: the queue overflows, so check that this traffic's DSCP maps to a lossless class there, with PFC and enough headroom, and that ECN marks well before the buffer is full",
        ),
        DropCause::TooBig => (
            format!("as too large, with up to {}", count(drops.largest_bytes, "byte")),
            if names_output {
                "it is the network: raise that port's MTU to the hosts', or lower theirs"
            } else {
                "it is the network: raise the MTU of that switch's ports towards both hosts to the hosts' own, or lower theirs"
            },
        ),
        DropCause::Filter => (
            "by a rule".to_owned(),
            if names_output {
                "it is the network: look at the ACLs and VLANs of that port, which must pass UDP port 4791 between these hosts"
            } else {
                "it is the network: look at the ACLs and VLANs of that switch's ports towards both hosts, which must pass UDP port 4791"
            },
        ),
        DropCause::Address => (
            "for an address that it may not forward".to_owned(),
            "check the senders' MAC and IP addresses and the GID index that their QPs use; a link-local GID does not cross a router",
        ),
        DropCause::Route => (
            "for want of a route".to_owned(),
            "it is the network: look at that switch's route to the destination, for a missing one, a black hole or a loop",
        ),
        DropCause::Neighbour => (
            "because their receiver does not answer it".to_owned(),
            "the receiver or its link is down, or it has lost its address; check that host first",
        ),
        DropCause::Flooding | DropCause::Other => (
            format!("with sFlow's reason {}", drops.reason_code),
            "the switch's own drop counters or log may say more",
        ),
    };
    words(
        format!(
            "switch {} has dropped {}{ports} {why} ({}); they belong to {}: {}",
            naming.of(drops.switch),
            count(drops.frames, "RDMA frame"),
            drops.reason,
            count(drops.flow_count as u64, "QP"),
            some(flows, drops.flow_count),
        ),
        hint,
    )
}

pub fn damaged(port: &SwitchPortCounts, naming: Naming<'_>) -> Words {
    let frames = count(port.counters.damaged().unwrap_or(0), "damaged frame");
    words(
        format!("{} has received {frames} in {}", place(&port.identity, naming), duration(port.during_ns)),
        "reseat or replace the cable and its transceivers, and see that both ends use the same FEC and MTU; a switch that cuts through passes damage on, so begin with the port that has the most",
    )
}

/// Only hsflowd's two counters are known to mean received and sent. It is the agent that tells no pause time.
fn pause_frames(SwitchPortCounts { counters, during_ns, .. }: &SwitchPortCounts) -> String {
    let rate = |frames: Option<u64>| number(per_second(frames.unwrap_or(0), *during_ns).round());
    let of = |counter| counters.sum(&[counter]);
    let counts = match (of(SwitchCounter::PfcRequests), of(SwitchCounter::PfcIndications)) {
        _ if of(SwitchCounter::PausedMicroseconds).is_some() => {
            format!("counted {}", rate(counters.pause_frames()))
        }
        (received, None | Some(0)) => format!("received {}", rate(received)),
        (None | Some(0), sent) => format!("sent {}", rate(sent)),
        (received, sent) => format!("received {} and sent {}", rate(received), rate(sent)),
    };
    format!("has {counts} pause frames a second for {}", duration(*during_ns))
}

pub fn congested(port: &SwitchPortCounts, naming: Naming<'_>) -> Words {
    let others = match port.other_ports {
        0 => String::new(),
        others => format!("; pause frames also pass {}", count(others as u64, "other port")),
    };
    words(
        format!("{} {}{others}", place(&port.identity, naming), pause_frames(port)),
        "whatever sends the pause frames cannot keep up; if the job suffers, follow the ports that receive them towards the receivers, and look for incast, a hot link or a slow NIC",
    )
}

pub fn paused(port: &SwitchPortCounts, naming: Naming<'_>) -> Words {
    let of = |counter| port.counters.sum(&[counter]).filter(|&count| count != 0);
    let share = of(SwitchCounter::PausedMicroseconds).map(|microseconds| {
        let paused_ns = microseconds.saturating_mul(1000).min(port.during_ns);
        format!("was paused for {} of {}", percent(paused_ns, port.during_ns), duration(port.during_ns))
    });
    let storms = of(SwitchCounter::PauseStorms)
        .map(|storms| format!("has set off the PFC watchdog {}", count(storms, "time")));
    let frames = (share.is_none() && storms.is_none())
        .then(|| format!("{}, and has carried almost nothing else", pause_frames(port)));
    let others = match port.other_ports {
        0 => String::new(),
        others => format!("; pauses also hold {}", count(others as u64, "other port")),
    };
    words(
        format!(
            "{} {}{others}",
            place(&port.identity, naming),
            share.into_iter().chain(storms).chain(frames).collect::<Vec<_>>().join(" and ")
        ),
        "whatever is at the other end of that link does not take its frames; follow the paused ports towards the receivers, and at the last one look for a stuck NIC or a slow PCIe link",
    )
}

pub fn uneven_paths(uneven: &UnevenPaths, naming: Naming<'_>) -> Words {
    let flows = uneven
        .flows
        .iter()
        .map(|&[source, destination]| format!("{} → {}", naming.of(source), naming.of(destination)));
    let load = uneven
        .link_bits_per_second
        .map_or(String::new(), |speed| format!(" of its {}", bit_rate(speed as f64 / 8.0)));
    words(
        format!(
            "{} share port {} of switch {}, with about {}{load} ({}), while {} to the same places {} idle ({}): {}",
            count(uneven.flow_count as u64, "large flow"),
            uneven.port,
            naming.of(uneven.switch),
            bit_rate(uneven.bits_per_second as f64 / 8.0),
            count(uneven.samples, "sample"),
            count(uneven.idle_port_count as u64, "port"),
            if uneven.idle_port_count == 1 { "is" } else { "are" },
            some(&uneven.idle_ports, uneven.idle_port_count),
            some(flows, uneven.flow_count),
        ),
        "it is the network: ECMP has hashed them onto one link; use more QPs for each connection (NCCL_IB_QPS_PER_CONNECTION), have the switch hash on the QP too, or turn on adaptive routing",
    )
}
