//! Processes that cannot use RDMA: their verbs fail, or they have gone over to TCP.

use super::{Naming, Words, settings::RAISE_MEMLOCK, words};
use crate::{
    model::{
        finding::host::{TcpFallback, VerbsFailed},
        host::Verb,
        other_traffic::BulkTcp,
    },
    units::{bytes, count},
    view::wording::list,
};

const FIND_THE_DEVICE: &str = "see that the job has /dev/infiniband, libibverbs and its NIC's provider, and that NCCL_IB_DISABLE, NCCL_IB_HCA or UCX_TLS do not rule RDMA out; NCCL_DEBUG=INFO says which network it took";

pub fn failed(times: u64, VerbsFailed { owner, verb, errno, error, locked_memory }: &VerbsFailed) -> Words {
    let what = match verb {
        Verb::RegisterMemory => "register memory",
        Verb::CreateCq => "make a CQ",
        Verb::CreateQp => "make a QP",
    };
    let limit = locked_memory.map_or(String::new(), |locked| {
        let [wanted, pinned, limit] =
            [locked.wanted_bytes, locked.pinned_bytes, locked.limit_bytes].map(bytes);
        format!(
            "; it had pinned {pinned} and wanted {wanted} more, past its limit on locked memory of {limit}"
        )
    });
    let others =
        if times > 1 { format!("; so have {}", count(times - 1, "other call")) } else { String::new() };
    let hint = match (*errno, verb) {
        _ if locked_memory.is_some() => RAISE_MEMLOCK,
        (libc::EAGAIN, _) => "its cgroup allows it no more RDMA objects: raise rdma.max there",
        (libc::EFAULT, Verb::RegisterMemory) => {
            "the address is not mapped, or is a GPU's: for GPU memory, load nvidia_peermem or register it as a dma-buf"
        }
        (_, Verb::RegisterMemory) => {
            "compare the length and the number of regions with max_mr_size and max_mr in `ibv_devinfo -v`, and see the kernel's log"
        }
        (_, Verb::CreateCq) => {
            "compare the size and the number of CQs with max_cqe and max_cq in `ibv_devinfo -v`"
        }
        (_, Verb::CreateQp) => {
            "compare the sizes and the number of QPs with max_qp_wr, max_sge and max_qp in `ibv_devinfo -v`"
        }
    };
    words(format!("{owner} has failed to {what}: {error} (errno {errno}){limit}{others}"), hint)
}

pub fn tcp_fallback(fallback: &TcpFallback, naming: Naming<'_>) -> Words {
    match fallback {
        &TcpFallback::Capture(BulkTcp { bytes: sent, senders, example }) => {
            let [sender, receiver] = example.map(|host| naming.of(host));
            words(
                format!(
                    "{} moved {} by TCP, most from {sender} to {receiver}, and nothing by RDMA",
                    count(senders as u64, "host"),
                    bytes(sent)
                ),
                format!(
                    "if that is the job's data, it has fallen back to sockets: {FIND_THE_DEVICE}. If not, a NIC may hide its RDMA from this capture"
                ),
            )
        }
        TcpFallback::Process { process, processes } => {
            let peers: Vec<_> = process.peers.iter().map(|&peer| naming.of(peer)).collect();
            let others = if *processes > 1 {
                format!("; so have {}", count(*processes as u64 - 1, "other"))
            } else {
                String::new()
            };
            let how = if process.moves_bulk { "moves its data by TCP with" } else { "TCP connections to" };
            words(
                format!(
                    "{} has loaded {} and has no RDMA device open, but {how} {}{others}",
                    process.owner,
                    process.library,
                    list(&peers, 3)
                ),
                format!("unless it is meant to use sockets, it has fallen back to them: {FIND_THE_DEVICE}"),
            )
        }
    }
}
