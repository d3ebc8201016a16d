//! What a host's kernel tells of its RDMA devices.

mod activity;
mod addresses;
mod connections;
mod events;
mod instance;
mod owner;
mod ports;
mod queue_pairs;
mod queues;
mod settings;
mod stall;
mod verbs;

pub use activity::{Activity, OwnerState, PeerActivity, ProcessActivity};
pub use addresses::{is_assigned, main_address};
pub use connections::{CmEvent, CmTransition, Socket};
pub use events::{
    CompletionError, FailedCompletion, Manner, OwnerChange, OwnerChangeKind, QpError, QpErrorCause, QpName,
};
pub use instance::Instance;
pub use owner::{Owner, Placement};
pub use ports::{
    Capability, Count, Counts, LinkLayer, PcieLink, PortCounter, PortFigures, PortInfo, PortReading,
};
pub use queue_pairs::{Listing, Peer, QpReading, QpState, QpType, QueuePair};
pub use queues::{Indices, PostedRequest, Progress, QueueFigures, QueueSample, QueueTotals};
use serde::{Deserialize, Serialize};
pub use settings::{Arp, Dcb, Gid, LockedMemoryLimit, PcieHop, PortSettings, PortUse, Subnet};
pub use stall::{KernelEvent, Stall, Threads};
pub use verbs::{LockedMemory, ProcessOnTcp, Verb, VerbResult};

use super::management::ConnectionTotals;

/// One thing that the host's sources have found.
#[derive(Clone, Debug)]
pub enum Observation {
    Port(PortReading),
    Settings(Vec<PortSettings>),
    Listing(Listing),
    Queues(QueueSample),
    /// What a call is about to change.
    Modified(QpReading),
    /// What its driver has said of a QP, beyond what a listing has.
    Described(QueuePair),
    Destroyed(QpReading),
    Failed(QueuePair, QpErrorCause),
    /// It may be found more than once, and is then in the same `entry` of its CQ.
    Completion {
        qp: QueuePair,
        failure: FailedCompletion,
        entry: u32,
    },
    Process {
        pid: u32,
        update: ProcessUpdate,
    },
    Verb(VerbResult),
    /// All that there are, whenever that changes.
    OnTcp(Vec<ProcessOnTcp>),
    Connection(CmEvent),
    Vanished {
        device: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessUpdate {
    Placed(Placement),
    /// It was first found stopped this many nanoseconds ago, and has been since.
    Stopped(u64),
    Continued,
    /// None once its QPs have moved again.
    Examined(Option<Stall>),
    Exited(u8),
    Killed(u8),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostSnapshot {
    pub ports: Vec<PortFigures>,
    /// Open ones come first; in an interval, the failed and the busiest among those.
    pub queue_pairs: Vec<QueuePair>,
    /// The oldest first. Only the summary keeps those whose QPs closed long ago.
    pub peers: Vec<PeerActivity>,
    pub processes: Vec<ProcessActivity>,
    /// Those that the wire did not show.
    pub connections: ConnectionTotals,
}
