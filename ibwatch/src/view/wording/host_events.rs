//! What happens to this host's QPs and their owners, as it stands in a line of text.

use std::fmt;

use super::Named;
use crate::{
    model::host::{
        CompletionError, FailedCompletion, OwnerChange, OwnerChangeKind, QpError, QpErrorCause, QpName,
    },
    units::count,
};

impl fmt::Display for Named<'_, &QpName> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} qp {}", self.device, self.qp)?;
        if let Some(owner) = &self.owner {
            write!(f, " of {owner}")?;
        }
        write!(f, ", peer {},", self.naming.of(self.peer))
    }
}

impl fmt::Display for Named<'_, &CompletionError> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FailedCompletion { status, status_name, vendor_error, receive, request } = &self.failure;
        let what = request.map_or_else(
            || if *receive { "a receive" } else { "a request" }.to_owned(),
            |request| request.to_string(),
        );
        write!(f, "{} has failed {what} with status {status} ({status_name})", self.naming.of(&self.qp))?;
        if *vendor_error == 0 { Ok(()) } else { write!(f, ", vendor error {vendor_error}") }
    }
}

impl fmt::Display for Named<'_, &QpError> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.naming.of(&self.qp))?;
        match &self.cause {
            QpErrorCause::ErrorState => f.write_str("has entered the error state"),
            QpErrorCause::AsyncEvent { event_name, .. } => {
                write!(f, "has had the asynchronous error {event_name}")
            }
            QpErrorCause::ModifyFailed { errno, error, state } => {
                match state {
                    Some(state) => {
                        write!(f, "could not be brought to {}", <&str>::from(state).to_uppercase())?;
                    }
                    None => f.write_str("could not be modified")?,
                }
                if let Some(index) = self.qp.gid_index {
                    write!(f, " from GID {index}")?;
                }
                if let Some(address) = self.qp.address {
                    write!(f, " ({address})")?;
                }
                write!(f, ": {error} (errno {errno})")
            }
        }
    }
}

impl OwnerChange {
    /// Such as "was killed by SIGKILL".
    pub(super) fn how(&self) -> String {
        match (self.change, &self.signal_name) {
            (OwnerChangeKind::Exited, _) => format!("has exited with status {}", self.exit_code.unwrap_or(0)),
            (OwnerChangeKind::Killed, Some(name)) => format!("was killed by {name}"),
            (OwnerChangeKind::Killed, None) => format!("was killed by signal {}", self.signal.unwrap_or(0)),
            (OwnerChangeKind::Stopped, _) => "is stopped".to_owned(),
            (OwnerChangeKind::Continued, _) => "goes on".to_owned(),
        }
    }
}

impl fmt::Display for OwnerChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}, with {} open on {}",
            self.owner,
            self.how(),
            count(self.open_queue_pairs, "QP"),
            self.device
        )
    }
}
