//! A command that waits for its completion, and the ways in which that wait ends.

use ibwatch_common::{
    layout::CommandRecord,
    wire::storage::{Class, Command, Message},
};

use super::{figures::Figures, timing::Transit};
use crate::{
    measure::flows::Buffer,
    model::{
        Moment,
        storage::{CommandDetails, Parties},
    },
};

/// A command loads its server as much as so many bytes do.
const BYTES_PER_LOAD: u64 = 128 << 10;

pub struct Pending {
    pub message: Message,
    pub command: Command,
    pub issued: Moment,
    pub position: u32,
    pub draw: u16,
    /// How many commands it stands for, under sampling. 0 once its completion may have passed unseen.
    pub weight: u64,
    pub server_load: u64,
    pub is_delivered: bool,
    pub transit: Transit,
}

impl Pending {
    pub fn load(&self) -> u64 {
        self.weight * (1 + u64::from(self.message.length) / BYTES_PER_LOAD)
    }

    pub fn buffer(&self) -> Buffer {
        (self.message.key, self.message.address)
    }

    /// Takes it out of the outstanding ones, and returns how many it stood for.
    pub fn discount(&mut self, parties: Parties, figures: &mut Figures) -> u64 {
        if self.weight != 0 {
            figures.unseen((parties, self.command)).outstanding -= self.weight as i64;
            figures.remove_load(parties.server, self.load());
        }
        std::mem::take(&mut self.weight)
    }
}

/// A completion, or a status ahead of one.
#[derive(Clone, Copy)]
pub struct Answer {
    pub message: Message,
    pub position: u32,
    pub awaits_ack: bool,
    pub at: Moment,
}

impl Answer {
    pub fn new(record: &CommandRecord, at: Moment) -> Self {
        Self { message: record.message, position: record.position, awaits_ack: record.awaits_ack != 0, at }
    }
}

/// How a command has ended.
pub struct Outcome {
    pub code: u16,
    pub command: Command,
    pub details: CommandDetails,
    pub status: u32,
    pub detail: u32,
    pub latency: Option<u64>,
}

/// Commands that a server has received and not completed.
#[derive(Clone)]
pub struct Overdue {
    pub parties: Parties,
    pub nqn: Option<String>,
    pub commands: u64,
    pub oldest: CommandDetails,
    pub class: Class,
    pub issued: Moment,
    pub is_acknowledged: bool,
    pub answers_others: bool,
    /// By a reset, after which the client issues them again.
    pub is_abandoned: bool,
}

/// What was outstanding when a queue closed.
#[derive(Default)]
pub struct Abandoned {
    pub commands: u64,
    /// When the oldest was issued that an application waited for.
    pub io_since: Option<Moment>,
    pub delivered: Option<Overdue>,
}

/// Whether an application may be waiting for it.
pub fn is_io(class: Class) -> bool {
    matches!(class, Class::Transfer | Class::Io | Class::Lengthy)
}
