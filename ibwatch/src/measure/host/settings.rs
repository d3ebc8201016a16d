//! The ports' settings, and how their QPs use them. A tick has the rows that have changed.

use std::collections::BTreeMap;

use super::{Host, queue_pairs::Update};
use crate::model::{
    Moment,
    host::{PortSettings, PortUse, QueuePair},
    time::LAPSE,
};

type PortKey = (String, u32);

/// The limit on devices bounds it.
#[derive(Default)]
pub struct Settings {
    ports: BTreeMap<PortKey, Port>,
}

#[derive(Default)]
struct Port {
    /// Without its uses.
    read: PortSettings,
    /// Each with the steady time at which a QP last had it. A fault is judged after its QPs have gone.
    uses: Vec<(PortUse, u64)>,
    /// As a tick has last had it.
    told: Option<PortSettings>,
}

impl Settings {
    pub fn add(&mut self, update: &Update<'_>, at: Moment) {
        let has_received = update.advance.packets[1] != 0;
        if update.has_changed || has_received {
            self.note_use(update.qp, has_received, at);
        }
    }

    fn note_use(&mut self, qp: &QueuePair, has_received: bool, at: Moment) {
        let key = (qp.device.clone(), qp.port.unwrap_or(1));
        let Some((port, peer)) = self.ports.get_mut(&key).zip(qp.peer.address) else { return };
        let (gid_index, traffic_class) = (qp.gid_index, qp.traffic_class);
        let is_same = |(known, _): &(PortUse, u64)| {
            (known.gid_index, known.traffic_class) == (gid_index, traffic_class)
        };
        if !port.uses.iter().any(is_same) && port.uses.len() < PortSettings::LIST_LIMIT {
            port.uses.push((PortUse { gid_index, traffic_class, ..PortUse::default() }, 0));
        }
        if let Some((known, seen)) = port.uses.iter_mut().find(|known| is_same(known)) {
            known.routed_peer = known.routed_peer.or_else(|| port.read.is_routed_to(peer).then_some(peer));
            (known.has_received, *seen) = (known.has_received || has_received, at.steady);
        }
    }

    pub fn standing(&self) -> Vec<PortSettings> {
        self.ports.values().filter_map(|port| port.told.clone()).collect()
    }
}

impl Host {
    /// `rows` are those of all ports.
    pub(super) fn note_settings(&mut self, rows: Vec<PortSettings>, at: Moment) {
        for port in self.settings.ports.values_mut() {
            "gone".clone_into(&mut port.read.state);
        }
        for row in rows {
            let port = self.settings.ports.entry((row.device.clone(), row.port)).or_default();
            if port.read.subnets != row.subnets {
                port.uses.iter_mut().for_each(|(known, _)| known.routed_peer = None);
            }
            port.read = row;
        }
        for entry in self.queue_pairs.open() {
            self.settings.note_use(&entry.facts, false, at);
        }
        for port in self.settings.ports.values_mut() {
            port.uses.retain(|&(_, seen)| at.steady < seen + LAPSE);
        }
    }

    pub(super) fn changed_settings(&mut self) -> Vec<PortSettings> {
        let mut changed = Vec::new();
        self.settings.ports.retain(|_, port| {
            let mut row = PortSettings {
                uses: Some(port.uses.iter().map(|&(known, _)| known).collect()),
                ..port.read.clone()
            };
            let limited = row.locked_memory_limit.as_mut().and_then(|limit| limit.owner.as_mut());
            for owner in limited.into_iter().chain(&mut row.distant_owner) {
                *owner = self.processes.placed(owner);
            }
            if port.told.as_ref() != Some(&row) {
                changed.push(port.told.insert(row).clone());
            }
            port.read.state != "gone"
        });
        changed
    }
}
