//! What has befallen a host: the evidence that verdicts quote.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Timestamp;

/// Known other than from its traffic.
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

/// A time in which a request was resent and nothing came back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Silence {
    pub from: Timestamp,
    pub until: Timestamp,
    pub resends: u32,
}
