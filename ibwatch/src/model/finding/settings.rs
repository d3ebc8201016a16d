//! The evidence that a setting is wrong. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Name,
    host::{Arp, Gid, LockedMemoryLimit, Owner, PcieHop},
};

/// One setting of one machine.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Misconfigured {
    /// As it is on the first of `ports`.
    #[serde(flatten)]
    pub setting: Setting,
    pub ports: Vec<String>,
    pub interfaces: Vec<String>,
    /// The kind of the finding that it accounts for.
    pub fault: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(tag = "setting", rename_all = "snake_case")]
pub enum Setting {
    /// QPs use a GID that no router passes, towards a peer in another subnet.
    Gid {
        gid: Gid,
        peer: Address,
        routable_index: Option<usize>,
    },
    Acs {
        bridges: Vec<String>,
    },
    Iommu {
        mode: String,
    },
    LockedMemory(LockedMemoryLimit),
    /// Several ports are in one subnet.
    Arp {
        subnet: String,
        #[serde(flatten)]
        arp: Arp,
    },
    GpuDirect,
    Pcie(PcieHop),
    /// The class of some QPs has a `priority` without PFC, while that of `lossless_class` has it.
    Pfc {
        traffic_class: u8,
        priority: u8,
        lossless_class: Option<u8>,
    },
    Numa {
        owner: Owner,
        numa_node: Option<u32>,
    },
    /// So many `others` have the `usual` value.
    Differs {
        property: Property,
        value: String,
        usual: String,
        others: usize,
        among: Among,
    },
}

/// What ports should agree on.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(prefix = "Differs")]
pub enum Property {
    State,
    Mtu,
    /// What the GIDs in use are.
    Gid,
    /// Before a job: where the routable one is.
    GidIndex,
    Pfc,
    Trust,
    Speed,
    Firmware,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Among {
    /// The ports that one job uses.
    Job,
    /// The ports of one name on several machines.
    Machines,
    /// The ports of one model.
    Rails,
}

impl Setting {
    /// Tells it from a machine's other settings.
    pub fn name(&self) -> &'static str {
        if let Self::Differs { property, .. } = self { property.into() } else { self.into() }
    }

    /// The ports of a machine share a finding only where this is the same, since one sentence has to be true of all.
    pub fn key(&self) -> (&'static str, String) {
        let values = match self {
            Self::Differs { value, usual, .. } => format!("{value} {usual}"),
            Self::Pcie(hop) if hop.is_degraded() => hop.device.clone(),
            Self::Arp { subnet, .. } => subnet.clone(),
            Self::Pfc { traffic_class, .. } => traffic_class.to_string(),
            _ => String::new(),
        };
        (self.name(), values)
    }

    /// Whether it breaks jobs or slows them down. The others are often meant.
    pub fn is_wrong(&self) -> bool {
        match self {
            Self::Arp { arp, .. } => arp.answers_for_others || !arp.has_source_rule,
            Self::Pcie(hop) => hop.is_degraded(),
            Self::Differs { property, others, .. } => {
                *others > 1 && !matches!(property, Property::Speed | Property::Firmware)
            }
            _ => true,
        }
    }
}
