//! What follows from captures of the same traffic at several points. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many pairs of a requester and a responder are followed from point to point.
pub const ROUTE_LIMIT: usize = 65_536;

pub enum PointUpdate {
    Points(SeveralPoints),
    /// Two captures share frames that are not known for copies.
    Unaligned([String; 2]),
    /// With the requester and the responder. It replaces the one before.
    Passage([Address; 2], Passage),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SeveralPoints {
    /// The files, or parts of files, that share traffic with another.
    pub captures: usize,
    /// The one whose clock all times are on.
    pub reference: String,
    /// Those that are furthest off.
    pub clocks: Vec<ClockOffset>,
    /// The copies are in one file, and nothing tells them from resends.
    pub may_be_resends: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClockOffset {
    pub capture: String,
    pub ahead_ns: i64,
}

/// What went missing between two points.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Passage {
    /// The capture on the requester's side, and the one on the responder's.
    pub near: String,
    pub far: String,
    pub requests_lost: u64,
    pub responses_lost: u64,
}

/// Where the frames of a pair of hosts with losses went missing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LossLocated {
    #[serde(flatten)]
    pub between: Passage,
    /// Requests that neither point saw.
    pub requests_lost_before: u64,
    /// Losses of frames that both points saw.
    pub requests_lost_beyond: u64,
    pub responses_lost_beyond: u64,
}
