//! What the views read: the figures of one interval, or of the whole run.

use ibwatch_common::{
    layout::Protocol,
    wire::{Address, Operation},
};
use serde::{Deserialize, Serialize};

use super::{
    End, Histogram, Number, Overflow, PairedBy, Percentiles, SourceStats, Span, Timestamp, TrafficStats,
    fabric::HostFigures,
    finding::Finding,
    host::HostSnapshot,
    inventory::{Job, Machine, Waiting},
    management::ManagementSummary,
    storage::{Service, StorageSnapshot},
    switches::{Sampled, SwitchSnapshot, Uncertainty},
};

/// What a snapshot covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The current interval: the rows that had traffic in it, and no findings.
    Changes,
    /// The same with the latest of the idle rows, the QPs, the active findings and the latest resolved.
    Present,
    /// The whole run without rows or QPs, and with only the active findings.
    Status,
    /// The whole run.
    Run,
}

impl Scope {
    /// How many peers, connections and QPs an interval lists.
    pub const INTERVAL_ROWS: usize = 1000;

    pub fn is_interval(self) -> bool {
        matches!(self, Self::Changes | Self::Present)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Timestamp,
    /// The nanoseconds that `overall`, `latencies` and the rows' `directions` cover.
    pub elapsed: u64,
    pub overall: TrafficStats,
    /// By [`Operation`].
    pub latencies: [Option<Percentiles>; Operation::ALL.len()],
    /// Troubled ones first, then the busiest; so too the connections.
    pub peers: Vec<Row>,
    pub connections: Vec<Row>,
    /// Flows that are not part of a connection: datagrams, UC, or one direction of RC.
    pub unpaired: Vec<Row>,
    pub hot_addresses: Vec<HotAddress>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub host: HostSnapshot,
    pub storage: StorageSnapshot,
    pub switches: SwitchSnapshot,
    /// Since the start, the troubled first and then the busiest. Only in `Present` and `Run`.
    pub hosts: Vec<HostFigures>,
    /// These three are in the same scopes, and the jobs in `Status` too. The latest jobs come first.
    pub machines: Vec<Machine>,
    pub jobs: Vec<Job>,
    pub waiting: Vec<Waiting>,
    // The rest is since the start.
    pub source: SourceStats,
    pub rdma_frames: u64,
    pub rejects: u64,
    pub management: ManagementSummary,
    pub overflow: Overflow,
}

/// The traffic between two hosts, or two QPs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The one that makes more requests comes first.
    pub ends: [End; 2],
    pub protocol: Option<Protocol>,
    /// From the first end and from the second, over the snapshot's span.
    pub directions: [TrafficStats; 2],
    /// Both directions together, since the start, where that is more than the snapshot covers.
    pub total: Option<Box<TrafficStats>>,
    /// Its first and its last frame, since the start.
    pub seen: Option<[Timestamp; 2]>,
    pub sampled: Option<Box<Sampled>>,
    // The rest is for connections only.
    pub paired_by: Option<PairedBy>,
    pub path_mtu: Option<u16>,
    pub dscp: [Option<u8>; 2],
    pub deepest_pipeline: u16,
    pub closed: bool,
    pub service: Option<Service>,
}

impl Row {
    pub fn new(
        ends: [End; 2],
        protocol: Option<Protocol>,
        directions: [TrafficStats; 2],
        total: Option<TrafficStats>,
        seen: Option<Span>,
    ) -> Self {
        Self {
            ends,
            protocol,
            directions,
            total: total.map(Box::new),
            seen: seen.map(Span::timestamps),
            sampled: None,
            paired_by: None,
            path_mtu: None,
            dscp: [None; 2],
            deepest_pipeline: 0,
            closed: false,
            service: None,
        }
    }

    /// None if its figures are exact.
    pub fn uncertainty(&self) -> Option<Uncertainty> {
        self.sampled.as_ref()?.uncertainty
    }

    /// Whether it stands for all traffic between two hosts.
    pub fn is_peer(&self) -> bool {
        self.ends.iter().all(|end| end.number == Number::Unknown)
    }

    pub fn is_guessed(&self) -> bool {
        self.paired_by == Some(PairedBy::Order)
    }

    /// Both directions together, over the snapshot's span.
    pub fn sum(&self) -> TrafficStats {
        self.directions[0].plus(&self.directions[1])
    }

    /// Both directions together, since the start.
    pub fn total(&self) -> TrafficStats {
        self.total.as_deref().cloned().unwrap_or_else(|| self.sum())
    }

    /// The same in one part or two, which is quicker.
    pub fn since_start(&self) -> &[TrafficStats] {
        self.total.as_deref().map_or(&self.directions, std::slice::from_ref)
    }
}

/// A target of atomic operations, since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HotAddress {
    pub responder: Address,
    pub remote_address: u64,
    pub rkey: u32,
    pub count: u64,
    pub interval_count: u64,
    pub cmp_swaps: u64,
    pub failed: u64,
    /// Sorted.
    pub requesters: Vec<End>,
    pub latency: Histogram,
}
