//! What is reported of a transfer when it ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Data, End, Hex, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    Sender,
    Receiver,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    pub from: End,
    pub to: End,
    pub class: u8,
    pub method: u8,
    pub attribute: u16,
    pub attribute_name: Option<Name>,
    pub transaction_id: Hex,
    pub outcome: TransferOutcome,
    /// Of the STOP or ABORT; or of the breach, if the transfer stalled after one.
    pub status: Option<u8>,
    pub status_name: Option<Name>,
    /// Who sent the STOP or ABORT.
    pub ended_by: Option<Party>,
    /// The first breach of the protocol, by the name of the status that it deserves.
    pub breach: Option<Name>,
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
