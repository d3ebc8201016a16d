//! What is reported of a transfer when it ends.

use std::{fmt, time::Duration};

use serde::Serialize;

use crate::analysis::{
    End, Hex,
    management::{Data, names},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferOutcome {
    Complete,
    Stopped,
    Aborted,
    Stalled,
}

#[derive(Clone, Debug, Serialize)]
pub struct Transfer {
    pub from: End,
    pub to: End,
    pub class: u8,
    pub attribute: u16,
    pub transaction_id: Hex,
    pub outcome: TransferOutcome,
    pub status: Option<u8>,
    /// Distinct segments seen.
    pub segments: u64,
    pub bytes: u64,
    pub duration_ns: Option<u64>,
    pub data: Option<Data>,
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, bytes, segments, outcome, .. } = self;
        write!(f, "{from} to {to}: {} transfer {outcome:?}", names::class(self.class))?;
        write!(f, ", {bytes} bytes in {segments} segments")?;
        self.duration_ns.map_or(Ok(()), |duration| write!(f, ", {:.1?}", Duration::from_nanos(duration)))
    }
}
