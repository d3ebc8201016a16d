//! Machines and jobs, as a summary lists them. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Timestamp;

/// What an operator drains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// A machine without a name goes by its one address.
    pub name: String,
    /// Of its ports.
    pub addresses: Vec<Address>,
}

/// Ranks that work together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::struct_field_names, reason = "the names are JSON keys")]
pub struct Job {
    /// The launcher's identifier.
    pub job: Option<String>,
    /// By name.
    pub machines: Vec<String>,
    /// The numbers that the launcher has given them, where those are known.
    pub ranks: Vec<u32>,
    pub state: JobState,
    pub step_ns: Option<u64>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

impl Job {
    /// A job that no launcher has named goes by its first machine.
    pub fn id(&self) -> &str {
        self.job.as_ref().or(self.machines.first()).map_or("", String::as_str)
    }
}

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
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Running,
    Slowed,
    Stalled,
    Ended,
}

/// Whom a job has waited for, over the last quarter of an hour or so.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waiting {
    pub job: Option<String>,
    /// The end of the last column, and the time that each stands for.
    pub end: Timestamp,
    pub column_ns: u64,
    /// The machines that were waited for most come first. Each has its ports, and its percentage of each column's waiting.
    pub machines: Vec<(Vec<Address>, Vec<u8>)>,
}

impl Waiting {
    pub fn has_port(&self, port: Address) -> bool {
        self.machines.iter().any(|(ports, _)| ports.contains(&port))
    }
}

/// Whom a finding is about, as they were at its time. Each is null unless it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    /// The name of the culprit's machine; without a culprit, that of the machine whose port or process it is about.
    pub machine: Option<String>,
    pub rank: Option<u32>,
    pub job: Option<String>,
}
