//! The evidence that only a host's kernel has. Field names are JSON keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    host::{LinkLayer, LockedMemory, Owner, PcieLink, ProcessOnTcp, QpName, Verb},
    management::Source,
    other_traffic::BulkTcp,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortName {
    pub source: Source,
    pub device: String,
    pub port: u32,
    pub link_layer: Option<LinkLayer>,
}

/// A QP whose packets go unacknowledged, while its retries have yet to run out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QpStuck {
    #[serde(flatten)]
    pub qp: QpName,
    pub unacknowledged_packets: u32,
    pub stuck_ns: u64,
    pub udp_source_port: Option<u16>,
    pub ack_timeout_ns: Option<u64>,
    pub retry_count: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LinkDown {
    #[serde(flatten)]
    pub port: PortName,
    pub state: String,
    /// At some time since ibwatch started.
    pub was_active: bool,
    pub open_queue_pairs: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowLink {
    #[serde(flatten)]
    pub port: PortName,
    pub link_bits_per_second: Option<u64>,
    /// What the port could do, or one of the same model does, if that is more.
    pub possible_bits_per_second: Option<u64>,
    /// The card's PCIe link and what the card could do, if that is more.
    pub pcie: Option<[PcieLink; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CounterSaturated {
    #[serde(flatten)]
    pub port: PortName,
    /// Their files in sysfs.
    pub counters: Vec<String>,
}

/// A verb has failed, and no later try has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerbsFailed {
    pub owner: Owner,
    pub verb: Verb,
    pub errno: i32,
    pub error: String,
    /// If that is the limit which it has met.
    pub locked_memory: Option<LockedMemory>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TcpFallback {
    /// One of so many `processes` on this host.
    Process {
        #[serde(flatten)]
        process: ProcessOnTcp,
        processes: usize,
    },
    Capture(BulkTcp),
}
