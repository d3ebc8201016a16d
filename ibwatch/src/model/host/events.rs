//! What happens to QPs and their owners. Field names are the keys of the JSON output.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Owner, Peer, QpState};
use crate::model::{End, Name, RefusedRequest};

/// The QP that an event is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QpName {
    pub device: String,
    pub port: Option<u32>,
    pub qp: u32,
    /// Its own GID, or its port's LID.
    pub address: Option<Address>,
    pub gid_index: Option<u8>,
    pub owner: Option<Owner>,
    pub peer: Peer,
}

impl QpName {
    /// Its own and its peer's. An unknown address is `::`.
    pub fn ends(&self) -> [End; 2] {
        [End::qp(self.address.unwrap_or_default(), self.qp), self.peer.end()]
    }
}

/// A work request that completed with an error other than a flush.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CompletionError {
    #[serde(flatten)]
    pub qp: QpName,
    #[serde(flatten)]
    pub failure: FailedCompletion,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCompletion {
    /// As `enum ibv_wc_status` numbers it.
    pub status: u32,
    pub status_name: Name,
    pub vendor_error: u32,
    /// It is the completion of a receive, so the request was the peer's.
    pub receive: bool,
    /// Null also where a later one has taken its place in the send queue.
    pub request: Option<RefusedRequest>,
}

impl FailedCompletion {
    pub const LOCAL_PROTECTION: u32 = 4;
    pub const BAD_RESPONSE: u32 = 7;
    pub const REMOTE_INVALID_REQUEST: u32 = 9;
    pub const REMOTE_ACCESS: u32 = 10;
    pub const REMOTE_OPERATION: u32 = 11;
    pub const RETRY_EXCEEDED: u32 = 12;
    pub const RNR_RETRY_EXCEEDED: u32 = 13;
    pub const REMOTE_ABORT: u32 = 16;

    /// The vendor error with which mlx5 tells that PCIe has refused its access to memory.
    pub const PCIE_REFUSED: u32 = 81;

    /// The constant of `enum ibv_wc_status`, in lower case and without its prefix.
    pub fn name_of(status: u32) -> Name {
        const NAMES: &str = "success loc_len_err loc_qp_op_err loc_eec_op_err loc_prot_err wr_flush_err \
            mw_bind_err bad_resp_err loc_access_err rem_inv_req_err rem_access_err rem_op_err retry_exc_err \
            rnr_retry_exc_err loc_rdd_viol_err rem_inv_rd_req_err rem_abort_err inv_eecn_err \
            inv_eec_state_err fatal_err resp_timeout_err general_err";
        NAMES.split(' ').nth(status as usize).unwrap_or("unknown").into()
    }
}

/// A QP has failed, or could not be set up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QpError {
    #[serde(flatten)]
    pub qp: QpName,
    #[serde(flatten)]
    pub cause: QpErrorCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum QpErrorCause {
    /// No call has put it there.
    ErrorState,
    /// `event` is as `enum ibv_event_type` numbers it.
    AsyncEvent { event: u32, event_name: Name },
    /// `ibv_modify_qp` has failed to bring it to `state`.
    ModifyFailed { errno: i32, error: String, state: Option<QpState> },
}

/// A process has ended with QPs open, has been stopped, or goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OwnerChange {
    pub change: OwnerChangeKind,
    pub owner: Owner,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub signal_name: Option<Name>,
    pub open_queue_pairs: u64,
    /// Those of the first of its QPs.
    pub device: String,
    pub port: Option<u32>,
    /// This host's, on all of its QPs.
    pub addresses: Vec<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OwnerChangeKind {
    Exited,
    Killed,
    Stopped,
    Continued,
}

impl OwnerChange {
    /// As Linux numbers them on x86-64 and arm64. The others do not end a process, or have no name.
    pub fn signal_name(signal: u8) -> Option<Name> {
        const NAMES: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 \
            SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM";
        NAMES.split(' ').nth(usize::from(signal).checked_sub(1)?).map(Name::from)
    }

    /// A shell that stands between passes a signal on as a status of 128 more.
    pub fn manner(&self) -> Manner {
        let signal = self.signal.or(self.exit_code.and_then(|code| code.checked_sub(128)));
        match signal.and_then(Self::signal_name).as_deref() {
            Some("SIGHUP" | "SIGINT" | "SIGQUIT" | "SIGUSR1" | "SIGUSR2" | "SIGTERM") => Manner::Cancelled,
            Some("SIGKILL") => Manner::Killed,
            Some("SIGILL" | "SIGTRAP" | "SIGBUS" | "SIGFPE" | "SIGSEGV") => Manner::Crashed,
            None if self.signal.is_none() && self.exit_code.unwrap_or(0) == 0 => Manner::Finished,
            _ => Manner::GaveUp,
        }
    }

    pub fn was_cancelled(&self) -> bool {
        self.manner() == Manner::Cancelled
    }
}

/// How a process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Finished,
    /// A user or a scheduler has asked it to end.
    Cancelled,
    /// By the out-of-memory killer, or by a scheduler that has run out of patience.
    Killed,
    /// By a fault of its own.
    Crashed,
    /// It has exited with a failure, or aborted. A rank also does so when another has failed.
    GaveUp,
}
