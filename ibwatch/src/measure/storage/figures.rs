//! What the queues have counted, and how much they have outstanding together.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use crate::model::{
    Span,
    storage::{CommandKey, CommandStats, CommandTotals},
};

/// How many commands may be pending on all queues together. Further ones are counted, but not timed.
pub const PENDING_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct Figures {
    /// Since the last booking. The flow table and the names of commands bound it.
    unbooked: CommandTotals,
    /// The load of each server that has commands outstanding.
    loads: HashMap<Address, u64>,
    pub pending: usize,
    pub turned_away: u64,
}

impl Figures {
    pub fn of(&mut self, key: CommandKey, seen: Span) -> &mut CommandStats {
        let stats = self.unbooked.entry(key).or_default();
        Span::extend(&mut stats.seen, Some(seen));
        stats
    }

    /// For what changes without a frame.
    pub fn unseen(&mut self, key: CommandKey) -> &mut CommandStats {
        self.unbooked.entry(key).or_default()
    }

    /// Returns the server's load with this.
    pub fn add_load(&mut self, server: Address, load: u64) -> u64 {
        let sum = self.loads.entry(server).or_default();
        *sum += load;
        *sum
    }

    pub fn remove_load(&mut self, server: Address, load: u64) {
        if let Some(sum) = self.loads.get_mut(&server) {
            *sum -= load;
        }
    }

    pub fn take(&mut self) -> CommandTotals {
        self.loads.retain(|_, load| *load != 0);
        std::mem::take(&mut self.unbooked)
    }
}
