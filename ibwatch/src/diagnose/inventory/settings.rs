//! The settings of each machine's ports, as an instance or a `doctor` has last told them.

use std::{collections::BTreeMap, sync::Arc};

use super::Origin;
use crate::model::{Limit, Limits, TurnedAway, host::PortSettings, tick::RunId};

/// Those of 4,096 machines, twice over.
const PORT_LIMIT: usize = 65_536;

pub struct Settings {
    /// By the port's name.
    ports: BTreeMap<(Origin, String), (RunId, Arc<PortSettings>)>,
    /// Counts up when they change, or the ranks that use them do.
    pub version: u64,
    refused: TurnedAway,
}

impl Settings {
    pub fn new(limits: &Limits) -> Self {
        Self { ports: BTreeMap::new(), version: 0, refused: limits.of(Limit::Ports) }
    }

    /// Machine by machine.
    pub fn iter(&self) -> impl Iterator<Item = (&Origin, &Arc<PortSettings>)> {
        self.ports.iter().map(|((origin, _), (_, port))| (origin, port))
    }

    pub fn of<'a>(&'a self, origin: &Origin) -> impl Iterator<Item = (&'a Origin, &'a Arc<PortSettings>)> {
        let from = self.ports.range((origin.clone(), String::new())..);
        from.take_while(move |((own, _), _)| own == origin).map(|((origin, _), (_, port))| (origin, port))
    }

    pub fn note(&mut self, origin: &Origin, run: RunId, port: &PortSettings) {
        let key = (origin.clone(), port.name());
        if port.state == "gone" {
            self.ports.remove(&key);
        } else if self.ports.len() < PORT_LIMIT || self.ports.contains_key(&key) {
            self.ports.insert(key, (run, Arc::new(port.clone())));
        } else {
            self.refused.add(1);
        }
    }

    /// Those of a `doctor` stay, to be compared with others however much later they were made.
    pub fn forget(&mut self, runs: &[RunId]) {
        if !runs.is_empty() {
            self.ports.retain(|_, (run, port)| port.is_before_a_job() || !runs.contains(run));
            self.version += 1;
        }
    }
}
