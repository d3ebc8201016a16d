//! An RDMA port and its counters.

use std::{collections::BTreeMap, ops::AddAssign};

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    Deserialize,
    JsonSchema,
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
    SymbolErrors,
    /// Resends on a timer shorter than the ACK timeout.
    AdaptiveRetransmissions,
    /// Resent packets, where the driver does not say why.
    Retransmissions,
    UnresponsivePeers,
    /// How long the switch has paused this port, and this port the switch, summed over the priorities.
    PausedMicroseconds,
    PausingMicroseconds,
    /// The failed requests that were only flushed, as at any tear-down.
    FlushedRequests,
}

impl PortCounter {
    pub fn is_traffic(self) -> bool {
        self <= Self::ReceivedPackets
    }
}

/// A counter that the driver lacks is absent, not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

    pub fn add(&mut self, counter: PortCounter, count: u64) {
        let sum = self.0.entry(counter).or_default();
        *sum = sum.saturating_add(count);
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(counter, count)| self.add(counter, count));
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
    pub link_layer: Option<LinkLayer>,
    #[serde(skip)]
    pub capability: Capability,
    /// It is a virtual function or a subfunction, whose link is that of another port.
    #[serde(skip)]
    pub is_virtual: bool,
    /// Its interface is in another network namespace, such as a pod's.
    #[serde(skip)]
    pub is_lent: bool,
    /// The nanoseconds between refreshes of its bytes and packets, where a reading does not ask the card.
    #[serde(skip)]
    pub refresh_period: Option<u64>,
    /// Its GIDs, and on InfiniBand its LID.
    #[serde(skip)]
    pub addresses: Vec<Address>,
    /// The command that feeds this port's packets to ibwatch, if it has one.
    #[serde(skip)]
    pub sniffer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    InfiniBand,
    Roce,
    Iwarp,
    Efa,
}

/// What the card could do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capability {
    /// Its PCI vendor and device.
    pub model: Option<String>,
    pub bits_per_second: Option<u64>,
    /// As it is, and at best.
    pub pcie: Option<[PcieLink; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieLink {
    pub gigatransfers_per_second: f64,
    pub lanes: u8,
}

impl PcieLink {
    /// Each way. The first two generations send ten bits for eight, and later ones 130 for 128.
    pub fn bits_per_second(self) -> u64 {
        let payload = if self.gigatransfers_per_second < 8.0 { 0.8 } else { 128.0 / 130.0 };
        (self.gigatransfers_per_second * 1e9 * payload * f64::from(self.lanes)) as u64
    }
}

impl PortInfo {
    pub fn is_active(&self) -> bool {
        self.state == "active"
    }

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
    /// It is at the most that it can hold, where it stays.
    pub is_saturated: bool,
}

#[derive(Clone, Debug)]
pub struct PortReading {
    pub info: PortInfo,
    pub counts: Vec<Count>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
