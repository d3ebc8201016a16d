//! Which message a PSN belongs to. Every connection repeats the same cycle of operations, so this
//! is arithmetic, and a backlog of posted messages takes no memory.

use alloc::vec::Vec;

use crate::wire::{Opcode, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// How many messages came before it on its connection.
    pub index: u64,
    pub operation: Operation,
    pub size: u32,
    pub start: u64,
    /// One past its last PSN. A read takes a PSN for each packet of its response.
    pub end: u64,
}

#[derive(Clone)]
pub struct Messages {
    cycle: Vec<Message>,
    psns_per_cycle: u64,
    mtu: u32,
    /// Its writes end with immediate data.
    has_immediate: bool,
}

impl Messages {
    pub fn new(operations: &[Operation], size: u32, mtu: u32) -> Self {
        assert!(!operations.is_empty(), "the workload needs an operation");
        let mut end = 0;
        let message = |(index, &operation)| {
            let size = match operation {
                Operation::Write | Operation::Send | Operation::Read => size,
                Operation::FetchAdd => 8,
                _ => panic!("{operation:?} is not simulated"),
            };
            let start = end;
            end += u64::from(size.div_ceil(mtu).max(1));
            Message { index, operation, size, start, end }
        };
        let cycle = (0..).zip(operations).map(message).collect();
        Self { cycle, psns_per_cycle: end, mtu, has_immediate: false }
    }

    pub fn with_immediate(self, has_immediate: bool) -> Self {
        Self { has_immediate, ..self }
    }

    /// Only the wire tells a write with immediate data from one without. Its opcode is the next.
    pub fn on_the_wire(&self, opcode: u8) -> u8 {
        opcode + u8::from(self.has_immediate && matches!(opcode, Opcode::WRITE_LAST | Opcode::WRITE_ONLY))
    }

    pub fn at(&self, psn: u64) -> Message {
        let (cycles, offset) = (psn / self.psns_per_cycle, psn % self.psns_per_cycle);
        let message = self.cycle[self.cycle.partition_point(|message| message.end <= offset)];
        Message {
            index: message.index + cycles * self.cycle.len() as u64,
            start: message.start + psn - offset,
            end: message.end + psn - offset,
            ..message
        }
    }

    /// Of the message that `index` others came before.
    pub fn operation(&self, index: u64) -> Operation {
        self.cycle[(index % self.cycle.len() as u64) as usize].operation
    }

    /// The bytes of a message that come before a PSN of it.
    pub fn offset(&self, message: &Message, psn: u64) -> u32 {
        ((psn - message.start) * u64::from(self.mtu)).min(message.size.into()) as u32
    }

    /// The bytes that `count` PSNs of a message carry.
    pub fn bytes(&self, message: &Message, psn: u64, count: u64) -> u32 {
        self.offset(message, psn + count) - self.offset(message, psn)
    }

    /// How many messages of the same operation came before this one.
    pub fn rank(&self, message: &Message) -> u64 {
        let length = self.cycle.len() as u64;
        let alike = self.cycle.iter().filter(|other| other.operation == message.operation);
        alike.map(|other| (message.index + length - 1 - other.index) / length).sum()
    }
}
