//! The QP context that mlx5's firmware returns for each query. Its layout is the firmware's, so it needs no BTF.

use aya_ebpf::{
    macros::{kprobe, kretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use ibwatch_common::host::ContextRecord;

use crate::{
    calls::Function,
    kernel::{Pointer, emit},
};

// From `mlx5_ifc.h`.
const QUERY_QP: [u8; 2] = [0x05, 0x0b];
const CONTEXT_IN_ANSWER: u64 = 24;

/// The command has the QP's number, which `mlx5_core_qp_query` gets only inside a structure of the driver's.
#[kprobe]
pub fn mlx5_cmd_exec(context: ProbeContext) -> u32 {
    let command: [u8; 12] = Pointer::argument(&context, 1).get();
    if [command[0], command[1]] == QUERY_QP {
        let qp = u32::from_be_bytes([0, command[9], command[10], command[11]]);
        Function::FirmwareQuery.enter([qp.into(), Pointer::argument(&context, 3).0, 0]);
    }
    0
}

#[kretprobe]
pub fn mlx5_core_qp_query_return(context: RetProbeContext) -> u32 {
    if let Some([qp, answer, _]) = Function::FirmwareQuery.leave()
        && Pointer::result(&context) == 0
    {
        emit(|record: &mut ContextRecord, _| {
            record.qp = qp as u32;
            Pointer(answer.wrapping_add(CONTEXT_IN_ANSWER)).copy_to(&mut record.context);
        });
    }
    0
}
