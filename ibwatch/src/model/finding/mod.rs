//! A finding: what is wrong, since when, and the figures that show it. The views put it into words.

mod cause;
pub mod evidence;
pub mod host;
mod kinds;
mod open;
mod port;
mod report;
pub mod settings;
mod shared_keys;
pub mod storage;
pub mod switches;
pub mod verdicts;

pub use cause::Cause;
use ibwatch_common::wire::Address;
pub use kinds::{Evidence, Kind, Reach, SILENCES};
pub use open::{Entry, OpenReports};
pub use report::{Detection, Report, State, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use shared_keys::SHARED_KEYS;

use super::{End, Timestamp, inventory::Attribution};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: u64,
    pub active: bool,
    #[serde(flatten)]
    pub evidence: Evidence,
    pub severity: Severity,
    /// The requester or client first; none to two.
    pub ends: Vec<End>,
    /// How many events or connections it stands for.
    pub count: u64,
    /// When its cause was first and last seen. Older logs lack these.
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    /// The hosts that the evidence sets apart, if it does.
    #[serde(default)]
    pub culprits: Vec<Address>,
    /// The `id` of the finding that accounts for this one.
    pub explained_by: Option<u64>,
    #[serde(flatten)]
    pub attribution: Attribution,
    /// Null where the evidence leaves it open.
    pub is_network: Option<bool>,
    /// When its evidence was complete.
    #[serde(skip)]
    pub raised: Timestamp,
    /// One of the findings that it explains, if they all name one cause. That one's hint is more exact than its own.
    #[serde(skip)]
    pub example: Option<Box<Self>>,
}

impl Finding {
    pub fn kind(&self) -> Kind {
        self.evidence.kind()
    }

    pub fn port(&self) -> Option<(&str, u32)> {
        self.evidence.port()
    }

    pub fn cause(&self) -> Option<Cause> {
        Cause::of(&self.evidence, &self.ends, &self.attribution)
    }

    /// A warning or an error that no other finding explains.
    pub fn is_verdict(&self) -> bool {
        self.severity != Severity::Note && self.explained_by.is_none()
    }
}

/// The gravest sorts first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// It kills a connection.
    Error,
    /// It costs significant time.
    Warning,
    Note,
}
