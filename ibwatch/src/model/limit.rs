//! The tables that have a limit, and what each has had no room for. `docs/limits.md` has their sizes.

use std::{collections::BTreeMap, ops::Index};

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
    #[strum(message = "unlogged digest row")]
    Digests,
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

/// How many entries each table has refused or evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overflow(BTreeMap<Limit, u64>);

impl Overflow {
    pub fn iter(&self) -> impl Iterator<Item = (Limit, u64)> {
        self.0.iter().map(|(&limit, &count)| (limit, count))
    }
}

/// Sums the counts of tables that share a limit's name. Every name is present.
impl FromIterator<(Limit, u64)> for Overflow {
    fn from_iter<I: IntoIterator<Item = (Limit, u64)>>(counts: I) -> Self {
        let mut sums = BTreeMap::new();
        for (limit, count) in Limit::VARIANTS.iter().map(|&limit| (limit, 0)).chain(counts) {
            *sums.entry(limit).or_default() += count;
        }
        Self(sums)
    }
}

impl Index<Limit> for Overflow {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        self.0.get(&limit).unwrap_or(&0)
    }
}
