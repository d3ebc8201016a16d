//! `uneven_paths`: ECMP has put large flows on one uplink, and none on another.

use ibwatch_common::{layout::FlowKey, wire::Address};

use super::{Detector, Round};
use crate::{
    measure::{
        faults::thresholds::{BUSY_UPLINK, IDLE_SIBLING, LARGE_FLOW},
        switches::{Load, PortLoad},
    },
    model::{
        End, Span,
        finding::{Detection, Evidence, Severity, switches::UnevenPaths},
        time::SECOND,
    },
};

const LISTED: usize = 4;

pub struct Collisions;

impl Detector for Collisions {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let report = |(&switch, ports): (&Address, &Vec<PortLoad>)| {
            let found: Vec<_> = ports.iter().filter_map(|port| collision(switch, port, ports)).collect();
            let count = found.len() as u64;
            let (worst, ticks) = found.into_iter().max_by_key(|(uneven, _)| uneven.bits_per_second)?;
            let seen = Span { first: context.now.before(u64::from(ticks) * SECOND), last: context.now };
            let report = Detection::new(Evidence::UnevenPaths(Box::new(worst)), Severity::Warning, seen);
            Some(report.at([End::host(switch)]).counting(count).blaming([switch]))
        };
        context.switches.window.iter().filter_map(report).collect()
    }
}

/// With the number of ticks in which the flows ran.
fn collision(switch: Address, uplink: &PortLoad, ports: &[PortLoad]) -> Option<(UnevenPaths, u32)> {
    let flows = large_flows(uplink);
    // Flows that all have one sender, or one receiver, are held back by that host's own link.
    let differ = |end: fn(&FlowKey) -> Address| flows.iter().any(|(key, _)| end(key) != end(&flows[0].0));
    if !differ(|key| key.source) || !differ(|key| key.destination) {
        return None;
    }
    let ticks = flows.iter().fold(0, |ticks, (_, load)| ticks | load.ticks).count_ones();
    let bytes = flows.iter().fold(0, |bytes, (_, load)| load.bytes.saturating_add(bytes));
    let bits_per_second = (bytes / u64::from(ticks)).saturating_mul(8);
    if bits_per_second < uplink.bits_per_second.map_or(BUSY_UPLINK.1, |speed| speed / 100 * BUSY_UPLINK.0) {
        return None;
    }
    let is_idle_sibling = |port: &&PortLoad| {
        port.bytes <= flows[1].1.bytes / IDLE_SIBLING
            && port.is_up != Some(false)
            && port.bits_per_second.zip(uplink.bits_per_second).is_none_or(|(one, other)| one == other)
            && port.is_sibling_of(uplink)
    };
    let mut idle: Vec<_> = ports.iter().filter(is_idle_sibling).map(|port| &port.port).collect();
    idle.sort();
    let uneven = UnevenPaths {
        switch,
        port: uplink.port.clone(),
        link_bits_per_second: uplink.bits_per_second,
        bits_per_second,
        samples: flows.iter().map(|(_, load)| load.samples).sum(),
        flows: flows
            .iter()
            .take(LISTED)
            .map(|(key, _)| [End::source_of(key), End::destination_of(key)])
            .collect(),
        flow_count: flows.len(),
        idle_ports: idle.iter().take(LISTED).copied().cloned().collect(),
        idle_port_count: idle.len(),
    };
    (!idle.is_empty()).then_some((uneven, ticks))
}

/// The largest first, and those that ran while it did.
fn large_flows(uplink: &PortLoad) -> Vec<(FlowKey, Load)> {
    let is_large =
        |(_, load): &(_, Load)| load.samples >= LARGE_FLOW.0 && load.bytes >= uplink.bytes / LARGE_FLOW.1;
    let mut flows: Vec<_> = uplink.flows.iter().copied().filter(is_large).collect();
    flows.sort_by_key(|&(key, load)| (std::cmp::Reverse(load.bytes), key));
    let largest = flows.first().map_or(0, |(_, load)| load.ticks);
    flows.retain(|(_, load)| 2 * (load.ticks & largest).count_ones() > load.ticks.count_ones());
    flows
}
