//! The lines of `--output json`. Field names are the keys, which scripts rely on: `docs/json.md`
//! describes them, and `docs/schema.json` is generated from these types. A field that is added must
//! be optional, since stored logs lack it. `source::instances` reads them.

mod figures;
mod instances;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use figures::{CommandFigures, Figures, HotFigures, MadFigures, RowFigures};
pub use instances::{ExplainLine, SourceReport, SourceState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Atomic, Hex, NakEvent, Name, Overflow, Percentiles, Terminate, Timestamp, Vantage,
    fabric::HostFigures,
    finding::Finding,
    host::{
        CompletionError, Instance, OwnerChange, PeerActivity, PortFigures, ProcessActivity, QpError,
        QueuePair,
    },
    inventory::{Job, Machine},
    management::{ConnectionChange, Reject, State, Transfer, TransferOutcome},
    sflow::SflowStats,
    storage::{CommandError, Controller, Reset},
    switches::{SwitchPort, Uncertainty},
    tick::{RunId, Tick},
};

pub const SCHEMA: u32 = 1;

// A summary may have very many rows, so a writer may give anything that serialises as a list of them.
/// One line of `ibwatch --output json`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "Line")]
pub enum Line<Rows = Vec<RowFigures>> {
    Atomic(Timed<Atomic>),
    Reject(Timed<Box<Reject>>),
    Connection(Timed<Box<ConnectionChange>>),
    Nak(Timed<NakEvent>),
    Terminate(Timed<Terminate>),
    Rmpp(Timed<Box<Transfer>>),
    CompletionError(Timed<Box<CompletionError>>),
    QpError(Timed<Box<QpError>>),
    Owner(Timed<Box<OwnerChange>>),
    CommandError(Timed<Box<CommandError>>),
    Reset(Timed<Box<Reset>>),
    Finding(Timed<Box<WordedFinding>>),
    /// For `explain` alone.
    Tick(Box<Tick>),
    Interval(Timed<Box<Interval<Rows>>>),
    Summary(Timed<Box<Summary<Rows>>>),
}

/// The JSON Schema of a line.
pub fn schema() -> String {
    let mut generator = schemars::SchemaGenerator::default();
    let of_explain = generator.subschema_for::<ExplainLine>().to_value();
    let mut schema = generator.into_root_schema_for::<Line>().to_value();
    if let Some(lines) = schema["oneOf"].as_array_mut() {
        lines.push(of_explain["oneOf"][0].clone());
    }
    format!("{schema:#}\n")
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Timed<T> {
    pub time: Timestamp,
    pub run: RunId,
    #[serde(flatten)]
    pub body: T,
}

#[derive(Serialize, JsonSchema)]
pub struct WordedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// What was seen.
    pub message: String,
    /// What that suggests, and what to try.
    pub hint: String,
}

/// What an interval and the summary both have.
#[derive(Serialize, JsonSchema)]
pub struct Interval<Rows> {
    pub duration_ns: u64,
    pub frames: u64,
    pub rdma_frames: u64,
    pub lost_events: u64,
    pub sampled: bool,
    /// Some or all of the traffic is estimated from sFlow.
    #[serde(default)]
    pub estimated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertainty: Option<Uncertainty>,
    /// In the summary, and in an interval once a minute or when it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
    #[serde(flatten)]
    pub overall: Figures,
    pub peers: Rows,
    pub connections: Rows,
    pub unpaired_flows: Rows,
    pub hot_addresses: Vec<HotFigures>,
    pub ports: Vec<PortFigures>,
    #[serde(default)]
    pub queue_pairs: Vec<QueuePair>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_peers: Vec<PeerActivity>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessActivity>,
    #[serde(default)]
    pub commands: Vec<CommandFigures>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switch_ports: Vec<SwitchPort>,
}

#[derive(Serialize, JsonSchema)]
pub struct Summary<Rows> {
    pub schema: u32,
    pub sources: Vec<Vantage>,
    /// The run was stopped before the end of its captures, and covers them only up to this line's time.
    #[serde(default)]
    pub interrupted: bool,
    /// If so, how far it got in its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(flatten)]
    pub whole: Interval<Rows>,
    pub malformed_frames: u64,
    pub cut_frames: u64,
    pub duplicate_frames: u64,
    pub unknown_opcode_frames: u64,
    pub unframed_segments: u64,
    /// Frames that gave up waiting for another CPU. They are counted, but their PSNs are not followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contended_frames: Option<u64>,
    pub pause_frames: u64,
    pub other_gre: Option<OtherGre>,
    pub lost_events_by_ring: BTreeMap<Name, u64>,
    pub rejects: u64,
    pub reject_frames: u64,
    pub mads: Vec<MadFigures>,
    pub cm_messages: BTreeMap<Name, u64>,
    pub connection_events: BTreeMap<State, u64>,
    pub setup_latency_ns: Option<Percentiles>,
    pub rmpp_transfers: BTreeMap<TransferOutcome, u64>,
    #[serde(default)]
    pub hosts: Vec<HostFigures>,
    #[serde(default)]
    pub machines: Vec<Machine>,
    #[serde(default)]
    pub jobs: Vec<Job>,
    #[serde(default)]
    pub controllers: Vec<Controller>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sflow: Option<SflowStats>,
    pub turned_away: Overflow,
    pub findings: Vec<WordedFinding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub read_bytes: u64,
    pub total_bytes: u64,
}

/// GRE packets that carry no mirrored frame, and the protocol type of the latest.
#[derive(Serialize, JsonSchema)]
pub struct OtherGre {
    pub frames: u64,
    pub protocol: Hex,
}
