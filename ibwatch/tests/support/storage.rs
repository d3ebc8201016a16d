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

/// In network order.
pub fn words(words: &[&[u32]]) -> Vec<u8> {
    words.concat().into_iter().flat_map(u32::to_be_bytes).collect()
}

/// An iSER command of LUN 0 that reads 4 KiB if its opcode does, or with `pdu` 2 a task management request.
pub fn iser_request(pdu: u32, tag: u32, opcode: u32) -> Vec<u8> {
    let control = [0x1400_0000, 0, 0, 0, 7, 0, 0x1000];
    words(&[&control, &[pdu << 24 | 0xc1_0000, 0, 0, 0, tag, 4096, 1, 0], &[opcode << 24, 0, 8 << 24, 0]])
}

/// `sense` is the key, the code and the qualifier, which go with status 2 in the fixed format.
pub fn iser_response(pdu: u32, tag: u32, status: u32, sense: u32) -> Vec<u8> {
    let data = [0x0012_7000, sense >> 16 << 24, 0x000a_0000, sense & 0xffff, 0];
    let data = if status == 2 { &data[..] } else { &[] };
    let header = [(0x20 | pdu) << 24 | 0x80_0000 | status, 4 * data.len() as u32, 0, 0, tag];
    words(&[&[0x1000_0000, 0, 0, 0, 0, 0, 0], &header, &[0; 7], data])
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
