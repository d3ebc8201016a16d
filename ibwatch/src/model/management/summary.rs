//! What management traffic adds up to, since the start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ConnectionChange, State, TransferOutcome};
use crate::model::{Histogram, Name};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ManagementSummary {
    pub mads: Vec<MadCount>,
    pub cm_messages: BTreeMap<Name, u64>,
    pub connections: ConnectionTotals,
    pub rmpp_transfers: BTreeMap<TransferOutcome, u64>,
}

/// The datagrams of one class and method. A response counts under the method of its request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MadCount {
    pub class: u8,
    pub method: u8,
    pub datagrams: u64,
    /// Responses by the name of their status, if it is not zero.
    pub errors: BTreeMap<Name, u64>,
    pub latency: Histogram,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionTotals {
    pub events: BTreeMap<State, u64>,
    pub setup_latency: Histogram,
}

impl ConnectionTotals {
    pub fn add(&mut self, change: &ConnectionChange) {
        *self.events.entry(change.state).or_default() += 1;
        if let (State::Established, Some(latency)) = (change.state, change.latency_ns) {
            self.setup_latency.record(latency);
        }
    }
}
