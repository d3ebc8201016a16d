//! The process or kernel module that owns a QP.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    /// Of the process, or of the kernel module.
    pub name: String,
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub placement: Placement,
}

impl Owner {
    pub fn new(name: String, pid: Option<u32>) -> Self {
        Self { name, pid, placement: Placement::default() }
    }
}

/// A process's place in a job, as its launcher has told it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Its name, or failing that its UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The parent's PID, which the ranks of one launcher share.
    #[serde(skip)]
    pub parent: Option<u32>,
}
