//! The PCIe tree above a card: its links, and its way to the GPUs. A function's folder lies in that of its bridge.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use foldhash::HashMap;

use crate::{
    model::host::{PcieHop, PcieLink},
    source::{
        host::capability::pcie,
        sysfs::{Sysfs, read, text},
    },
};

const NVIDIA: &str = "0x10de";
/// Vendors and classes. AMD's VGA controllers, like the one of a management controller, are no accelerators.
const GPUS: [(&str, &str); 4] =
    [(NVIDIA, "0x0302"), (NVIDIA, "0x0300"), ("0x1002", "0x0380"), ("0x1002", "0x1200")];

// From `pci_regs.h`.
const FIRST_EXTENDED_CAPABILITY: u64 = 0x100;
const ACS_ID: u32 = 0x0d;
const ACS_CONTROL_AT: u64 = 6;
/// Of requests, and of completions.
const ACS_REDIRECTS: u16 = 0x04 | 0x08;
/// As many as fit into the configuration space. It ends a list that leads in a circle.
const CAPABILITY_LIMIT: usize = 480;

/// The function and the bridges above it, up to its root port.
fn functions(from: &Path) -> impl Iterator<Item = &Path> {
    from.ancestors().take_while(|folder| folder.join("vendor").exists())
}

fn address(function: &Path) -> String {
    text(function.file_name().unwrap_or_default().as_bytes())
}

/// A link that is below what both its ends can do, or else the slowest.
pub fn narrowest_hop(card: &Path, trusts_bridges: bool) -> Option<PcieHop> {
    // The card and a switch's upstream port each have a link to the port above them. Within a switch there is none.
    let lower_ends = functions(card).step_by(2).take(if trusts_bridges { usize::MAX } else { 1 });
    let hop = |lower: &Path| {
        let (link, own) = pcie(lower, "current").zip(pcie(lower, "max"))?;
        let upper =
            lower.parent().and_then(|upper| pcie(upper, "max")).filter(|_| trusts_bridges).unwrap_or(link);
        let possible = PcieLink {
            gigatransfers_per_second: own.gigatransfers_per_second.min(upper.gigatransfers_per_second),
            lanes: own.lanes.min(upper.lanes),
        };
        Some(PcieHop { device: address(lower), link, possible })
    };
    lower_ends.filter_map(hop).min_by_key(|hop| (!hop.is_degraded(), hop.link.bits_per_second()))
}

pub struct Gpus {
    folders: Vec<PathBuf>,
    has_nvidia: bool,
}

impl Gpus {
    pub fn of(sysfs: &Sysfs) -> Self {
        let mut gpus = Self { folders: Vec::new(), has_nvidia: false };
        for function in fs::read_dir(sysfs.0.join("bus/pci/devices")).into_iter().flatten().flatten() {
            let [vendor, class] =
                ["vendor", "class"].map(|file| read(function.path().join(file)).unwrap_or_default());
            if GPUS.iter().any(|gpu| vendor == gpu.0 && class.starts_with(gpu.1)) {
                gpus.folders.extend(function.path().canonicalize());
                gpus.has_nvidia |= vendor == NVIDIA;
            }
        }
        gpus
    }

    pub fn count(&self) -> usize {
        self.folders.len()
    }

    /// Through a peer-memory module, or through the dma-buf of the open driver, which does not taint the kernel as proprietary.
    pub fn can_lend_memory(&self, sysfs: &Sysfs) -> Option<bool> {
        let taint = read(sysfs.0.join("module/nvidia/taint")).filter(|_| self.has_nvidia)?;
        let has_peers = fs::read_dir(sysfs.0.join("kernel/mm/memory_peers"))
            .is_ok_and(|mut peers| peers.next().is_some());
        Some(!taint.contains('P') || has_peers || sysfs.0.join("module/nvidia_peermem").exists())
    }

    /// Those between the card and the GPUs behind the same switch. The way to any other leads through the CPU anyway.
    pub fn bridges_towards(&self, card: &Path) -> BTreeSet<PathBuf> {
        let above = |function| functions(function).skip(1).collect::<BTreeSet<_>>();
        let own = above(card);
        let near = self.folders.iter().map(|gpu| above(gpu)).filter(|other| !other.is_disjoint(&own));
        near.flat_map(|other| &other ^ &own).map(Path::to_owned).collect()
    }
}

/// The bridges' configuration spaces. They stay open, since the kernel goes by the capabilities of whoever opened them.
#[derive(Default)]
pub struct Acs(HashMap<PathBuf, File>);

impl Acs {
    /// None without `CAP_SYS_ADMIN`.
    pub fn redirecting(&mut self, bridges: BTreeSet<PathBuf>) -> Option<Vec<String>> {
        let mut redirecting = Vec::new();
        for bridge in bridges {
            if !self.0.contains_key(&bridge) {
                self.0.insert(bridge.clone(), File::open(bridge.join("config")).ok()?);
            }
            redirecting.extend(redirects(&self.0[&bridge])?.then(|| address(&bridge)));
        }
        Some(redirecting)
    }
}

/// Follows the list of extended capabilities (PCIe base specification, 7.6.3).
fn redirects(config: &File) -> Option<bool> {
    let word = |at| {
        let mut bytes = [0; 4];
        config.read_exact_at(&mut bytes, at).ok().map(|()| u32::from_le_bytes(bytes))
    };
    let mut at = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..CAPABILITY_LIMIT {
        let header = word(at).filter(|&header| header != u32::MAX)?;
        if header & 0xffff == ACS_ID {
            return Some(word(at + ACS_CONTROL_AT)? as u16 & ACS_REDIRECTS != 0);
        }
        at = u64::from(header >> 20 & !3);
        if at < FIRST_EXTENDED_CAPABILITY {
            return Some(false);
        }
    }
    None
}
