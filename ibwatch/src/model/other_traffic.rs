//! What a capture without RDMA holds instead.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OtherTraffic {
    EtherType(u16),
    IpProtocol(u8),
    UdpPort(u16),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Commonest {
    pub kind: OtherTraffic,
    pub frames: u64,
    /// How many were looked at.
    pub among: u64,
}

/// What hosts have sent each other by TCP, between ports that are no known service's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BulkTcp {
    pub bytes: u64,
    /// How many hosts have sent much of it.
    pub senders: usize,
    /// The sender and the receiver of the most.
    pub example: [Address; 2],
}
