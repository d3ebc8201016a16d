//! The ports of switches: their RDMA load, and their counters as differences from the first reading.

use ibwatch_common::wire::Address;
use strum::{EnumCount, VariantArray};

use super::estimate;
use crate::model::{
    ChangeSet, Limit, Limits, Scope, Table,
    sflow::SwitchReading,
    switches::{Interface, PortIdentity, PortTraffic, SwitchCounter, SwitchPort},
    time::{MILLISECOND, TROUBLE_LIMIT},
};

const PORT_LIMIT: usize = 32_768;
/// Of those that a port leads to, the lowest are kept, so that siblings keep the same ones.
const FAR_END_LIMIT: usize = 32;
/// Exporters may share a port's number, and each may send its kinds of counter in samples of their own.
const READING_LIMIT: usize = 8;

pub type PortKey = (Address, u32);

#[derive(Default)]
pub struct Port {
    name: Option<String>,
    pub bits_per_second: Option<u64>,
    pub is_up: Option<bool>,
    senders: Senders,
    /// Hosts, and their leaves, whose frames have passed it either way.
    pub far_ends: Vec<Address>,
    /// All that has left by it in the current window, RDMA or not.
    pub window_bytes: u64,
    /// Since the last tick.
    pub fresh: PortTraffic,
    interval: PortTraffic,
    total: PortTraffic,
    /// The latest of each exporter and set of counters, the oldest first.
    readings: Vec<Reading>,
}

struct Reading {
    exporter: u64,
    counters: [Option<u64>; SwitchCounter::COUNT],
    uptime_ms: u32,
    at: u64,
    /// The time that its rises since the last tick cover.
    fresh_ns: u64,
}

/// Whose frames come in by a port.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Senders {
    #[default]
    Nobody,
    Attached(Address),
    Others,
}

impl Port {
    pub fn note_sender(&mut self, sender: Address, is_first_hop: bool) {
        let is_alone = is_first_hop && [Senders::Nobody, Senders::Attached(sender)].contains(&self.senders);
        self.senders = if is_alone { Senders::Attached(sender) } else { Senders::Others };
    }

    pub fn host(&self) -> Option<Address> {
        if let Senders::Attached(host) = self.senders { Some(host) } else { None }
    }

    pub fn note_far_end(&mut self, address: Address) {
        if let Err(place @ ..FAR_END_LIMIT) = self.far_ends.binary_search(&address) {
            self.far_ends.truncate(FAR_END_LIMIT - 1);
            self.far_ends.insert(place, address);
        }
    }

    fn over(&self, scope: Scope) -> &PortTraffic {
        if scope.is_interval() { &self.interval } else { &self.total }
    }
}

pub struct Ports {
    pub table: Table<PortKey, Port>,
    fresh: ChangeSet,
    changed: ChangeSet,
}

impl Ports {
    pub fn new(limits: &Limits) -> Self {
        let (fresh, changed) = Default::default();
        Self { table: Table::new(limits.of(Limit::SwitchPorts), PORT_LIMIT), fresh, changed }
    }

    /// For update of a port, if it is known which.
    pub fn update(&mut self, switch: Address, port: Option<u32>, now: u64) -> Option<&mut Port> {
        let index = self.table.touch_or_add(&(switch, port?), now, Port::default)?;
        self.fresh.mark(index);
        Some(&mut self.table[index])
    }

    pub fn read(&mut self, reading: &SwitchReading, now: u64) {
        let Some(port) = self.update(reading.switch, Some(reading.port), now) else { return };
        port.name = reading.name.clone().or(port.name.take());
        (port.bits_per_second, port.is_up) =
            (reading.bits_per_second.or(port.bits_per_second), reading.is_up.or(port.is_up));
        let &SwitchReading { exporter, counters, uptime_ms, .. } = reading;
        let kinds = |counters: &[Option<u64>; SwitchCounter::COUNT]| counters.map(|count| count.is_some());
        let is_alike =
            |before: &Reading| before.exporter == exporter && kinds(&before.counters) == kinds(&counters);
        let place = port.readings.iter().position(is_alike);
        let before = place.map(|place| port.readings.remove(place)).filter(|_| !reading.is_reset);
        if port.readings.len() == READING_LIMIT {
            port.readings.remove(0);
        }
        for (index, &counter) in SwitchCounter::VARIANTS.iter().enumerate() {
            if let Some(count) = reading.counters[index] {
                let rise = before.as_ref().and_then(|before| rise(counter, before.counters[index]?, count));
                let sum = port.fresh.counters.0.entry(counter).or_default();
                *sum = sum.saturating_add(rise.unwrap_or(0));
            }
        }
        // Datagrams may be held up, and the agent's own clock may be coarse. The longer time flatters no fault.
        let fresh_ns = before.map_or(0, |before| {
            let by_agent = u64::from(uptime_ms.saturating_sub(before.uptime_ms)) * MILLISECOND;
            before.fresh_ns.saturating_add(by_agent.max(now.saturating_sub(before.at)))
        });
        port.readings.reserve_exact(1);
        port.readings.push(Reading { exporter, counters, uptime_ms, at: now, fresh_ns });
    }

    /// Books each port's update, and returns it with the time that its counters cover.
    pub fn end_tick(&mut self, now: u64) -> Vec<(PortIdentity, PortTraffic, u64)> {
        let mut update = Vec::new();
        for index in self.fresh.take() {
            let port = &mut self.table[index];
            let covered = port.readings.iter_mut().map(|reading| std::mem::take(&mut reading.fresh_ns));
            let (traffic, during_ns) = (std::mem::take(&mut port.fresh), covered.max().unwrap_or(0));
            port.interval += &traffic;
            port.total += &traffic;
            self.changed.mark(index);
            update.push((self.identity(index), traffic, during_ns));
        }
        self.table.expire(now, TROUBLE_LIMIT);
        update
    }

    pub fn close_interval(&mut self) {
        for index in self.changed.take() {
            if self.table.contains(index) {
                self.table[index].interval = PortTraffic::default();
            }
        }
    }

    pub fn interface(&self, switch: Address, index: u32) -> Interface {
        Interface { index, name: self.table.get(&(switch, index)).and_then(|port| port.name.clone()) }
    }

    fn identity(&self, index: usize) -> PortIdentity {
        let (&(switch, number), port) = (self.table.key(index), &self.table[index]);
        PortIdentity { switch, port: Interface { index: number, name: port.name.clone() }, host: port.host() }
    }

    pub fn rows(&self, scope: Scope) -> Vec<SwitchPort> {
        let mut changed = self.changed.marked().collect::<Vec<_>>();
        changed.retain(|&index| self.table.contains(index));
        let rank = |index: usize| {
            let port = &self.table[index];
            // Counters come only every half minute, so the terminal view goes by all that they have counted.
            let trouble = if scope == Scope::Changes { &port.interval } else { &port.total };
            (
                trouble.rdma_drops,
                trouble.is_troubled(),
                port.over(scope).rdma_bytes(),
                std::cmp::Reverse(*self.table.key(index)),
            )
        };
        let row = |index: usize| {
            let port = &self.table[index];
            SwitchPort {
                identity: self.identity(index),
                bits_per_second: port.bits_per_second,
                up: port.is_up,
                traffic: port.over(scope).clone(),
                total: port.total.clone(),
            }
        };
        estimate::listed(scope, &changed, self.table.newest_first(), rank).into_iter().map(row).collect()
    }
}

/// None if it has been cleared. One of 32 bits may have wrapped instead, if it was near its top.
fn rise(counter: SwitchCounter, before: u64, now: u64) -> Option<u64> {
    let wrapped = (now as u32).wrapping_sub(before as u32);
    now.checked_sub(before).or((!counter.is_wide() && wrapped < 1 << 26).then_some(wrapped.into()))
}
