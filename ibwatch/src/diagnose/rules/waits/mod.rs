//! The rules on jobs whose [waits](crate::diagnose::waits) are known.

mod hangs;
mod slow_nic;
mod slowdowns;
#[cfg(test)]
mod tests;

pub use hangs::Hangs;
pub use slow_nic::SlowNics;
pub use slowdowns::Slowdowns;

use super::Context;
use crate::{
    diagnose::waits::{Job, Machine},
    model::{End, finding::Detection, inventory::Attribution},
};

/// The wire does not show which of a machine's ranks holds up the others.
fn blaming(machine: &Machine, detection: Detection) -> Detection {
    let ports = || machine.ports.iter().copied();
    detection.at(ports().next().map(End::host)).blaming(ports()).covering(ports())
}

fn about(job: &Job, detection: Detection, context: &Context<'_>) -> Detection {
    let mut ports: Vec<_> = job.ports().collect();
    ports.sort_unstable();
    let mut launched = context.inventory.jobs.iter().map(|(_, launched)| launched);
    let launched = launched
        .find(|launched| launched.end().is_none() && ports.iter().all(|port| launched.ports.contains(port)));
    detection
        .covering(ports)
        .of(Attribution { job: launched.and_then(|job| job.name.clone()), ..Attribution::default() })
}
