//! Counts of the storage messages that made no record. Each has a slot of the flow table, under its flow's
//! key with more bits in the protocol. The slot's packets are the messages, and its bytes the commands'.

use super::flow::FlowKey;
use crate::wire::storage::StorageProtocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub flow: FlowKey,
    pub protocol: StorageProtocol,
    pub what: Tallied,
}

/// `level` is the sampling level that left them out, or [`Self::RING_FULL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tallied {
    Commands {
        code: u16,
    },
    Completions {
        level: u8,
    },
    RoutineFailures {
        level: u8,
    },
    /// Only a full ring leaves these out.
    Failures,
    Cut,
}

impl Tallied {
    pub const RING_FULL: u8 = u8::MAX;
}

impl Tally {
    #[inline(always)]
    pub fn key(&self) -> FlowKey {
        let (what, argument) = match self.what {
            Tallied::Commands { code } => (0, code),
            Tallied::Completions { level } => (1, level.into()),
            Tallied::RoutineFailures { level } => (2, level.into()),
            Tallied::Failures => (3, 0),
            Tallied::Cut => (4, 0),
        };
        let above = u32::from(argument) << 16 | what << 12 | (self.protocol as u32) << 8;
        FlowKey { protocol: self.flow.protocol | above, ..self.flow }
    }

    /// None for the key of a flow.
    pub fn from_key(key: &FlowKey) -> Option<Self> {
        let protocol = StorageProtocol::from_number((key.protocol >> 8 & 0xf) as u8)?;
        let argument = (key.protocol >> 16) as u16;
        let what = match key.protocol >> 12 & 0xf {
            0 => Tallied::Commands { code: argument },
            1 => Tallied::Completions { level: argument as u8 },
            2 => Tallied::RoutineFailures { level: argument as u8 },
            3 => Tallied::Failures,
            _ => Tallied::Cut,
        };
        Some(Self { flow: FlowKey { protocol: key.protocol & 0xff, ..*key }, protocol, what })
    }
}
