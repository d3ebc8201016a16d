//! Installs Debian packages, and keeps everything else that is fetched in one cache folder.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::say;

/// Installs those of `packages` that are missing.
pub fn packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let known = cmd!(sh, "dpkg-query --show --showformat {format} {packages...}")
        .ignore_status()
        .ignore_stderr()
        .read()
        .context("xtask installs its tools with apt; run it on Debian 12")?;
    let installed: Vec<_> = known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    say(format_args!("installing with apt: {}", missing.join(" ")));
    update_package_lists(sh)?;
    Ok(apt_get(sh)?.args(["install", "--yes", "--no-install-recommends"]).args(missing).run()?)
}

/// A folder with the files of `package`, for one that is better left uninstalled.
pub fn unpacked(sh: &Shell, package: &str) -> Result<PathBuf> {
    cached(package, |folder| unpack(sh, &[package], folder))
}

/// Downloads `packages`, without their dependencies, and puts their files under `root`.
pub fn unpack(sh: &Shell, packages: &[&str], root: &Path) -> Result<()> {
    update_package_lists(sh)?;
    let downloads = tempfile::tempdir()?;
    let _in_downloads = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get -qq download {packages...}").run()?;
    for archive in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {archive} {root}").quiet().run()?;
    }
    Ok(())
}

/// Runs `apt-get update`, at most once in a run.
pub fn update_package_lists(sh: &Shell) -> Result<()> {
    static UPDATED: AtomicBool = AtomicBool::new(false);
    if !UPDATED.swap(true, Ordering::Relaxed) {
        // A source that is out of reach matters only if it has a package we want, and that fails next.
        apt_get(sh)?.arg("update").ignore_status().run()?;
    }
    Ok(())
}

fn apt_get(sh: &Shell) -> Result<Cmd<'_>> {
    let sudo = sudo(sh)?;
    Ok(sh.cmd(sudo.unwrap_or("env")).args([
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qq",
        "--option=DPkg::Lock::Timeout=600",
    ]))
}

/// The word that makes a command run as root, if one is needed.
pub fn sudo(sh: &Shell) -> Result<Option<&'static str>> {
    Ok((cmd!(sh, "id -u").read()? != "0").then_some("sudo"))
}

/// The cache's folder `name`, which `fill` populates if it is not there yet.
///
/// The folder appears whole or not at all, and concurrent runs wait for each other.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep downloads in; set XDG_CACHE_HOME")?
        .join("ibwatch-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!(".{name}.lock")))?;
    lock.lock()?;
    let folder = cache.join(name);
    if !folder.exists() {
        say(format_args!("installing {name} in {}", cache.display()));
        let draft = tempfile::tempdir_in(&cache)?;
        fill(draft.path()).with_context(|| format!("cannot install {name}"))?;
        fs::rename(draft.keep(), &folder)?;
    }
    Ok(folder)
}
