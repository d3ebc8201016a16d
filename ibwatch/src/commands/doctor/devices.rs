//! Each RDMA device: its GIDs, and what ibwatch will and will not see of it.

use std::process::{Command, Stdio};

use super::{
    check::{Check, Mark},
    kernel::Features,
};
use crate::{
    model::host::{LinkLayer, PortCounter},
    source::{
        host::{
            counters::{self, CounterReader},
            resources,
        },
        sysfs::{Device, Gid, Port, Sysfs},
    },
};

pub fn none() -> Vec<Check> {
    vec![
        Mark::Note.says("this host has no RDMA device"),
        Mark::None.says("will see RDMA that it forwards (`sudo ibwatch --iface DEV`) or has mirrored to it (add --mirror)"),
        Mark::None.says("will read captures (`ibwatch --read FILE`), and `ibwatch demo` needs no RDMA at all"),
    ]
}

pub fn gids(device: &Device) -> Vec<Check> {
    let of_port = |port: &Port| {
        port.gids
            .iter()
            .map(|gid| describe_gid(gid, device.link_layer(port) == LinkLayer::Roce))
            .collect::<Vec<_>>()
    };
    device.ports.iter().flat_map(of_port).collect()
}

/// They do not name the device, so that those of like devices are equal.
pub fn checks(sysfs: &Sysfs, device: &Device, kernel: &Features) -> Vec<Check> {
    let mut checks = queue_pairs(device, kernel);
    checks.push(match (&kernel.connections, &kernel.traced_connections) {
        (Err(_), Ok(())) => Mark::Note
            .says("will see connections, and the rejects that it receives, without their private data"),
        (connections, _) => sees(connections.is_ok(), "connections and rejects"),
    });
    checks.extend(device.ports.iter().map(|port| known_counters(sysfs, device, port)));
    if device.offloads() {
        checks
            .push(sees(false, "packets, operations or latencies, which the NIC keeps to itself; for those:"));
        checks.extend(device.ports.iter().filter_map(|port| sniffer(device, port)));
        checks.push(Mark::None.says("  have the switch mirror the port, and watch the copy with --mirror"));
    } else {
        checks.push(sees(
            kernel.packets.is_ok(),
            "packets, operations and latencies, unless both ends are on this host",
        ));
    }
    checks
}

fn sees(is_seen: bool, what: &str) -> Check {
    if is_seen {
        Mark::Ok.says(format!("will see {what}"))
    } else {
        Mark::No.says(format!("will not see {what}"))
    }
}

fn queue_pairs(device: &Device, kernel: &Features) -> Vec<Check> {
    if let Err(error) = resources::queue_pairs(&device.name, false) {
        return vec![sees(false, &format!("its QPs, which cannot be listed over netlink: {error}"))];
    }
    let (has_calls, is_known) = (kernel.queue_pairs.is_ok(), device.is_mlx5() || device.is_rxe());
    let has_contexts = device.is_mlx5() && kernel.mlx5_contexts.is_ok();
    let mut checks = vec![
        sees(true, "each QP and its owner"),
        if is_known {
            sees(true, "the packets of each QP")
        } else {
            Mark::Note
                .says("will see the packets of each QP only if this driver's PSNs move, which is not known")
        },
        if has_calls && !is_known {
            Mark::Note.says("will see the peer and GID only of QPs that are set up while it runs")
        } else {
            sees(has_calls || has_contexts, "the peer and GID of each QP, older ones too")
        },
        sees(has_calls, "QPs that fail, or cannot be set up"),
        sees(kernel.exits.is_ok(), "owners that exit or are killed"),
        sees(kernel.reads_queues_of(device), "failed completions, with --inspect"),
    ];
    if device.is_mlx5() {
        checks.extend([
            sees(has_contexts, "each QP's unacknowledged packets and UDP source port"),
            sees(
                false,
                "QPs made through DEVX, as by UCX and so by most MPI; UCX_IB_MLX5_DEVX=n turns that off",
            ),
            sees(
                false,
                "GPU-initiated QPs (NCCL's, NVSHMEM's IBGDA), whose failures not even the port counts",
            ),
        ]);
    }
    checks
}

fn known_counters(sysfs: &Sysfs, device: &Device, port: &Port) -> Check {
    let counts = CounterReader::default().read(&port.path, &counters::cards(sysfs, device, port));
    let mut names: Vec<_> = counts.iter().map(|count| <&str>::from(count.counter)).collect();
    names.dedup();
    let known = format!("these counters of port {}: {}", port.number, names.join(", "));
    match names[..] {
        [] => sees(false, &format!("counters of port {}: it has none that ibwatch knows", port.number)),
        _ if counts.iter().any(|count| count.counter == PortCounter::SentPackets) => sees(true, &known),
        _ => Mark::Note.says(format!("will see no rates, and only {known}")),
    }
}

/// libpcap lists an RDMA device only if it was built with its sniffer.
fn sniffer(device: &Device, port: &Port) -> Option<Check> {
    let pipe = device.sniffer(port)?.replace(&device.name, "DEVICE");
    let sources = Command::new("tcpdump").arg("-D").stdin(Stdio::null()).output();
    let advice = match sources
        .map(|output| String::from_utf8_lossy(&output.stdout).contains(&format!(".{}", device.name)))
    {
        Ok(true) => format!("run `{pipe}`"),
        Ok(false) => {
            format!("get a tcpdump whose `-D` lists the device, which this one's does not, and run `{pipe}`")
        }
        Err(_) => format!("install a tcpdump whose `-D` lists the device, and run `{pipe}`"),
    };
    let other = if port.is_ethernet { "" } else { "; or capture with ibdump" };
    Some(Mark::None.says(format!("  {advice}{other}")))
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
