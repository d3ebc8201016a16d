//! Settings that are wrong, and the commands that mend them.

use super::{Naming, Words, words};
use crate::{
    model::{
        finding::settings::{Among, Misconfigured, Property, Setting},
        host::{Arp, LockedMemoryLimit, PcieHop, PortSettings},
    },
    units::{bit_rate, bytes, count},
    view::wording::{list, pcie},
};

pub const MEND_ARP: &str = "run `sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`, and then `ip neighbour flush all` on its peers";
pub const RAISE_MEMLOCK: &str = "start the job with `ulimit -l unlimited`: LimitMEMLOCK=infinity in the unit of slurmd or the container runtime, or `docker run --ulimit memlock=-1`";

/// A name from another instance's log goes into a command only if no shell can take it for more than a word.
fn word<'a>(name: Option<&'a String>, placeholder: &'a str) -> &'a str {
    let is_plain =
        |name: &&String| name.chars().all(|own| own.is_ascii_alphanumeric() || ".:_-".contains(own));
    name.filter(is_plain).map_or(placeholder, String::as_str)
}

pub fn misconfigured(wrong: &Misconfigured, naming: Naming<'_>) -> Words {
    let (ports, interface) = (list(&wrong.ports, 4), word(wrong.interfaces.first(), "DEV"));
    let Words { message, hint } = match &wrong.setting {
        Setting::Gid { gid, peer, routable_index } => words(
            format!("QPs of {ports} use GID {} ({gid}), which no router passes, towards {} in another subnet", gid.index, naming.of(*peer)),
            routable_index.map_or(format!("give {interface} an address, and the job the index of its RoCEv2 GID"), |index| {
                format!("use the routable RoCEv2 GID: NCCL_IB_GID_INDEX={index}, UCX_IB_GID_INDEX={index}")
            }),
        ),
        Setting::Acs { bridges } => words(
            format!("ACS is on between {ports} and the GPUs: {} redirect their traffic through the CPU", list(bridges, 4)),
            format!(
                "turn ACS off in the BIOS, or until the next boot with `for bridge in {}; do setpci -s $bridge ECAP_ACS+0x6.w=0; done`",
                bridges.iter().map(|bridge| word(Some(bridge), "BRIDGE")).collect::<Vec<_>>().join(" ")
            ),
        ),
        Setting::Iommu { mode } => words(
            format!("the IOMMU translates for {ports} (mode {mode}), which keeps it from the GPUs' memory"),
            "boot with `iommu=pt`, or turn the IOMMU off in the BIOS",
        ),
        Setting::LockedMemory(LockedMemoryLimit { limit_bytes, owner }) => words(
            match owner {
                Some(owner) => format!("{owner} has pinned nearly all of the {} that it may lock", bytes(*limit_bytes)),
                None => format!("a job that is started from here may lock only {} of memory", bytes(*limit_bytes)),
            },
            RAISE_MEMLOCK,
        ),
        Setting::Arp { subnet, arp } => shared_subnet(&ports, subnet, *arp),
        Setting::GpuDirect => words(
            format!("GPUDirect RDMA is not available to {ports}, so all data is copied through the host's memory"),
            "run `modprobe nvidia-peermem`, or use NVIDIA's open kernel driver, which has dma-buf",
        ),
        Setting::Pcie(hop) => narrow_link(&ports, hop),
        Setting::Pfc { traffic_class, priority, lossless_class } => words(
            format!("QPs of {ports} send in traffic class {traffic_class}, whose priority {priority} has no PFC while others have"),
            lossless_class.map_or(format!("map that DSCP to a priority with PFC, with `dcb app` on {interface}"), |class| {
                format!("send in a class with PFC: NCCL_IB_TC={class}, UCX_IB_TRAFFIC_CLASS={class}, or `cma_roce_tos -t {class}`")
            }),
        ),
        Setting::Numa { owner, numa_node } => words(
            format!("{owner} may run on none of the CPUs next to {ports}"),
            format!("start it with `numactl --cpunodebind={}`, or have it use a NIC next to its CPUs", numa_node.unwrap_or(0)),
        ),
        Setting::Differs { property, value, usual, others, among } => {
            let others = count(*others as u64, "port");
            let others = match among {
                Among::Job => format!("{others} of its job"),
                Among::Machines => format!("{others} of that name on other machines"),
                Among::Rails => format!("{others} of the same model"),
            };
            difference(*property, [value, usual], [&ports, &others], &wrong.interfaces)
        }
    };
    let fault = wrong.fault.as_ref().map_or(String::new(), |fault| format!("; that accounts for {fault}"));
    words(message + &fault, hint)
}

fn shared_subnet(ports: &str, subnet: &str, arp: Arp) -> Words {
    let faults = [
        (arp.answers_for_others, "each answers ARP for the others (arp_ignore is 0)", MEND_ARP),
        (
            !arp.has_source_rule,
            "no routing rule goes by the source address",
            "give each a table with `ip rule add from ADDRESS table N` and `ip route add SUBNET dev DEV table N`",
        ),
        (arp.filters_strictly, "rp_filter is 1", "run `sysctl -w net.ipv4.conf.all.rp_filter=2`"),
    ];
    let (signs, steps): (Vec<_>, Vec<_>) =
        faults.into_iter().filter(|fault| fault.0).map(|(_, sign, step)| (sign, step)).unzip();
    words(
        format!("the rails {ports} share the subnet {subnet}, and {}", signs.join(", and ")),
        steps.join("; "),
    )
}

fn narrow_link(ports: &str, hop: &PcieHop) -> Words {
    let (device, link) = (word(Some(&hop.device), "DEVICE"), pcie(hop.link));
    if hop.is_degraded() {
        return words(
            format!(
                "the PCIe link above {device}, on the way to {ports}, runs at {link}, where both its ends could do {}",
                pcie(hop.possible)
            ),
            format!(
                "see LnkSta in `lspci -vv -s {device}`; reseat the card or its riser, and check the slot's settings in the BIOS"
            ),
        );
    }
    words(
        format!("the PCIe link above {device} can do only {link}, which is less than the speed of {ports}"),
        format!(
            "see LnkCap in `lspci -vv -s {device}` and in the bridge above it; unless that is meant, move the card to a wider slot"
        ),
    )
}

fn difference(
    property: Property,
    values @ [value, usual]: [&String; 2],
    [ports, others]: [&str; 2],
    interfaces: &[String],
) -> Words {
    let (setting, is_missing) = (word(Some(usual), "VALUE"), value == PortSettings::MISSING);
    let names: Vec<_> = interfaces.iter().map(|name| word(Some(name), "DEV")).collect();
    let (interface, [start, end]) = match names[..] {
        [] => ("DEV", Default::default()),
        [only] => (only, Default::default()),
        _ => ("$dev", [format!("for dev in {}; do ", names.join(" ")), "; done".to_owned()]),
    };
    let (what, hint) = match property {
        Property::State if is_missing => ("the state", "the machine has no such device: look for its card in `lspci`, and for its driver in `dmesg`".to_owned()),
        Property::GidIndex if is_missing => ("the routable RoCEv2 GID", format!("give {} an address", list(&names, 4))),
        Property::State => ("the state", "see that it has a cable, and that neither end was shut down".to_owned()),
        Property::Mtu => (
            "the MTU",
            format!("run `{start}ip link set dev {interface} mtu {setting}{end}`; until then NCCL silently takes the smaller path MTU, and other libraries fail"),
        ),
        Property::Gid => ("the GID in use", "one index means different things on these machines: compare `ibwatch doctor --all` on them, and set NCCL_IB_GID_INDEX for each or leave it unset".to_owned()),
        Property::GidIndex => ("the index of the routable RoCEv2 GID", "one NCCL_IB_GID_INDEX does not fit all: leave it unset, or remove the addresses that come before".to_owned()),
        Property::Pfc => ("the list of priorities with PFC", format!("make them the same, with `dcb pfc set` or `mlnx_qos --pfc` on {}", list(&names, 4))),
        Property::Trust => ("the trusted field", format!("run `{start}mlnx_qos -i {interface} --trust {}{end}`", setting.to_lowercase())),
        Property::Speed => ("the speed", "unless its switch port or cable is meant to differ, reseat the cable".to_owned()),
        Property::Firmware => ("the firmware", "bring cards of one model to one version".to_owned()),
    };
    let rate = |bits: &String| bits.parse::<f64>().map_or(bits.clone(), |bits| bit_rate(bits / 8.0));
    let [value, usual] =
        if property == Property::Speed { values.map(rate) } else { [value.clone(), usual.clone()] };
    if is_missing && property == Property::GidIndex {
        return words(format!("{what} of {ports} is missing, and {others} have one"), hint);
    }
    words(format!("{what} of {ports} is {value}, and that of {others} is {usual}"), hint)
}
