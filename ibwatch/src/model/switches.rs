//! What is made of sFlow: estimates, paths, and the figures of switch ports. Field names are JSON keys.

use std::{collections::BTreeMap, fmt, ops::AddAssign};

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::{End, PeerTotals, time::SECOND};

/// So many pause frames a second are congestion, as on a host's port. Fewer are routine in a lossless fabric.
const CONGESTED_PAUSE_RATE: u128 = 1000;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    EnumCount,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SwitchCounter {
    ReceivedBytes,
    SentBytes,
    InDiscards,
    OutDiscards,
    InErrors,
    OutErrors,
    FcsErrors,
    SymbolErrors,
    /// PFC frames: those received, if the agent is hsflowd. IEEE's MIB has this and the next the other way round.
    PfcRequests,
    PfcIndications,
    PausedMicroseconds,
    /// As the switch's PFC watchdog has detected them.
    PauseStorms,
}

impl SwitchCounter {
    /// The others have 32 bits.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::ReceivedBytes | Self::SentBytes)
    }
}

/// Those that the agent lacks are absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SwitchCounts(pub BTreeMap<SwitchCounter, u64>);

impl SwitchCounts {
    pub fn sum(&self, counters: &[SwitchCounter]) -> Option<u64> {
        counters.iter().filter_map(|counter| self.0.get(counter).copied()).reduce(u64::saturating_add)
    }

    /// Frames that arrived damaged. The first counter includes the second.
    pub fn damaged(&self) -> Option<u64> {
        use SwitchCounter::{FcsErrors, InErrors, SymbolErrors};
        [InErrors, FcsErrors, SymbolErrors].iter().filter_map(|counter| self.0.get(counter).copied()).max()
    }

    pub fn pause_frames(&self) -> Option<u64> {
        self.sum(&[SwitchCounter::PfcRequests, SwitchCounter::PfcIndications])
    }

    /// The same, if they are enough for congestion in that time.
    pub fn many_pause_frames(&self, during_ns: u64) -> Option<u64> {
        self.pause_frames().filter(|&frames| {
            during_ns != 0
                && u128::from(frames) * u128::from(SECOND) >= CONGESTED_PAUSE_RATE * u128::from(during_ns)
        })
    }

    pub fn discards(&self) -> Option<u64> {
        self.sum(&[SwitchCounter::InDiscards, SwitchCounter::OutDiscards])
    }
}

impl AddAssign<&Self> for SwitchCounts {
    fn add_assign(&mut self, other: &Self) {
        for (&counter, &count) in &other.0 {
            let sum = self.0.entry(counter).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}

/// A port of a switch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Interface {
    /// Its `ifIndex`.
    pub index: u32,
    pub name: Option<String>,
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => self.index.fmt(f),
        }
    }
}

/// How far the true figures may be from the estimated ones, 999 times in 1,000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Uncertainty {
    pub packets: u64,
    pub bytes: u64,
    /// On which the estimates rest.
    pub samples: u64,
}

/// A switch that has sampled a flow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    pub switch: Address,
    pub input: Option<Interface>,
    pub output: Option<Interface>,
    pub samples: u64,
}

/// What sFlow adds to a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sampled {
    /// None if the row's figures are exact.
    pub uncertainty: Option<Uncertainty>,
    /// From the row's first end to its second.
    pub path: Vec<Hop>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PortTraffic {
    /// Estimates, from so many samples.
    pub rdma_received_bytes: u64,
    pub rdma_sent_bytes: u64,
    pub rdma_samples: u64,
    /// The RDMA frames that the switch has said it dropped here.
    pub rdma_drops: u64,
    pub counters: SwitchCounts,
}

impl PortTraffic {
    pub fn is_troubled(&self) -> bool {
        let pauses = self.counters.sum(&[SwitchCounter::PausedMicroseconds, SwitchCounter::PauseStorms]);
        self.rdma_drops != 0
            || [self.counters.damaged(), self.counters.discards(), self.counters.pause_frames(), pauses]
                .into_iter()
                .any(|count| count > Some(0))
    }

    pub fn rdma_bytes(&self) -> u64 {
        self.rdma_received_bytes.saturating_add(self.rdma_sent_bytes)
    }
}

impl AddAssign<&Self> for PortTraffic {
    fn add_assign(&mut self, other: &Self) {
        for (sum, count) in [
            (&mut self.rdma_received_bytes, other.rdma_received_bytes),
            (&mut self.rdma_sent_bytes, other.rdma_sent_bytes),
            (&mut self.rdma_samples, other.rdma_samples),
            (&mut self.rdma_drops, other.rdma_drops),
        ] {
            *sum = sum.saturating_add(count);
        }
        self.counters += &other.counters;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortIdentity {
    pub switch: Address,
    pub port: Interface,
    /// The one host whose frames enter the fabric here.
    pub host: Option<Address>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchPort {
    #[serde(flatten)]
    pub identity: PortIdentity,
    pub bits_per_second: Option<u64>,
    pub up: Option<bool>,
    /// Over the line's span.
    #[serde(flatten)]
    pub traffic: PortTraffic,
    /// Since the start.
    #[serde(skip)]
    pub total: PortTraffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SwitchSnapshot {
    /// The troubled first, and then the busiest.
    pub ports: Vec<SwitchPort>,
    /// Of the overall figures, if any part of them is estimated.
    pub uncertainty: Option<Uncertainty>,
    /// That part of `rdma_frames`.
    pub estimated_frames: u64,
}

/// What a tick has added.
#[derive(Default)]
pub struct SwitchTotals {
    pub estimates: PeerTotals,
    pub ports: Vec<(PortIdentity, PortTraffic)>,
}

/// In a tick: the frames of one flow that a switch has dropped at one port, for one reason.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DropRow {
    pub switch: Address,
    pub port: Option<Interface>,
    /// The port is the one by which the frames came. The agent has not told where they were to leave.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_input: bool,
    /// sFlow's code.
    pub reason: u32,
    pub source: Address,
    pub destination: End,
    /// How many notifications or samples have told of them.
    pub reports: u64,
    pub frames: u64,
    pub largest_bytes: u64,
}

/// In a tick: what a port with errors or pauses has counted between two readings.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchPortRow {
    #[serde(flatten)]
    pub identity: PortIdentity,
    pub during_ns: u64,
    pub counters: SwitchCounts,
    /// The hosts whose RDMA frames have lately been sampled on it.
    pub crossing: Vec<Address>,
}
