//! QPs of this host that fail, and their owners.

use super::{Named, Words, words};
use crate::{
    model::{
        finding::host::QpStuck,
        host::{CompletionError, FailedCompletion, OwnerChange, QpError, QpErrorCause},
    },
    units::{count, duration},
};

/// What to do about a peer that does not answer.
pub const NO_ANSWER: &str = "see whether its process died first, then that both GIDs are RoCEv2 and routable (`ibwatch doctor`), that the MTUs agree, and that the traffic class is not dropped on the way";
pub const NO_ANSWER_ON_INFINIBAND: &str = "see whether its process died first, then that its port is active and has the LID that the QP was given, and that both ports share the partition";

/// The latest, and how many there have been.
pub fn completion(times: u64, error: Named<'_, &CompletionError>) -> String {
    if times > 1 { format!("{error}; so have {}", count(times - 1, "other")) } else { error.to_string() }
}

pub fn local_error(times: u64, error: Named<'_, &CompletionError>) -> Words {
    let hint = match (&*error.failure.status_name, error.failure.receive) {
        ("loc_len_err", true) => "the peer sent more than the receive buffer holds: make the two sizes agree",
        ("loc_len_err", false) => "the message is longer than the port or the QP allows",
        ("loc_prot_err", _) if error.failure.vendor_error == FailedCompletion::PCIE_REFUSED => {
            "the NIC could not reach the buffer over PCIe; with GPU memory that is mostly ACS or the IOMMU, which `sudo ibwatch doctor` checks"
        }
        ("loc_prot_err", _) => {
            "the buffer lies outside its memory region, its local key is wrong or stale, or the memory was freed; with GPU memory, see that peer memory or DMA-BUF works"
        }
        (_, true) => {
            "the peer's request was refused here, over its key, range or length; the peer's own error names the request"
        }
        (_, false) => {
            "the request does not suit this QP, or the device has failed; look at the program's log and the kernel's"
        }
    };
    words(completion(times, error), hint)
}

pub fn retries_run_out(times: u64, error: Named<'_, &CompletionError>, no_answer: &str) -> Words {
    let hint = if error.failure.status == FailedCompletion::RNR_RETRY_EXCEEDED {
        "the peer answered, but never had a receive posted: its application is stuck or behind".to_owned()
    } else {
        format!("the peer did not answer; {no_answer}")
    };
    words(completion(times, error), hint)
}

pub fn error(error: Named<'_, &QpError>) -> Words {
    let hint = match error.cause {
        QpErrorCause::AsyncEvent { event: 2 | 3, .. } => {
            "it refused a request of its peer, over its key, range or length; the peer's own error names the request"
        }
        _ => {
            "one of its requests failed, or it refused one of its peer's; --inspect shows the failed completion, here or on the peer"
        }
    };
    words(error.to_string(), hint)
}

pub fn setup_failed(error: Named<'_, &QpError>) -> Words {
    let QpErrorCause::ModifyFailed { errno, .. } = error.cause else { return self::error(error) };
    let is_link_local = [error.qp.address, error.qp.peer.address]
        .into_iter()
        .flatten()
        .any(ibwatch_common::wire::Address::is_link_local);
    let hint = match errno {
        libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH if is_link_local => {
            "a link-local GID crosses no router: pick a routable RoCEv2 GID on both hosts (`ibwatch doctor --all` lists them; NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX)"
        }
        libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => {
            "the kernel found no way to the peer's GID: see that it answers a ping from this GID's interface, and that both are on the same rail or have a route"
        }
        libc::ENODATA | libc::ENOENT | libc::ENODEV => {
            "that GID index is empty, or its interface has gone or lies in another network namespace; `ibwatch doctor --all` lists the GIDs"
        }
        _ => {
            "the driver refused the attributes: see that the GIDs are of one IP version, that the MTU is not above the port's, and that the states follow in order"
        }
    };
    words(error.to_string(), hint)
}

pub fn stuck(stuck: Named<'_, &QpStuck>) -> Words {
    let port = stuck.udp_source_port.map_or(String::new(), |port| format!(", from UDP port {port}"));
    let patience = stuck.ack_timeout_ns.zip(stuck.retry_count).map_or(String::new(), |(timeout, retries)| {
        format!(
            "it fails with status 12 after about {}; ",
            duration(timeout.saturating_mul(u64::from(retries) + 1))
        )
    });
    let packets = count(stuck.unacknowledged_packets.into(), "packet");
    words(
        format!(
            "{} has had {packets} unacknowledged for {}{port}",
            stuck.naming.of(&stuck.qp),
            duration(stuck.stuck_ns)
        ),
        format!(
            "{patience}if other QPs to that peer work, one path drops its packets, and the source port picks the path; if none does, look at the peer's process and link"
        ),
    )
}

pub fn owner_killed(change: &OwnerChange) -> Words {
    let hint = match change.signal_name.as_deref() {
        _ if change.was_cancelled() => {
            "a user or the scheduler has ended it; its peers fail with status 12 if they go on sending"
        }
        Some("SIGKILL") => {
            "it is not the network: look for the out-of-memory killer in the kernel's log, and at the scheduler's; its peers will fail with status 12 or hang"
        }
        _ => {
            "it is not the network: the process has crashed, so look at its log or core dump; its peers will fail with status 12 or hang"
        }
    };
    words(change.to_string(), hint)
}

pub fn owner_stopped(change: &OwnerChange) -> Words {
    words(
        change.to_string(),
        "it is not the network: its NIC still acknowledges, so its peers wait without an error; look for a debugger or a suspended job, and continue it with SIGCONT",
    )
}
