//! Tells whose line is whose, where those of several instances are interleaved and name no run.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use crate::model::{Fingerprint, host::Instance};

/// 4,096 machines with 64 addresses each.
const ADDRESS_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct Writers {
    /// For each label: the writer of its latest line, and whether any line has named an instance.
    latest: HashMap<Fingerprint, (Fingerprint, bool)>,
    /// By the label together with an address, or failing those with a host name.
    known: HashMap<Fingerprint, Fingerprint>,
}

impl Writers {
    /// `label` stands for the text that a collector has put before the line. `own` are the writer's addresses in it.
    pub fn of(
        &mut self,
        label: Fingerprint,
        instance: Option<&Instance>,
        own: impl Iterator<Item = Address>,
    ) -> Fingerprint {
        let addresses = instance.iter().flat_map(|instance| instance.addresses.iter().copied()).chain(own);
        // A LID may be another machine's too.
        let mut signs: Vec<_> = addresses
            .filter(|address| address.lid().is_none())
            .map(|address| Fingerprint::of((label, address)))
            .collect();
        if signs.is_empty() {
            signs.extend(instance.map(|instance| Fingerprint::of((label, &instance.host_name))));
        }
        let (latest, was_named) = self.latest.get(&label).copied().unwrap_or((label, false));
        let known = signs.iter().find_map(|sign| self.known.get(sign));
        let writer = known.or(signs.first().filter(|_| was_named)).copied().unwrap_or(latest);
        if self.known.len().max(self.latest.len()) < ADDRESS_LIMIT {
            self.known.extend(signs.into_iter().map(|sign| (sign, writer)));
            self.latest.insert(label, (writer, was_named || instance.is_some()));
        }
        writer
    }
}
