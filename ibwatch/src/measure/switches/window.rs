//! How the flows were spread over each switch's ports in ten ticks.

use std::collections::BTreeMap;

use ibwatch_common::{layout::FlowKey, wire::Address};

use super::{
    flows::{Load, SampledFlows},
    ports::Ports,
    senders::Senders,
};
use crate::model::switches::Interface;

pub const WINDOW_TICKS: u32 = 10;

/// By switch, the ports that RDMA frames have ever passed, but for those of hosts.
pub type Window = BTreeMap<Address, Vec<PortLoad>>;

pub struct PortLoad {
    pub port: Interface,
    pub bits_per_second: Option<u64>,
    pub is_up: Option<bool>,
    /// All that has left by it, and the RDMA flows among that.
    pub bytes: u64,
    pub flows: Vec<(FlowKey, Load)>,
    /// In order.
    far_ends: Vec<Address>,
}

impl PortLoad {
    /// Whether both lead to the same host or leaf, as the uplinks of one ECMP group do.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.far_ends.iter().any(|end| other.far_ends.binary_search(end).is_ok())
    }
}

/// Ends a window, and starts the next.
pub fn close(flows: &mut SampledFlows, ports: &mut Ports, senders: &Senders) -> Window {
    let mut leaving = BTreeMap::<_, Vec<(FlowKey, Load)>>::new();
    for index in flows.table.oldest_first().collect::<Vec<_>>() {
        let key = *flows.table.key(index);
        for hop in flows.table[index].hops.iter_mut().filter(|hop| hop.window.samples != 0) {
            let (switch, load) = (hop.passage.switch, std::mem::take(&mut hop.window));
            for (number, host) in [(hop.passage.input, key.source), (hop.passage.output, key.destination)] {
                if let Some(port) = number.and_then(|number| ports.table.get_mut(&(switch, number))) {
                    let leaf = senders.leaf(host).filter(|&leaf| leaf != switch);
                    leaf.into_iter().chain([host]).for_each(|end| port.note_far_end(end));
                }
            }
            if let Some(output) = hop.passage.output {
                leaving.entry((switch, output)).or_default().push((key, load));
            }
        }
    }
    let mut window = Window::new();
    for index in ports.table.oldest_first().collect::<Vec<_>>() {
        let (key @ (switch, number), bytes) =
            (*ports.table.key(index), std::mem::take(&mut ports.table[index].window_bytes));
        let port = &ports.table[index];
        // A host that has moved here leaves its address on the uplinks too.
        if !port.far_ends.is_empty() && port.host().is_none() {
            window.entry(switch).or_default().push(PortLoad {
                port: ports.interface(switch, number),
                bits_per_second: port.bits_per_second,
                is_up: port.is_up,
                bytes,
                flows: leaving.remove(&key).unwrap_or_default(),
                far_ends: port.far_ends.clone(),
            });
        }
    }
    window
}
