//! Where the host probe's programs go, in groups that are of use without each other.

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf,
    programs::{Program, ProgramError},
};

use super::trace_events;
use crate::kernel::{self, errno};

/// Each program, and the tracepoint or function that it goes on.
pub type Points = &'static [(&'static str, &'static str)];

pub const EXITS: Points = &[("sched_process_exit", "sched_process_exit")];
/// The end of a life comes before its start, so that none is seen to start that could not be seen to end.
pub const QUEUE_PAIRS: Points = &[
    ("ib_destroy_qp_user", "ib_destroy_qp_user"),
    ("ib_modify_qp_return", "ib_modify_qp"),
    ("ib_modify_qp_return", "ib_modify_qp_with_udata"),
    ("ib_modify_qp", "ib_modify_qp"),
    ("ib_modify_qp", "ib_modify_qp_with_udata"),
    ("ib_query_qp_return", "ib_query_qp"),
    ("ib_query_qp", "ib_query_qp"),
];
pub const VERBS: Points = &[
    ("ib_umem_get_return", "ib_umem_get"),
    ("ib_umem_get", "ib_umem_get"),
    ("register_memory_return", "ib_uverbs_reg_mr"),
    ("create_cq_return", "ib_uverbs_handler_UVERBS_METHOD_CQ_CREATE"),
    ("create_qp_return", "ib_uverbs_handler_UVERBS_METHOD_QP_CREATE"),
];
/// Only some kernels have these. The last is OFED's.
pub const FURTHER_VERBS: [Points; 3] = [
    &[("register_memory_return", "ib_uverbs_handler_UVERBS_METHOD_REG_DMABUF_MR")],
    &[("register_memory_return", "ib_uverbs_handler_UVERBS_METHOD_REG_MR")],
    &[("ib_umem_get_return", "ib_umem_get_peer"), ("ib_umem_get", "ib_umem_get_peer")],
];
pub const ASYNC_EVENTS: Points = &[("ib_uverbs_qp_event_handler", "ib_uverbs_qp_event_handler")];
pub const QUEUES_AT_EXIT: Points = &[("do_exit", "do_exit")];
pub const MLX5_CONTEXTS: Points =
    &[("mlx5_core_qp_query_return", "mlx5_core_qp_query"), ("mlx5_cmd_exec", "mlx5_cmd_exec")];
pub const CONNECTIONS: Points = &[
    ("cm_id_destroy", "cm_id_destroy"),
    ("cm_event_handler", "cm_event_handler"),
    ("cm_send_rtu", "cm_send_rtu"),
    ("cm_send_req", "cm_send_req"),
    ("icm_send_rej", "icm_send_rej"),
    ("icm_no_listener_err", "icm_no_listener_err"),
];
pub const REJECTS_SENT: Points = &[("rdma_reject", "rdma_reject"), ("ib_post_send_mad", "ib_post_send_mad")];
pub const TRACED_CONNECTIONS: Points = &[
    ("traced_id_destroy", "cm_id_destroy"),
    ("traced_event_handler", "cm_event_handler"),
    ("traced_send_rtu", "cm_send_rtu"),
    ("traced_send_req", "cm_send_req"),
];

pub fn attach(ebpf: &mut Ebpf, points: Points) -> Result<()> {
    for &(name, point) in points {
        let program =
            ebpf.program_mut(name).with_context(|| format!("the host probe has no program {name}"))?;
        attach_program(program, point)
            .map_err(|error| explain(&format!("cannot attach to {point}"), &error))?;
    }
    Ok(())
}

fn attach_program(program: &mut Program, point: &str) -> Result<(), ProgramError> {
    match program {
        Program::RawTracePoint(program) => {
            program.load()?;
            program.attach(point).map(drop)
        }
        Program::TracePoint(program) => {
            program.load()?;
            program.attach(trace_events::CATEGORY, point).map(drop)
        }
        Program::KProbe(program) => {
            if program.fd().is_err() {
                program.load()?;
            }
            program.attach(point, 0).map(drop)
        }
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

pub fn explain(what: &str, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    let refusal = match error.downcast_ref() {
        Some(ProgramError::LoadError { verifier_log, .. }) => {
            kernel::verifier_lines(&verifier_log.to_string()).pop().map(str::to_owned)
        }
        _ => None,
    };
    match (refusal, errno(error)) {
        (Some(line), _) => anyhow!(
            "{what}: the verifier said `{line}`; if the kernel is not locked down, please report this"
        ),
        // The same words for each point, so that they make one warning.
        (_, Some(libc::EPERM | libc::EACCES)) => anyhow!(
            "permission denied; run it with sudo, or grant CAP_BPF, CAP_PERFMON and, where kernel.perf_event_paranoid is above 2, CAP_SYS_ADMIN"
        ),
        (_, Some(libc::ENOENT)) => anyhow!("{what}: this kernel lacks it; see `ibwatch doctor`"),
        _ => anyhow!("{what}: {error}; see `ibwatch doctor`"),
    }
}
