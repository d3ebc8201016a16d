//! Processes that cannot use RDMA. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Owner;

/// Numbered as the probe's records do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::FromRepr)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    RegisterMemory,
    CreateCq,
    CreateQp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::struct_field_names, reason = "the names are JSON keys")]
pub struct LockedMemory {
    pub limit_bytes: u64,
    pub pinned_bytes: u64,
    pub wanted_bytes: u64,
}

/// A call that has failed, or the first to succeed after one.
#[derive(Clone, Debug)]
pub struct VerbResult {
    pub owner: Owner,
    pub verb: Verb,
    /// Zero for success.
    pub errno: i32,
    pub error: String,
    pub locked_memory: Option<LockedMemory>,
}

/// A process that has loaded a library for RDMA, has peers, and has no RDMA device open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessOnTcp {
    pub owner: Owner,
    pub library: String,
    pub peers: Vec<Address>,
    /// Much data has twice been found on its way.
    pub moves_bulk: bool,
}
