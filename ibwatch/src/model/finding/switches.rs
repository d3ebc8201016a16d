//! The evidence of what switches report. A list has the worst few, and a count beside it has them all.

use ibwatch_common::wire::{Address, sflow::DropReason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    End, Name,
    switches::{Interface, PortIdentity, SwitchCounts},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchDrops {
    pub switch: Address,
    pub reason: Name,
    pub reason_code: u32,
    pub frames: u64,
    pub largest_bytes: u64,
    pub ports: Vec<Interface>,
    pub port_count: usize,
    /// The ports are those by which the frames came. The agent has not told where they were to leave.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_inputs: bool,
    pub flows: Vec<FlowDrops>,
    pub flow_count: usize,
}

impl SwitchDrops {
    pub fn reason(&self) -> DropReason {
        DropReason(self.reason_code)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FlowDrops {
    pub source: Address,
    pub destination: End,
    pub frames: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchPortCounts {
    #[serde(flatten)]
    pub identity: PortIdentity,
    pub during_ns: u64,
    pub counters: SwitchCounts,
    /// The other ports, of any switch, that are paused too.
    pub other_ports: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnevenPaths {
    pub switch: Address,
    pub port: Interface,
    pub link_bits_per_second: Option<u64>,
    /// Of the large flows together, estimated from so many samples.
    pub bits_per_second: u64,
    pub samples: u64,
    pub flows: Vec<[End; 2]>,
    pub flow_count: usize,
    pub idle_ports: Vec<Interface>,
    pub idle_port_count: usize,
}
