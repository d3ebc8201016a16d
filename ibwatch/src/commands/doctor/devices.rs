//! Each RDMA device: how it is set up, and what ibwatch will and will not see of it.

use super::{Check, Mark, kernel::Features};
use crate::{
    source::sysfs::{Device, Gid, Port},
    units,
};

pub fn title(device: &Device) -> String {
    let driver = device.driver.as_deref().unwrap_or("unknown");
    let kind = if device.offloads() { "RDMA in hardware" } else { "RDMA in software" };
    format!("{}: driver {driver}, {kind}", device.name)
}

pub fn none() -> Vec<Check> {
    vec![
        Mark::Note.says("this host has no RDMA device"),
        Mark::Ok.says("will see RDMA that it forwards (`sudo ibwatch --iface DEV`) or has mirrored to it (add --mirror)"),
        Mark::Ok.says("will read captures (`ibwatch --read FILE`), and `ibwatch demo` needs no RDMA at all"),
    ]
}

pub fn checks(device: &Device, kernel: &Features) -> Vec<Check> {
    let mut checks = Vec::new();
    for port in &device.ports {
        checks.push(state(device, port));
        checks.extend(port.gids.iter().map(|gid| describe_gid(gid, port.is_ethernet && !device.is_iwarp)));
    }
    let has_counters =
        |port: &Port| ["counters", "hw_counters"].iter().any(|folder| port.path.join(folder).exists());
    let sees = |is_seen: bool, what: &str| {
        if is_seen {
            Mark::Ok.says(format!("will see {what}"))
        } else {
            Mark::No.says(format!("will not see {what}"))
        }
    };
    checks.extend([
        Mark::None.says(format!("`sudo ibwatch --iface {}`", device.name)),
        sees(true, "each QP and its owner"),
        sees(kernel.peers.is_ok(), "the peer and GID of each QP that is set up while it runs"),
        sees(kernel.connections.is_ok(), "connections and rejects"),
        sees(device.ports.iter().any(has_counters), "port rates and error counters"),
    ]);
    if device.offloads() {
        checks
            .push(sees(false, "packets, operations or latencies, which the NIC keeps to itself; for those:"));
        let sniffers = device.ports.iter().filter_map(|port| device.sniffer(port));
        checks.extend(sniffers.map(|pipe| Mark::None.says(format!("  run `{pipe}`"))));
        checks.push(Mark::None.says("  have the switch mirror the port, and watch the copy with --mirror"));
    } else {
        checks.push(sees(
            kernel.packets.is_ok(),
            "packets, operations and latencies, unless both ends are on this host",
        ));
    }
    checks
}

fn state(device: &Device, port: &Port) -> Check {
    let link = match (device.is_iwarp, port.is_ethernet) {
        (true, _) => "iWARP",
        (false, true) => "RoCE",
        (false, false) => "InfiniBand",
    };
    let mut facts = vec![link.to_owned()];
    facts.extend(port.bits_per_second.map(|bits| units::bit_rate(bits as f64 / 8.0)));
    facts.extend(port.lid.map(|lid| format!("LID {lid}")));
    facts.push(port.interfaces.first().map_or("no interface".to_owned(), |name| format!("interface {name}")));
    let mark = if port.state == "active" { Mark::Ok } else { Mark::No };
    mark.says(format!("port {} is {}: {}", port.number, port.state, facts.join(", ")))
}

/// Picking one of the two kinds that routers do not pass is the commonest mistake in setting RoCE up.
fn describe_gid(gid: &Gid, is_roce: bool) -> Check {
    let line = format!("GID {} is {}", gid.index, gid.address);
    if !is_roce {
        return Mark::None.says(line);
    }
    let place = gid.interface.as_ref().map_or(String::new(), |name| format!(" on {name}"));
    match (gid.is_v1, gid.address.is_link_local()) {
        (false, false) => Mark::Ok.says(format!("{line}{place}: RoCEv2")),
        (false, true) => {
            Mark::Note.says(format!("{line}{place}: RoCEv2 but link-local, so it crosses no router"))
        }
        (true, false) => Mark::Note.says(format!("{line}{place}: RoCEv1, so it crosses no router")),
        (true, true) => {
            Mark::Note.says(format!("{line}{place}: RoCEv1 and link-local, so it crosses no router"))
        }
    }
}
