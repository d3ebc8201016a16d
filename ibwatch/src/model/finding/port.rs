//! Which port or process of this host a finding is about.

use super::{
    Evidence,
    evidence::{PortCounts, Refusal, RetryExceeded, SeenBy::Port},
    host::{CounterSaturated, LinkDown, QpStuck, SlowLink, TcpFallback},
};
use crate::model::host::{CompletionError, Owner, QpError};

impl Evidence {
    /// The device and its port, if the host's kernel is the witness.
    pub fn port(&self) -> Option<(&str, u32)> {
        let (device, port) = match self {
            Evidence::PacketLoss(Port(PortCounts { port, .. }))
            | Evidence::RnrStall(Port(PortCounts { port, .. }))
            | Evidence::Congestion(Port(PortCounts { port, .. }))
            | Evidence::LinkFlapping(Port(PortCounts { port, .. }))
            | Evidence::LinkErrors(Port(PortCounts { port, .. }))
            | Evidence::PauseStorm(Port(PortCounts { port, .. }))
            | Evidence::PortDiscards(PortCounts { port, .. })
            | Evidence::AckTimeouts(PortCounts { port, .. })
            | Evidence::RetryExceeded(RetryExceeded { port, .. })
            | Evidence::LinkDown(LinkDown { port, .. })
            | Evidence::SlowLink(SlowLink { port, .. })
            | Evidence::CounterSaturated(CounterSaturated { port, .. })
            | Evidence::BlindSpot { port, .. } => (&port.device, Some(port.port)),
            Evidence::LocalError(CompletionError { qp, .. })
            | Evidence::QpError(QpError { qp, .. })
            | Evidence::QpSetupFailed(QpError { qp, .. })
            | Evidence::QpStuck(QpStuck { qp, .. }) => (&qp.device, qp.port),
            Evidence::AccessError(Refusal::Completion(error))
            | Evidence::RemoteError(Refusal::Completion(error)) => (&error.qp.device, error.qp.port),
            Evidence::OwnerKilled(change) | Evidence::OwnerStopped(change) => (&change.device, change.port),
            _ => return None,
        };
        Some((device, port.unwrap_or(1)))
    }

    /// Whether a machine's own kernel is the witness.
    pub fn is_from_a_host(&self) -> bool {
        self.port().is_some() || self.owner().is_some() || matches!(self, Self::Misconfigured(_))
    }

    /// The process that it is about, where that is certain.
    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Evidence::LocalError(CompletionError { qp, .. })
            | Evidence::QpError(QpError { qp, .. })
            | Evidence::QpSetupFailed(QpError { qp, .. })
            | Evidence::QpStuck(QpStuck { qp, .. }) => qp.owner.as_ref(),
            Evidence::AccessError(Refusal::Completion(error))
            | Evidence::RemoteError(Refusal::Completion(error))
            | Evidence::RetryExceeded(RetryExceeded { completion: Some(error), .. }) => {
                error.qp.owner.as_ref()
            }
            Evidence::VerbsFailed(failed) => Some(&failed.owner),
            Evidence::TcpFallback(fallback) => match &**fallback {
                TcpFallback::Process { process, .. } => Some(&process.owner),
                TcpFallback::Capture(_) => None,
            },
            _ => None,
        }
    }
}
