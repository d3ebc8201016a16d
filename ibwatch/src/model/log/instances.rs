//! What an instance says of itself, and what `explain` says of several. Field names are JSON keys.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::WordedFinding;
use crate::model::{
    Timestamp,
    fabric::HostFigures,
    host::{OwnerChange, PortFigures, is_assigned},
};

/// The host on which ibwatch runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub host_name: String,
    /// Those of the watched devices and interfaces. A mirror port has none.
    pub addresses: Vec<Address>,
}

impl Instance {
    pub const ADDRESS_LIMIT: usize = 256;

    #[must_use]
    pub fn with(mut self, addresses: impl IntoIterator<Item = Address>) -> Self {
        self.addresses.extend(addresses);
        // A log may have `lid:65535` for an uncabled port, as those of all other machines do.
        self.addresses.retain(|&address| is_assigned(address));
        self.addresses.sort_unstable();
        self.addresses.dedup();
        self.addresses.truncate(Self::ADDRESS_LIMIT);
        self
    }

    #[must_use]
    pub fn with_ports(&self, ports: &[PortFigures]) -> Self {
        self.clone().with(ports.iter().flat_map(|port| &port.info.addresses).copied())
    }
}

/// One source of `explain`.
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
    /// What became of the owners of its QPs, on its own clock.
    #[serde(skip)]
    pub owners: VecDeque<(Timestamp, OwnerChange)>,
    /// It has had sFlow samples, of which the rules read nothing.
    #[serde(skip)]
    pub has_samples: bool,
    /// The span of what was read, on its own clock.
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    /// What was added to its times to bring them to the common clock.
    pub clock_offset_ns: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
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
        schema: u32,
        duration_ns: u64,
        /// What several instances saw counts once.
        packets: u64,
        bytes: u64,
        instances: Vec<SourceReport>,
        hosts: Vec<HostFigures>,
        /// Of the hosts that have one.
        names: BTreeMap<String, String>,
        findings: Vec<WordedFinding>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lid_of_an_uncabled_port_in_a_log_is_not_the_hosts() {
        let logged = r#"{"host_name": "gpu01", "addresses": ["lid:26", "lid:65535"]}"#;
        assert_eq!(
            serde_json::from_str::<Instance>(logged).unwrap().with([]).addresses,
            [Address::from_lid(26)]
        );
    }
}
