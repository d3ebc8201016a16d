//! What is reported of a transfer when it ends.

use std::fmt;

use serde::Serialize;

use crate::{
    analysis::{
        End, Hex,
        management::{
            Data,
            names::{self, words},
        },
    },
    units::{count, duration},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferOutcome {
    Complete,
    Stopped,
    Aborted,
    Stalled,
}

impl TransferOutcome {
    pub const ALL: [Self; 4] = [Self::Complete, Self::Stopped, Self::Aborted, Self::Stalled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Stopped => "stopped",
            Self::Aborted => "aborted",
            Self::Stalled => "stalled",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    Sender,
    Receiver,
}

#[derive(Clone, Debug, Serialize)]
pub struct Transfer {
    pub from: End,
    pub to: End,
    pub class: u8,
    pub method: u8,
    pub attribute: u16,
    pub attribute_name: Option<&'static str>,
    pub transaction_id: Hex,
    pub outcome: TransferOutcome,
    /// Of the STOP or ABORT; or of the breach, if the transfer stalled after one.
    pub status: Option<u8>,
    pub status_name: Option<&'static str>,
    /// Who sent the STOP or ABORT.
    pub ended_by: Option<Party>,
    /// The first breach of the protocol, by the name of the status that it deserves.
    pub breach: Option<&'static str>,
    /// Of the whole message if it is complete, and else of what was seen.
    pub segments: u64,
    pub bytes: u64,
    /// In a complete SA table.
    pub records: Option<u64>,
    pub expected_bytes: Option<u64>,
    /// The one that the receiver still waits for.
    pub expected_segment: Option<u64>,
    pub window: u32,
    pub repeated_segments: u64,
    /// Acknowledged, but missing from the capture.
    pub unseen_segments: u32,
    /// It answers a request that was itself a transfer.
    pub two_sided: bool,
    pub duration_ns: Option<u64>,
    /// It outgrew a limit, and its data was dropped.
    pub cut: bool,
    pub data: Option<Data>,
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} → {}: {} ", self.from, self.to, words(names::class(self.class)))?;
        match self.attribute_name {
            Some(name) => write!(f, "{}", words(name))?,
            None => write!(f, "class {:#04x} attribute {:#x}", self.class, self.attribute)?,
        }
        write!(f, " {}", self.outcome.name())?;
        if let (Some(by), Some(status), Some(name)) = (self.ended_by, self.status, self.status_name) {
            let by = if by == Party::Sender { "sender" } else { "receiver" };
            write!(f, " by the {by}, {} ({status})", words(name))?;
        }
        if let Some(segment) = self.expected_segment {
            write!(f, ", before segment {segment}")?;
        }
        if let Some(records) = self.records {
            write!(f, ", {}", count(records, "record"))?;
        }
        match self.expected_bytes.filter(|&expected| expected != self.bytes) {
            Some(expected) => write!(f, ", {} of {expected} bytes", self.bytes)?,
            None => write!(f, ", {}", count(self.bytes, "byte"))?,
        }
        write!(f, " in {}", count(self.segments, "segment"))?;
        if let Some(nanoseconds) = self.duration_ns {
            write!(f, " and {}", duration(nanoseconds))?;
        }
        if self.repeated_segments != 0 {
            write!(f, ", {}", count(self.repeated_segments, "repeat"))?;
        }
        if self.unseen_segments != 0 {
            write!(f, ", {} not captured", self.unseen_segments)?;
        }
        if let Some(breach) = self.breach {
            write!(f, "; breach of protocol: {}", words(breach))?;
        }
        if self.cut { f.write_str("; cut: too much data to keep") } else { Ok(()) }
    }
}
