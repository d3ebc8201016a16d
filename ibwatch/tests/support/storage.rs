//! An NVMe-oF queue, and what a summary says of commands.

use ibwatch_common::build::{Connection, nvme};
use serde_json::Value;

use super::tape::{MICROSECOND, Tape};

/// The row of an operation, of which the summary must have one.
pub fn row<'a>(summary: &'a Value, op: &str) -> &'a Value {
    let row = summary["commands"].as_array().unwrap().iter().find(|row| row["op"] == op);
    row.unwrap_or_else(|| panic!("no {op} in {}", summary["commands"]))
}

/// The sum of one key over all operations.
pub fn sum(summary: &Value, key: &str) -> u64 {
    summary["commands"].as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

/// One that was connected before the capture began.
pub struct Queue {
    pub client: Connection,
    pub server: Connection,
    /// The round trips from the capture to the server and to the client.
    pub trips: [u64; 2],
    next_id: u16,
}

impl Queue {
    pub fn new(client: Connection) -> Self {
        Self { server: client.reversed(), client, trips: [20 * MICROSECOND; 2], next_id: 0 }
    }

    /// Issues a read, which the server's NIC acknowledges, and returns its identifier.
    pub fn issue(&mut self, tape: &mut Tape, length: u32) -> u16 {
        self.next_id = self.next_id.wrapping_add(1);
        let command = nvme::command(nvme::READ, self.next_id, 8, length, self.next_id.into());
        tape.timed(self.client.send_bytes(&command), self.trips[0]);
        self.next_id
    }

    pub fn complete(&mut self, tape: &mut Tape, id: u16, status: u16) {
        tape.timed(self.server.send_bytes(&nvme::completion(id, status)), self.trips[1]);
    }

    /// So many reads at once, which the server takes `service` for.
    pub fn round(&mut self, tape: &mut Tape, depth: usize, service: u64) {
        let ids: Vec<_> = (0..depth).map(|_| self.issue(tape, 4096)).collect();
        tape.wait(service);
        for id in ids {
            self.complete(tape, id, 0);
        }
    }
}
