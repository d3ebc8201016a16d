//! Installs the programs that the suites run.

use std::{env, path::PathBuf};

use anyhow::Result;
use xshell::Shell;

use super::{Place, Suite};
use crate::{setup, vm::Guest};

const FOR_TOOLS: &[&str] = &[
    "bzip2",
    "chromium",
    "lz4",
    "openssl",
    "systemd",
    "tmux",
    "tshark",
    "wireshark-common",
    "xz-utils",
    "zstd",
];
const FOR_LIVE: &[&str] = &["ethtool", "iproute2", "libnuma1", "libunbound8", "libxdp1"];

pub fn install(sh: &Shell, plan: &[(Suite, Place)]) -> Result<()> {
    plan.iter().try_for_each(|&(suite, place)| match place {
        Place::Host => search_path(sh, suite).map(drop),
        Place::Guest(series) => Guest::install(sh, series).map(drop),
    })
}

/// The `PATH` on which `suite` finds its programs on this machine.
pub fn search_path(sh: &Shell, suite: Suite) -> Result<String> {
    let mut path: Vec<PathBuf> = env::split_paths(&sh.var("PATH")?).collect();
    if suite == Suite::Tools {
        setup::packages(sh, FOR_TOOLS)?;
        // Installing these would start their servers.
        for package in ["prometheus", "prometheus-alertmanager"] {
            path.push(setup::unpacked(sh, package)?.join("usr/bin"));
        }
    } else {
        setup::packages(sh, FOR_LIVE)?;
        // Installing Open vSwitch would start it, and load its module.
        let switch = setup::cached("openvswitch", |root| {
            setup::unpack(sh, &["openvswitch-common", "openvswitch-switch"], root)
        })?;
        path.splice(..0, ["usr/bin", "usr/sbin", "usr/lib/openvswitch-switch"].map(|bin| switch.join(bin)));
        path.push("/usr/sbin".into());
    }
    Ok(env::join_paths(path)?.to_string_lossy().into_owned())
}
