//! What a capture without RDMA holds instead.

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
