//! How many QPs are open, by port, peer and process. With thousands of QPs, listings are seconds apart,
//! and these are not counted again in between.

use foldhash::HashMap;

use super::{peers, ports::Ports, processes, queue_pairs::QueuePairs};

#[derive(Default)]
pub struct OpenCounts {
    /// By device and port number.
    pub by_port: HashMap<(String, u32), u64>,
    /// The same, of those that need their link.
    pub by_link: HashMap<(String, u32), u64>,
    pub by_peer: HashMap<peers::Key, u64>,
    pub by_process: HashMap<processes::Key, u64>,
    pub has_unacknowledged: bool,
}

impl OpenCounts {
    pub fn of(queue_pairs: &QueuePairs, ports: &Ports) -> Self {
        let mut counts = Self::default();
        for entry in queue_pairs.open() {
            let qp = &entry.facts;
            let port = (qp.device.clone(), qp.port.unwrap_or(1));
            *counts.by_link.entry(port.clone()).or_default() += u64::from(qp.needs_link());
            *counts.by_port.entry(port).or_default() += 1;
            if let Some(peer) = qp.peer.address {
                *counts.by_peer.entry((qp.device.clone(), ports.address_of(qp), peer)).or_default() += 1;
            }
            if let Some(owner) = &qp.owner {
                *counts.by_process.entry(processes::Key::of(owner)).or_default() += 1;
            }
            counts.has_unacknowledged |= entry.unacknowledged.is_some();
        }
        counts
    }
}
