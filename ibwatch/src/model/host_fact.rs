//! What is known of a host other than from its traffic.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostFact {
    pub address: Address,
    pub time: Timestamp,
    pub state: HostState,
}

/// Of the process that owns the host's QPs, but for the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Stopped,
    Continued,
    Killed,
    Exited,
    /// Its instance of ibwatch does not answer.
    Unreachable,
}
