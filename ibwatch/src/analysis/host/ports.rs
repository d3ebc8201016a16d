//! Each port's counters, as differences from the first reading.

use foldhash::HashMap;

use crate::{
    model::{
        Limit, Moment, Scope, Table,
        host::{Count, Counts, PortCounter, PortFigures, PortInfo, PortReading},
    },
    units::per_second,
};

const PORT_LIMIT: usize = 256;

/// What was counted between two readings.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub counts: Counts,
    /// Steady time.
    pub start: u64,
    duration: u64,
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
    interval: Period,
    latest: Period,
    values: HashMap<String, u64>,
    read_at: Option<u64>,
}

impl Port {
    fn update(&mut self, reading: PortReading, now: u64) {
        let start = self.read_at.replace(now).unwrap_or(now);
        self.latest = Period { counts: Counts::default(), start, duration: now.saturating_sub(start) };
        for Count { counter, origin, value } in reading.counts {
            let before = self.values.insert(origin, value).unwrap_or(value);
            // One that has fallen was reset or has wrapped.
            self.latest.counts.add(counter, value.checked_sub(before).unwrap_or(value));
        }
        for period in [&mut self.fresh, &mut self.interval, &mut self.total] {
            period.extend(&self.latest);
        }
        self.info = reading.info;
    }

    pub(super) fn figures(&self, scope: Scope, open_queue_pairs: u64) -> PortFigures {
        let counted = if scope.is_interval() { &self.interval } else { &self.total };
        // Readings keep their own pace, so an interval may have none.
        let timed = if counted.duration == 0 { &self.latest } else { counted };
        let rate = |counter| timed.counts.get(counter).map(|count| per_second(count, timed.duration));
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
    pub fn new() -> Self {
        Self { ports: Table::new(Limit::Ports, PORT_LIMIT) }
    }

    pub fn turned_away(&self) -> (Limit, u64) {
        self.ports.turned_away()
    }

    /// In the order in which they were first read.
    pub fn iter(&self) -> impl Iterator<Item = &Port> {
        self.ports.oldest_first().map(|index| &self.ports[index])
    }

    pub fn update(&mut self, reading: PortReading, at: Moment) {
        let key = (reading.info.device.clone(), reading.info.port);
        if let Some(index) = self.ports.find_or_add(&key, at.steady, Port::default) {
            self.ports[index].update(reading, at.steady);
        }
    }

    /// Its totals stay. Should it come back, its counters start anew.
    pub fn mark_gone(&mut self, device: &str) {
        for port in self.ports.values_mut().filter(|port| port.info.device == device) {
            "gone".clone_into(&mut port.info.state);
            (port.latest, port.values, port.read_at) = Default::default();
        }
    }

    pub fn end_tick(&mut self) {
        self.ports.values_mut().for_each(|port| port.fresh = Period::default());
    }

    pub fn close_interval(&mut self) {
        self.ports.values_mut().for_each(|port| port.interval = Period::default());
    }
}
