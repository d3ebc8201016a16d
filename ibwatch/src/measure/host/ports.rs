//! Each port's counters, as differences from the first reading.

use std::collections::VecDeque;

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::refreshes::RefreshedCounter;
use crate::{
    model::{
        Limit, Limits, Moment, Scope, Table,
        host::{Count, Counts, PortCounter, PortFigures, PortInfo, PortReading, QueuePair},
        time::SECOND,
    },
    units::per_second,
};

const PORT_LIMIT: usize = 256;
/// How far back [`Port::since`] can look.
const HISTORY: u64 = 600 * SECOND;

/// What was counted between two readings.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub counts: Counts,
    /// Steady time.
    pub start: u64,
    pub duration: u64,
}

impl Period {
    fn extend(&mut self, next: &Self) {
        if self.duration == 0 {
            self.start = next.start;
        }
        self.counts += &next.counts;
        self.duration += next.duration;
    }
}

#[derive(Default)]
pub struct Port {
    pub info: PortInfo,
    /// Since the last tick.
    pub fresh: Period,
    pub total: Period,
    /// The counters that have stopped at their maximum.
    pub saturated: Vec<String>,
    pub was_active: bool,
    /// Since when it has not been active.
    pub down_since: Option<Moment>,
    /// When the latest listing of its device's QPs began.
    listed_at: Option<u64>,
    /// Its interface was in another network namespace when it was last active.
    was_lent: bool,
    /// Its traffic, where the card refreshes that on a timer.
    refreshed: HashMap<PortCounter, RefreshedCounter>,
    /// The ticks in which anything but traffic was counted, by their ends.
    history: VecDeque<(u64, Counts)>,
    interval: Period,
    latest: Period,
    values: HashMap<String, u64>,
    read_at: Option<u64>,
    /// Its packets since its device's QPs were last listed, if it counts any.
    unlisted_packets: Option<u64>,
}

impl Port {
    fn update(&mut self, reading: PortReading, at: Moment) {
        let now = at.steady;
        let start = self.read_at.replace(now).unwrap_or(now);
        self.latest = Period { counts: Counts::default(), start, duration: now.saturating_sub(start) };
        self.saturated.clear();
        // An interface is set down to be moved between namespaces.
        let has_moved = self.info.is_lent != reading.info.is_lent;
        for Count { counter, origin, value, is_saturated } in reading.counts {
            self.saturated.extend(is_saturated.then(|| origin.clone()));
            let before = self.values.insert(origin, value).unwrap_or(value);
            let before = if has_moved && counter == PortCounter::LinkFlaps { value } else { before };
            // One that has fallen was reset or has wrapped.
            self.latest.counts.add(counter, value.checked_sub(before).unwrap_or(value));
        }
        for period in [&mut self.fresh, &mut self.interval, &mut self.total] {
            period.extend(&self.latest);
        }
        if self.latest.counts.get(PortCounter::SentPackets).is_some() {
            self.unlisted_packets =
                Some(self.unlisted_packets.unwrap_or(0).saturating_add(self.latest.counts.packets()));
        }
        if let Some(period) = reading.info.refresh_period {
            for (counter, rise) in self.latest.counts.iter().filter(|(counter, _)| counter.is_traffic()) {
                self.refreshed.entry(counter).or_default().add(rise, self.latest.duration, now, period);
            }
        }
        self.follow_state(reading.info, at);
    }

    fn follow_state(&mut self, info: PortInfo, at: Moment) {
        let before = std::mem::replace(&mut self.info, info);
        if self.info.is_active() {
            (self.was_active, self.was_lent, self.down_since) = (true, self.info.is_lent, None);
            return;
        }
        self.down_since.get_or_insert(at);
        // A port loses its LID with its link, but its peers still know it by that.
        if self.was_active && !self.may_be_down() {
            self.info.addresses = before.addresses;
        }
    }

    /// Whether it is down between its users as a matter of course: a virtual function, or a card that a pod
    /// has given back.
    pub fn may_be_down(&self) -> bool {
        self.info.is_virtual || (self.was_lent && !self.info.is_lent)
    }

    /// Whether its QPs have been listed since it went down. Earlier ones may be those of a pod that has ended.
    pub fn is_listed_while_down(&self) -> bool {
        self.down_since.is_some_and(|since| self.listed_at >= Some(since.steady))
    }

    /// Packets a second, both ways, where a tick may fall between two refreshes of their count. Else 0.
    pub fn refreshed_packet_rate(&self) -> u64 {
        let rate = |counter| self.refreshed.get(counter)?.latest_rate();
        [PortCounter::SentPackets, PortCounter::ReceivedPackets].iter().filter_map(rate).sum::<f64>() as u64
    }

    /// How much these counters, none of which is traffic, have risen in the ticks after steady time `start`.
    pub fn since(&self, start: u64, counters: &[PortCounter]) -> u64 {
        let earlier = self.history.iter().rev().take_while(|(end, _)| *end > start).map(|(_, counts)| counts);
        earlier.chain([&self.fresh.counts]).map(|counts| counts.sum(counters)).fold(0, u64::saturating_add)
    }

    pub(super) fn figures(&self, scope: Scope, open_queue_pairs: u64) -> PortFigures {
        let counted = if scope.is_interval() { &self.interval } else { &self.total };
        // Readings keep their own pace, so an interval may have none.
        let timed = if counted.duration == 0 { &self.latest } else { counted };
        let rate = |counter| {
            let refreshed = self.refreshed.get(&counter).filter(|_| scope.is_interval());
            let count = timed.counts.get(counter)?;
            refreshed.and_then(RefreshedCounter::interval_rate).or(Some(per_second(count, timed.duration)))
        };
        let mut counters = counted.counts.clone();
        self.total.counts.iter().for_each(|(counter, _)| counters.add(counter, 0));
        PortFigures {
            info: self.info.clone(),
            sent_bytes_per_second: rate(PortCounter::SentBytes),
            received_bytes_per_second: rate(PortCounter::ReceivedBytes),
            sent_packets_per_second: rate(PortCounter::SentPackets),
            received_packets_per_second: rate(PortCounter::ReceivedPackets),
            open_queue_pairs,
            counters,
        }
    }
}

/// By device and number.
pub struct Ports {
    ports: Table<(String, u32), Port>,
}

impl Ports {
    pub fn new(limits: &Limits) -> Self {
        Self { ports: Table::new(limits.of(Limit::Ports), PORT_LIMIT) }
    }

    /// In the order in which they were first read.
    pub fn iter(&self) -> impl Iterator<Item = &Port> {
        self.ports.oldest_first().map(|index| &self.ports[index])
    }

    pub fn of(&self, qp: &QueuePair) -> Option<&Port> {
        self.iter().find(|port| qp.is_on(&port.info))
    }

    /// The address by which a QP's peer knows it.
    pub fn address_of(&self, qp: &QueuePair) -> Option<Address> {
        if qp.peer.address.and_then(Address::lid).is_none() {
            return qp.gid;
        }
        self.of(qp)?.info.addresses.iter().copied().find(|address| address.lid().is_some())
    }

    pub fn update(&mut self, reading: PortReading, at: Moment) {
        let key = (reading.info.device.clone(), reading.info.port);
        if let Some(index) = self.ports.find_or_add(&key, at.steady, Port::default) {
            self.ports[index].update(reading, at);
        }
    }

    /// Returns the packets of each port since the listing before, by its number.
    pub fn note_listing(&mut self, device: &str, began: u64) -> HashMap<u32, u64> {
        let own = self.ports.values_mut().filter(|port| port.info.device == device);
        let packets = |port: &mut Port| {
            port.listed_at = Some(began);
            Some((port.info.port, port.unlisted_packets.take()?))
        };
        own.filter_map(packets).collect()
    }

    /// Its totals stay. Should it come back, its counters start anew.
    pub fn mark_gone(&mut self, device: &str) {
        for port in self.ports.values_mut().filter(|port| port.info.device == device) {
            "gone".clone_into(&mut port.info.state);
            (port.latest, port.values, port.read_at, port.down_since, port.saturated) = Default::default();
            port.refreshed.clear();
        }
    }

    pub fn end_tick(&mut self, now: Moment) {
        for port in self.ports.values_mut() {
            let counts = std::mem::take(&mut port.fresh).counts;
            if counts.troubles().next().is_some() {
                port.history.push_back((now.steady, counts));
            }
            while port.history.pop_front_if(|(end, _)| *end + HISTORY < now.steady).is_some() {}
        }
    }

    pub fn close_interval(&mut self) {
        for port in self.ports.values_mut() {
            port.interval = Period::default();
            port.refreshed.values_mut().for_each(RefreshedCounter::close_interval);
        }
    }
}
