//! What a tick tells of the switches: their drops, and their ports in trouble.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::{
    layout::{Counter, FlowKey},
    parser::LoneFrame,
    wire::{Address, sflow::DropReason},
};

use super::{flows::SampledFlows, ports::Ports};
use crate::model::{
    End, Limit, Limits, Table,
    sflow::Passage,
    switches::{DropRow, PortIdentity, PortTraffic, SwitchCounter, SwitchPortRow},
    time::LAPSE,
};

/// In one tick.
const DROP_ROWS: usize = 2048;
const PORT_ROWS: usize = 256;
const HOSTS_PER_PORT: usize = 256;

pub struct Drops(Table<(Address, Option<u32>, DropReason, FlowKey), DropRow>);

impl Drops {
    pub fn new(limits: &Limits) -> Self {
        Self(Table::new(limits.of(Limit::SwitchDrops), DROP_ROWS))
    }

    pub fn add(
        &mut self,
        Passage { switch, input, output }: Passage,
        reason: DropReason,
        frame: &LoneFrame,
        weight: u64,
    ) {
        let port = output.or(input);
        let new = || DropRow {
            switch,
            port: None,
            is_input: port != output,
            reason: reason.0,
            source: frame.key.source,
            destination: End::destination_of(&frame.key),
            reports: 0,
            frames: 0,
            largest_bytes: 0,
        };
        if let Some(row) = self.0.entry(&(switch, port, reason, frame.key), 0, new) {
            (row.reports, row.frames) = (row.reports + 1, row.frames.saturating_add(weight));
            row.largest_bytes = row.largest_bytes.max(frame.counters[Counter::BYTES]);
        }
    }

    pub fn take(&mut self, ports: &Ports) -> Vec<DropRow> {
        let named = |((switch, port, ..), row): ((_, Option<u32>, _, _), _)| DropRow {
            port: port.map(|port| ports.interface(switch, port)),
            ..row
        };
        self.0.expire(0, 0).into_iter().map(named).collect()
    }
}

/// The ports that have counted errors or pauses. The worst have the first claim to the rows.
pub fn troubled_ports(
    update: &[(PortIdentity, PortTraffic, u64)],
    flows: &SampledFlows,
    now: u64,
) -> Vec<SwitchPortRow> {
    let trouble = |(_, traffic, during_ns): &(PortIdentity, PortTraffic, u64)| {
        let count = |counter| traffic.counters.sum(&[counter]).unwrap_or(0);
        [
            count(SwitchCounter::PauseStorms),
            traffic.counters.damaged().unwrap_or(0),
            count(SwitchCounter::PausedMicroseconds),
            traffic.counters.many_pause_frames(*during_ns).unwrap_or(0),
        ]
    };
    let mut troubled: Vec<_> = update.iter().filter(|port| trouble(port) != [0; 4]).collect();
    troubled.sort_by_key(|port| std::cmp::Reverse(trouble(port)));
    troubled.truncate(PORT_ROWS);

    let key = |identity: &PortIdentity| (identity.switch, identity.port.index);
    let is_damaged = |traffic: &PortTraffic| traffic.counters.damaged() > Some(0);
    let mut crossing: BTreeMap<_, BTreeSet<Address>> = troubled
        .iter()
        .filter(|(_, traffic, _)| is_damaged(traffic))
        .map(|(identity, ..)| (key(identity), BTreeSet::new()))
        .collect();
    let is_wanted = !crossing.is_empty();
    for index in
        flows.table.newest_first().take_while(|&index| is_wanted && flows.table.idle(index, now) <= LAPSE)
    {
        let flow = flows.table.key(index);
        for hop in &flows.table[index].hops {
            for port in [hop.passage.input, hop.passage.output].into_iter().flatten() {
                if let Some(hosts) =
                    crossing.get_mut(&(hop.passage.switch, port)).filter(|hosts| hosts.len() < HOSTS_PER_PORT)
                {
                    hosts.extend([flow.source, flow.destination]);
                }
            }
        }
    }
    let row = |(identity, traffic, during_ns): &(PortIdentity, PortTraffic, u64)| SwitchPortRow {
        identity: identity.clone(),
        during_ns: *during_ns,
        counters: traffic.counters.clone(),
        crossing: crossing.remove(&key(identity)).unwrap_or_default().into_iter().collect(),
    };
    troubled.into_iter().map(row).collect()
}
