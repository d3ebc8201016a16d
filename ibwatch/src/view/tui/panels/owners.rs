//! Who has a connection open. Frames do not say; only the kernel of the end's own host can.

use foldhash::HashMap;

use crate::model::{
    End, Number, Row,
    host::{HostSnapshot, Owner, PortFigures},
};

pub struct Owners<'a> {
    ports: &'a [PortFigures],
    /// By device and QP.
    owners: HashMap<(&'a str, u32), &'a Owner>,
}

/// As a system log has it, which takes few columns.
pub fn brief(owner: &Owner) -> String {
    owner.pid.map_or_else(|| format!("[{}]", owner.name), |pid| format!("{}[{pid}]", owner.name))
}

impl<'a> Owners<'a> {
    pub fn new(host: &'a HostSnapshot) -> Self {
        // In reverse, so that of the QPs that have had a number the latest counts.
        let qps = host.queue_pairs.iter().rev();
        let owners = qps.filter_map(|qp| Some(((qp.device.as_str(), qp.qp), qp.owner.as_ref()?)));
        Self { ports: &host.ports, owners: owners.collect() }
    }

    pub fn of(&self, row: &Row) -> Option<String> {
        let known = row.ends.iter().filter_map(|&end| self.of_end(end)).map(brief);
        known.reduce(|one, other| format!("{one}, {other}"))
    }

    fn of_end(&self, end: End) -> Option<&'a Owner> {
        let Number::Qp(qp) = end.number else { return None };
        let port = self.ports.iter().find(|port| port.info.addresses.contains(&end.address))?;
        self.owners.get(&(port.info.device.as_str(), qp)).copied()
    }
}
