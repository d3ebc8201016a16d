//! Each port's counters, as differences from the first reading.

use std::{collections::BTreeMap, ops::AddAssign};

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use serde::Serialize;

use crate::{
    analysis::{Moment, snapshot::Span},
    units::per_second,
};

const PORT_LIMIT: usize = 256;

/// What a counter means, whatever its driver calls it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    strum::IntoStaticStr,
    strum::EnumCount,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PortCounter {
    SentBytes,
    ReceivedBytes,
    SentPackets,
    ReceivedPackets,
    /// Gaps in the PSNs, that this port found or was told of.
    SequenceErrors,
    AckTimeouts,
    TcpRetransmits,
    RnrNaksSent,
    RnrNaksReceived,
    RetryExceeded,
    RnrRetryExceeded,
    /// Work requests that completed with any error.
    FailedRequests,
    CnpsSent,
    CnpsReceived,
    EcnMarked,
    PausesSent,
    PausesReceived,
    PfcSent,
    PfcReceived,
    /// Ticks in which an InfiniBand port had data but no credit.
    TransmitWait,
    Discards,
    CrcErrors,
    LinkFlaps,
}

impl PortCounter {
    fn is_traffic(self) -> bool {
        self <= Self::ReceivedPackets
    }
}

/// A counter that the driver lacks is absent, not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts(BTreeMap<PortCounter, u64>);

impl Counts {
    pub fn get(&self, counter: PortCounter) -> Option<u64> {
        self.0.get(&counter).copied()
    }

    pub fn sum(&self, counters: &[PortCounter]) -> u64 {
        counters.iter().filter_map(|&counter| self.get(counter)).fold(0, u64::saturating_add)
    }

    pub fn packets(&self) -> u64 {
        self.sum(&[PortCounter::SentPackets, PortCounter::ReceivedPackets])
    }

    pub fn iter(&self) -> impl Iterator<Item = (PortCounter, u64)> {
        self.0.iter().map(|(&counter, &count)| (counter, count))
    }

    /// Those that have risen, traffic aside.
    pub fn troubles(&self) -> impl Iterator<Item = (PortCounter, u64)> {
        self.iter().filter(|&(counter, count)| count != 0 && !counter.is_traffic())
    }

    fn add(&mut self, counter: PortCounter, count: u64) {
        let sum = self.0.entry(counter).or_default();
        *sum = sum.saturating_add(count);
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(counter, count)| self.add(counter, count));
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PortInfo {
    pub device: String,
    pub port: u32,
    pub driver: Option<String>,
    /// Its traffic passes no hook of this host.
    pub offloads: bool,
    pub interface: Option<String>,
    /// `active`, `down`, `init` and so on; `gone` once the device has.
    pub state: String,
    pub link_bits_per_second: Option<u64>,
    #[serde(skip)]
    pub addresses: Vec<Address>,
    /// The command that feeds this port's packets to ibwatch, if it has one.
    #[serde(skip)]
    pub sniffer: Option<String>,
}

impl PortInfo {
    /// As the `rdma` tool writes it.
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }
}

/// One of the driver's counters, in bytes or events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub counter: PortCounter,
    /// Several may add up to one [`PortCounter`]. Each is followed on its own, since any may fail to read.
    pub origin: String,
    pub value: u64,
}

#[derive(Clone, Debug)]
pub struct PortReading {
    pub info: PortInfo,
    pub counts: Vec<Count>,
}

/// What was counted between two readings.
#[derive(Clone, Debug, Default)]
pub struct Stretch {
    pub counts: Counts,
    /// Steady time.
    pub start: u64,
    duration: u64,
}

impl Stretch {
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
    /// Since the last review of the findings.
    pub fresh: Stretch,
    pub total: Stretch,
    interval: Stretch,
    latest: Stretch,
    values: HashMap<String, u64>,
    read_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PortFigures {
    #[serde(flatten)]
    pub info: PortInfo,
    pub sent_bytes_per_second: Option<f64>,
    pub received_bytes_per_second: Option<f64>,
    pub sent_packets_per_second: Option<f64>,
    pub received_packets_per_second: Option<f64>,
    pub open_queue_pairs: u64,
    /// Over the snapshot's span.
    pub counters: Counts,
}

impl Port {
    fn update(&mut self, reading: PortReading, now: u64) {
        let start = self.read_at.replace(now).unwrap_or(now);
        self.latest = Stretch { counts: Counts::default(), start, duration: now.saturating_sub(start) };
        for Count { counter, origin, value } in reading.counts {
            let before = self.values.insert(origin, value).unwrap_or(value);
            // One that has fallen was reset or has wrapped.
            self.latest.counts.add(counter, value.checked_sub(before).unwrap_or(value));
        }
        for stretch in [&mut self.fresh, &mut self.interval, &mut self.total] {
            stretch.extend(&self.latest);
        }
        self.info = reading.info;
    }

    pub(super) fn figures(&self, span: Span, open_queue_pairs: u64) -> PortFigures {
        let counted = if span == Span::Run { &self.total } else { &self.interval };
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

/// In the order in which they were first read.
#[derive(Default)]
pub struct Ports {
    ports: Vec<Port>,
    pub turned_away: u64,
}

impl Ports {
    pub fn iter(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter()
    }

    pub fn update(&mut self, reading: PortReading, at: Moment) {
        let is_same =
            |port: &Port| port.info.device == reading.info.device && port.info.port == reading.info.port;
        let index = self.ports.iter().position(is_same).unwrap_or(self.ports.len());
        if index == PORT_LIMIT {
            self.turned_away += 1;
            return;
        }
        if index == self.ports.len() {
            self.ports.push(Port::default());
        }
        self.ports[index].update(reading, at.steady);
    }

    /// Its totals stay. Should it come back, its counters start anew.
    pub fn mark_gone(&mut self, device: &str) {
        for port in self.ports.iter_mut().filter(|port| port.info.device == device) {
            "gone".clone_into(&mut port.info.state);
            (port.latest, port.values, port.read_at) = Default::default();
        }
    }

    pub fn reviewed(&mut self) {
        self.ports.iter_mut().for_each(|port| port.fresh = Stretch::default());
    }

    pub fn close_interval(&mut self) {
        self.ports.iter_mut().for_each(|port| port.interval = Stretch::default());
    }
}
