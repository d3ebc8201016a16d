//! What switches report by sFlow.

use ibwatch_common::{
    parser::LoneFrame,
    wire::{Address, sflow::DropReason},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::EnumCount;

use super::switches::SwitchCounter;

/// A `weight` is how many frames the report stands for: its sampling rate, and those of the reports that were lost.
#[derive(Clone, Copy)]
pub enum SwitchReport<'a> {
    /// `frame` is None unless it is RDMA.
    Sample {
        passage: Passage,
        weight: u64,
        length: u32,
        frame: Option<&'a LoneFrame>,
    },
    Drop {
        passage: Passage,
        weight: u64,
        reason: DropReason,
        frame: &'a LoneFrame,
    },
    Counters(&'a SwitchReading),
}

/// A frame's way through one switch, which goes by its agent's address. Ports go by their `ifIndex`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passage {
    pub switch: Address,
    pub input: Option<u32>,
    pub output: Option<u32>,
}

/// One port's counters, as the switch has them.
pub struct SwitchReading {
    pub switch: Address,
    pub port: u32,
    /// Fit to be printed.
    pub name: Option<String>,
    pub bits_per_second: Option<u64>,
    pub is_up: Option<bool>,
    pub counters: [Option<u64>; SwitchCounter::COUNT],
    /// Several exporters may use one address and one `ifIndex`. Only the readings of the same one can be compared.
    pub exporter: u64,
    pub uptime_ms: u32,
    /// They cannot be compared with the reading before.
    pub is_reset: bool,
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SflowStats {
    /// Those that were read, and their agents.
    pub datagrams: u64,
    pub agents: u64,
    /// Of frames, RDMA or not.
    pub samples: u64,
    #[serde(default)]
    pub drop_notifications: u64,
    /// Missing from their agents' sequences.
    pub lost_datagrams: u64,
    pub restarts: u64,
    /// Datagrams that were read only in part, or not at all.
    pub malformed: u64,
    pub cut: u64,
    /// From outside `--sflow-agents`.
    pub refused: u64,
    /// Datagrams and samples for whose agent or data source there was no room.
    #[serde(skip)]
    pub turned_away: u64,
}
