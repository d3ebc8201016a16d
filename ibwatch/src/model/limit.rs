//! The tables that have a limit, and what each has had no room for. `docs/limits.md` has their sizes.

use std::{
    collections::BTreeMap,
    ops::Index,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

/// Its name is a key of `turned_away` and a label of the metric.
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
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Limit {
    #[strum(message = "untracked frame")]
    Flows,
    #[strum(message = "evicted flow")]
    EvictedFlows,
    #[strum(message = "untracked peer update")]
    Peers,
    #[strum(message = "idle peer")]
    ExpiredPeers,
    #[strum(message = "pending request")]
    PendingOperations,
    #[strum(message = "closed connection")]
    ClosedConnections,
    #[strum(message = "closed unpaired flow")]
    ClosedUnpairedFlows,
    #[strum(message = "atomic target")]
    HotAddresses,
    #[strum(message = "finding")]
    Findings,
    #[strum(message = "management datagram")]
    MadKinds,
    #[strum(message = "management request")]
    MadRequests,
    #[strum(message = "handshake")]
    Handshakes,
    #[strum(message = "open connection")]
    OpenConnections,
    #[strum(message = "RMPP transfer")]
    RmppTransfers,
    #[strum(message = "RMPP payload")]
    RmppData,
    #[strum(message = "port reading")]
    Ports,
    #[strum(message = "QP update")]
    QueuePairs,
    #[strum(message = "closed QP")]
    ClosedQueuePairs,
    #[strum(message = "host connection")]
    HostConnections,
    #[strum(message = "host event")]
    HostEvents,
    #[strum(message = "peer of this host")]
    HostPeers,
    #[strum(message = "process")]
    Processes,
    #[strum(message = "late request")]
    Reordering,
    #[strum(message = "acknowledged peer")]
    AcknowledgedPeers,
    #[strum(message = "host update")]
    FabricHosts,
    #[strum(message = "path update")]
    FabricPaths,
    #[strum(message = "row of a tick")]
    Digests,
    #[strum(message = "ended job")]
    Jobs,
    #[strum(message = "run")]
    Runs,
    #[strum(message = "rank")]
    Ranks,
    #[strum(message = "pending command")]
    PendingCommands,
    #[strum(message = "command without a controller")]
    Controllers,
    #[strum(message = "idle command row")]
    CommandRows,
    #[strum(message = "report of a further sFlow source")]
    SflowSources,
    #[strum(message = "switch port update")]
    SwitchPorts,
    #[strum(message = "sampled flow")]
    SampledFlows,
    #[strum(message = "drop notification")]
    SwitchDrops,
}

impl Limit {
    pub const MANAGEMENT: [Self; 6] = [
        Self::MadKinds,
        Self::MadRequests,
        Self::Handshakes,
        Self::OpenConnections,
        Self::RmppTransfers,
        Self::RmppData,
    ];

    /// What it counts.
    pub fn noun(self) -> &'static str {
        self.get_message().unwrap_or_default()
    }
}

/// Counts the entries that were refused or evicted. Its clones count together.
#[derive(Clone, Debug, Default)]
pub struct TurnedAway(Arc<AtomicU64>);

impl TurnedAway {
    pub fn add(&self, entries: u64) {
        self.0.fetch_add(entries, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The register of a run's limits. A table counts here from the moment it is made.
#[derive(Clone)]
pub struct Limits([TurnedAway; Limit::VARIANTS.len()]);

impl Default for Limits {
    fn default() -> Self {
        Self(std::array::from_fn(|_| TurnedAway::default()))
    }
}

impl Limits {
    pub fn of(&self, limit: Limit) -> TurnedAway {
        self.0[limit as usize].clone()
    }

    /// `elsewhere` has what was counted outside the register, as in the kernel.
    pub fn overflow(&self, elsewhere: &[(Limit, u64)]) -> Overflow {
        let sum = |&limit: &Limit| {
            let more = elsewhere.iter().filter(|(other, _)| *other == limit).map(|(_, count)| count);
            (limit, self.0[limit as usize].count() + more.sum::<u64>())
        };
        Overflow(Limit::VARIANTS.iter().map(sum).collect())
    }
}

/// How many entries each table has refused or evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overflow(BTreeMap<Limit, u64>);

impl Overflow {
    pub fn iter(&self) -> impl Iterator<Item = (Limit, u64)> {
        self.0.iter().map(|(&limit, &count)| (limit, count))
    }
}

impl Index<Limit> for Overflow {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        self.0.get(&limit).unwrap_or(&0)
    }
}
