//! What a card could do, to hold against what it does.

use std::path::Path;

use crate::{
    model::host::{Capability, PcieLink},
    source::{
        ethtool,
        sysfs::{Device, Port, Sysfs, read},
    },
};

pub fn of(sysfs: &Sysfs, device: &Device, port: &Port) -> Capability {
    if !device.offloads() {
        return Capability::default();
    }
    let card = sysfs.device_folder(&device.name).join("device");
    let model = read(card.join("vendor")).zip(read(card.join("device")));
    Capability {
        model: model.map(|(vendor, device)| format!("{vendor}:{device}")),
        bits_per_second: if port.is_ethernet {
            port.interfaces.first().and_then(|interface| ethtool::fastest_mode(interface))
        } else {
            // sysfs does not say what InfiniBand could do, but a link on one lane has lost the other three.
            let is_one_lane = read(port.path.join("rate")).is_some_and(|rate| rate.contains("(1X"));
            port.bits_per_second.filter(|_| is_one_lane).map(|rate| rate.saturating_mul(4))
        },
        pcie: pcie(&card, "current").zip(pcie(&card, "max")).map(Into::into),
    }
}

/// None for a virtual function, whose speed is "Unknown" and whose width is 0.
pub fn pcie(card: &Path, which: &str) -> Option<PcieLink> {
    // "16.0 GT/s PCIe"
    let speed: f64 = read(card.join(format!("{which}_link_speed")))?.split(' ').next()?.parse().ok()?;
    let lanes = read(card.join(format!("{which}_link_width")))?.parse().ok()?;
    (speed.is_normal() && (1..=32).contains(&lanes))
        .then_some(PcieLink { gigatransfers_per_second: speed, lanes })
}
