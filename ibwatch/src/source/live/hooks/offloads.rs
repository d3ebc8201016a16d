//! Attaching generic XDP switches LRO and hardware GRO off, and detaching does not switch them on again.

use crate::source::{ethtool::Features, sysfs::Sysfs};

const NAMES: [&str; 2] = ["rx-lro", "rx-gro-hw"];

/// Those that are on, by interface: the kernel also switches them off on the cards under one.
pub struct Offloads(Vec<(String, Features)>);

impl Offloads {
    pub fn of(interface: &str) -> Self {
        let cards = Sysfs::default().cards_under(interface).into_iter().filter(|card| card != interface);
        let active = |name: String| Features::active(&name, &NAMES).map(|features| (name, features));
        Self([interface.to_owned()].into_iter().chain(cards).filter_map(active).collect())
    }

    pub fn are_on(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Switches them on again when it is dropped.
pub struct Restore(pub Offloads);

impl Drop for Restore {
    fn drop(&mut self) {
        for (interface, features) in &self.0.0 {
            if !features.switch_on(interface) && Sysfs::default().interfaces().contains(interface) {
                log::warn!(
                    "cannot switch LRO or hardware GRO on again on {interface}; do so with `ethtool -K`"
                );
            }
        }
    }
}
