//! What a process does while its QPs stand still. Field names are JSON keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stall {
    #[serde(flatten)]
    pub threads: Threads,
    /// What its machine's kernel has logged around the start of the stall.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logged: Vec<KernelEvent>,
}

/// Those of its children count too, since they load its data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "threads", rename_all = "snake_case")]
pub enum Threads {
    Frozen,
    WaitOnMount {
        mount: String,
        file_system: String,
    },
    /// Uninterruptibly, on something else than an open file.
    WaitInKernel {
        function: String,
    },
    Throttled,
    Spin {
        spinning: usize,
    },
    Sleep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum KernelEvent {
    /// An error of an NVIDIA GPU, and the process that its driver has named.
    Xid {
        number: u32,
        pid: Option<u32>,
    },
    FallenOffTheBus,
    OomKill {
        pid: Option<u32>,
    },
    NfsTimeout {
        server: String,
    },
}

impl Stall {
    /// Whether something holds it up that cannot be a wait for another rank.
    pub fn is_blocked(&self, own_pid: Option<u32>) -> bool {
        let is_own = |event: &KernelEvent| matches!(*event, KernelEvent::Xid { pid: pid @ Some(_), .. } if pid == own_pid);
        matches!(self.threads, Threads::Frozen | Threads::WaitOnMount { .. })
            || self.logged.iter().any(is_own)
    }

    /// Whether it shows a fault, and not what a checkpoint does too.
    pub fn is_a_fault(&self) -> bool {
        let is_fatal = |event: &KernelEvent| !matches!(event, KernelEvent::OomKill { .. });
        self.threads == Threads::Frozen || self.logged.iter().any(is_fatal)
    }
}
