//! What `explain` says of several instances. Field names are JSON keys.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::Serialize;

use super::WordedFinding;
use crate::model::{
    Timestamp,
    fabric::HostFigures,
    inventory::{Job, Machine},
    names::Names,
    tick::RunId,
};

/// One source of `explain`; or where a source has several instances, one of those.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SourceReport {
    /// The file, or the URL without its password.
    pub source: String,
    pub state: SourceState,
    /// What is wrong with it, and the remedy.
    pub problem: Option<String>,
    pub host_name: Option<String>,
    pub addresses: Vec<Address>,
    /// Of the job that it saw last.
    pub ranks: BTreeSet<u32>,
    pub job: Option<String>,
    /// It has had sFlow samples, of which the rules read nothing.
    #[serde(skip)]
    pub has_samples: bool,
    /// The span of what was read, on its own clock.
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    /// What was added to its times to bring them to the common clock.
    pub clock_offset_ns: i64,
}

impl SourceReport {
    /// Nothing of it is in the verdicts.
    pub fn is_unread(&self) -> bool {
        matches!(self.state, SourceState::Unusable | SourceState::Unreachable)
    }

    /// The RDMA addresses that an instance which does not answer may stand for.
    pub fn likely_addresses(&self, names: &Names) -> BTreeSet<Address> {
        let host = self.host_name.as_deref().unwrap_or_default();
        let lookups = [host, host.split('.').next().unwrap_or_default()].map(|name| names.addresses(name));
        let found = lookups.into_iter().find(|addresses| !addresses.is_empty()).unwrap_or_default();
        self.addresses.iter().copied().chain(host.parse()).chain(found).collect()
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SourceState {
    #[default]
    Read,
    /// Some of it is missing.
    Partial,
    /// It holds nothing that can be read.
    Unusable,
    /// It does not answer.
    Unreachable,
}

/// The last line of `ibwatch explain --output json`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(inline)]
pub enum ExplainLine {
    Summary {
        time: Timestamp,
        run: RunId,
        schema: u32,
        duration_ns: u64,
        /// What several instances saw counts once.
        packets: u64,
        bytes: u64,
        instances: Vec<SourceReport>,
        hosts: Vec<HostFigures>,
        machines: Vec<Machine>,
        jobs: Vec<Job>,
        /// Of the hosts that have one.
        names: BTreeMap<String, String>,
        findings: Vec<WordedFinding>,
    },
}
