//! What a host's kernel tells of its RDMA devices.

mod connections;
mod ports;
mod queue_pairs;

pub use connections::{CmEvent, CmStep, Socket};
pub use ports::{Count, Counts, PortCounter, PortFigures, PortInfo, PortReading};
pub use queue_pairs::{Owner, Peer, QpState, QpType, QueuePair};
use serde::{Deserialize, Serialize};

use super::management::ConnectionTotals;

/// One thing that the host's sources have found.
#[derive(Clone, Debug)]
pub enum Observation {
    Port(PortReading),
    /// All the QPs that a device has.
    Listing {
        device: String,
        queue_pairs: Vec<QueuePair>,
    },
    /// What a call is about to change.
    Modified(QueuePair),
    Destroyed(QueuePair),
    Connection(CmEvent),
    Vanished {
        device: String,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostSnapshot {
    pub ports: Vec<PortFigures>,
    /// Open ones come first.
    pub queue_pairs: Vec<QueuePair>,
    /// Those that the wire did not show.
    pub connections: ConnectionTotals,
}
