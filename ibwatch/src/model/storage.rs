//! Storage commands: their figures, and what happens to them and to their controllers.

use std::ops::AddAssign;

use ibwatch_common::wire::{
    Address,
    storage::{Command, Message, StorageProtocol},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{End, Histogram, Name, OrderedMap, Span, Timestamp};

/// A client that uses a server by one protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Parties {
    pub protocol: StorageProtocol,
    pub client: Address,
    pub server: Address,
}

impl Parties {
    pub fn ends(self) -> [End; 2] {
        [self.client, self.server].map(End::host)
    }
}

pub type CommandKey = (Parties, Command);

/// The figures of some commands. Any two can be merged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandStats {
    /// Issued, and the bytes that those asked to move.
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    pub routine_errors: u64,
    /// Outstanding when their connection closed.
    pub abandoned: u64,
    /// By how many the outstanding commands have grown.
    pub outstanding: i64,
    /// The most commands that were outstanding on a queue when one of these was issued.
    pub deepest_queue: u64,
    pub latency: Histogram,
    /// The two shares of those latencies that could be split.
    pub network: Histogram,
    pub server: Histogram,
    /// The sum, over the same commands, of the server's load when each was issued.
    pub load: u64,
    /// For how long the server was writing their data to the client.
    pub writing_ns: u64,
    #[serde(skip)]
    pub seen: Option<Span>,
}

impl AddAssign<&Self> for CommandStats {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.errors += other.errors;
        self.routine_errors += other.routine_errors;
        self.abandoned += other.abandoned;
        self.outstanding += other.outstanding;
        self.deepest_queue = self.deepest_queue.max(other.deepest_queue);
        self.latency += &other.latency;
        self.network += &other.network;
        self.server += &other.server;
        self.load = self.load.saturating_add(other.load);
        self.writing_ns = self.writing_ns.saturating_add(other.writing_ns);
        Span::extend(&mut self.seen, other.seen);
    }
}

pub type CommandTotals = OrderedMap<CommandKey, CommandStats>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StorageSnapshot {
    /// Those with errors first, then the busiest.
    pub commands: Vec<CommandRow>,
    pub controllers: Vec<Controller>,
}

/// One operation between a client and a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandRow {
    pub parties: Parties,
    pub op: Name,
    /// Over the snapshot's span.
    pub stats: CommandStats,
    /// The rest is since the start.
    pub outstanding: u64,
    pub all_errors: u64,
    pub seen: Option<[Timestamp; 2]>,
}

/// An NVMe controller; or all NFS mounts, or all iSER sessions, between two hosts. Since the start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Controller {
    #[serde(flatten)]
    pub parties: Parties,
    /// Of the subsystem, if a Connect was seen.
    pub nqn: Option<String>,
    /// Its connections that are open and have lately carried a command, and the most that there were.
    pub queues: u64,
    pub most_queues: u64,
    pub resets: u64,
    pub stood_still_ns: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

/// The storage protocol that a connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub protocol: StorageProtocol,
    pub unreadable: Option<Unreadable>,
}

/// Why some of a connection's commands could not be read in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unreadable {
    /// A frame ends inside a header.
    Cut,
    Encrypted,
}

/// What a command asked for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandDetails {
    pub op: Name,
    /// Or the LUN.
    pub namespace: Option<u32>,
    pub block: Option<u64>,
    pub length: Option<u32>,
}

impl CommandDetails {
    pub fn of(protocol: StorageProtocol, message: &Message) -> Self {
        Self {
            op: protocol.command(message.code).name.into(),
            namespace: message.has(Message::HAS_NAMESPACE).then_some(message.namespace),
            block: message.has(Message::HAS_BLOCK).then_some(message.block),
            length: (message.length != 0).then_some(message.length),
        }
    }
}

/// The sense key, code and qualifier in the detail of a status, if it has a key.
pub fn sense(detail: u32) -> Option<[u8; 3]> {
    let [_, sense @ ..] = detail.to_be_bytes();
    (sense[0] != 0).then_some(sense)
}

/// A command that has failed, unless that is routine.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandError {
    #[serde(flatten)]
    pub parties: Parties,
    pub nqn: Option<String>,
    #[serde(flatten)]
    pub command: CommandDetails,
    /// NVMe's type and code, the NFS error, or the SCSI status.
    pub status: u32,
    pub status_name: Name,
    /// SCSI's sense key, additional sense code and qualifier.
    pub sense: Option<[u8; 3]>,
    /// The status tells of the server's own failure, and not of a request that it refuses.
    pub server_at_fault: bool,
    pub latency_ns: Option<u64>,
}

/// A controller has lost its queues without a shutdown. It is told once IO moves again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    #[serde(flatten)]
    pub parties: Parties,
    pub nqn: Option<String>,
    pub service_port: Option<u16>,
    pub queues: u64,
    /// The commands that were outstanding on them.
    pub abandoned: u64,
    pub since: Timestamp,
    pub stood_still_ns: u64,
    pub reconnected: bool,
}
