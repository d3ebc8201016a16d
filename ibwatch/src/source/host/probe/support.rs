//! What the running kernel lets the host probe do. Finding that out attaches nothing.

use anyhow::{Result, anyhow};
use ibwatch_common::host::Offsets;

use super::{offsets::Kernel, trace_events};

/// Each part says why it is missing, if it is.
pub struct Support {
    pub(super) offsets: Offsets,
    pub queue_pairs: Result<()>,
    /// Through `rdma_cm`'s own structures.
    pub connections: Result<()>,
    /// Failing that, through its trace events, which tell less.
    pub traced_connections: Result<()>,
    pub rxe_queues: Result<()>,
    pub mlx5_queues: Result<()>,
}

impl Support {
    /// An error if it allows nothing. The probe will read no queue unless it `inspects`.
    pub fn of_kernel(inspects: bool) -> Result<Self> {
        let (kernel, mut offsets) = (Kernel::running()?, Offsets::default());
        kernel.find_tasks(&mut offsets)?;
        let queue_pairs = kernel.find_core(&mut offsets);
        let core = || queue_pairs.as_ref().map(drop).map_err(|error| anyhow!("{error:#}"));
        let connections = core().and_then(|()| kernel.find_connections(&mut offsets));
        let traced_connections = match &connections {
            Ok(()) => Ok(()),
            Err(cause) if !super::offsets::is_loaded("rdma_cm") => Err(anyhow!("{cause:#}")),
            Err(cause) => {
                trace_events::find(&mut offsets.traced).map_err(|error| anyhow!("{cause:#}, and {error:#}"))
            }
        };
        let rxe_queues = core().and_then(|()| kernel.find_rxe(&mut offsets.rxe));
        let mlx5_queues = core().and_then(|()| kernel.find_mlx5(&mut offsets.mlx5));
        offsets.rxe.is_known = rxe_queues.is_ok().into();
        offsets.rxe.is_inspected = (inspects && rxe_queues.is_ok()).into();
        offsets.mlx5.is_inspected = (inspects && mlx5_queues.is_ok()).into();
        Ok(Self { offsets, queue_pairs, connections, traced_connections, rxe_queues, mlx5_queues })
    }
}
