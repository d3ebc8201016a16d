//! What a diagnosis gives besides its findings. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::host_fact::{HostFact, HostState, Silence};
use super::{
    Timestamp,
    finding::Finding,
    inventory::{Job, Machine, Waiting},
    tick::OwnerRow,
};

/// How many ports, and pairs of them, are followed: 4,096 machines of 8 ports in rings and trees, or 512 ports all to all.
pub const HOST_LIMIT: usize = 32_768;
pub const PAIR_LIMIT: usize = 131_072;

/// A host's traffic since the start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostFigures {
    pub address: Address,
    pub peers: usize,
    /// Its own requests, and those that were made of it.
    pub sent: HostTraffic,
    pub received: HostTraffic,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HostTraffic {
    pub packets: u64,
    pub bytes: u64,
    pub losses: u64,
    pub stall_ns: u64,
    /// The median and the highest of the paths' medians for each second.
    pub round_trip_ns: Option<u64>,
    pub worst_round_trip_ns: Option<u64>,
    /// The latest request; or packet, where single requests are not seen.
    pub last_active: Option<Timestamp>,
}

/// What the rules make of several instances. Times are on one clock.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// As a summary lists them: the gravest first.
    pub findings: Vec<Finding>,
    pub hosts: Vec<HostFigures>,
    pub machines: Vec<Machine>,
    pub jobs: Vec<Job>,
    pub waiting: Vec<Waiting>,
    /// The latest stops and ends of processes.
    pub owners: Vec<OwnerRow>,
    pub end: Timestamp,
}
