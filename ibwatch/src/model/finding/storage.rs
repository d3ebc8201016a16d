//! The evidence of the rules on storage commands. A finding is about a server, and names one of its clients.

use std::collections::BTreeMap;

use ibwatch_common::wire::storage::StorageProtocol;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Name,
    storage::{CommandDetails, CommandError},
};

/// Medians, while it has been slow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlowServer {
    pub protocol: StorageProtocol,
    pub op: Name,
    pub commands: u64,
    pub server_ns: u64,
    pub network_ns: u64,
    /// None if it has been slow since the watch began.
    pub usual_ns: Option<u64>,
    pub clients: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandsStuck {
    pub protocol: StorageProtocol,
    pub nqn: Option<String>,
    pub commands: u64,
    pub clients: u64,
    pub oldest: CommandDetails,
    pub waited_ns: u64,
    /// The server's NIC was seen to acknowledge it, which on iWARP it never is.
    pub acknowledged: bool,
    /// The server has completed other commands of that client since.
    pub answers_others: bool,
    /// The oldest only sets up or keeps up the connection.
    #[serde(default)]
    pub needs_no_disk: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandErrors {
    pub first: CommandError,
    pub by_op: BTreeMap<Name, u64>,
    pub by_status: BTreeMap<Name, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ControllerReset {
    pub protocol: StorageProtocol,
    pub nqn: Option<String>,
    pub resets: u64,
    pub abandoned: u64,
    pub stood_still_ns: u64,
    /// After the latest.
    pub reconnected: bool,
}

/// How many calls an RPC-over-RDMA client asks to have in flight, and its server has granted in so many replies in a row.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FewCredits {
    pub asked: u16,
    pub granted: u16,
    pub replies: u64,
}
