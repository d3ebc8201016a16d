//! Debian's kernels, unpacked into the cache and never installed.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::setup;

/// Part of a cached kernel's name. Raise it when `unpack` changes what it makes.
const RECIPE: u32 = 1;

/// The kernels that ibwatch is tested on.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Series {
    /// Has no TCX, and the stricter verifier
    #[value(name = "6.1")]
    Linux6_1,
    /// Has Soft-iWARP
    #[value(name = "6.12")]
    Linux6_12,
}

impl Series {
    pub fn has_soft_iwarp(self) -> bool {
        self == Self::Linux6_12
    }

    /// The package that depends on the newest image of this series.
    fn meta_package(self) -> &'static str {
        match self {
            Self::Linux6_1 => "linux-image-amd64",
            Self::Linux6_12 => "linux-image-6.12-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Kernel {
    /// Holds `boot` and `lib/modules`.
    root: PathBuf,
    /// What `uname -r` prints.
    pub release: String,
}

impl Kernel {
    pub fn install(sh: &Shell, series: Series) -> Result<Self> {
        let root = setup::cached(&format!("linux-{series}-r{RECIPE}"), |root| unpack(sh, series, root))?;
        Ok(Self { release: sh.read_file(root.join("release"))?, root })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// What belongs at `/lib/modules`.
    pub fn modules(&self) -> PathBuf {
        self.root.join("lib/modules")
    }

    /// The files to load for the modules `names`, each after those it depends on.
    pub fn load_order(&self, sh: &Shell, names: &[&str]) -> Result<Vec<PathBuf>> {
        let Self { root, release } = self;
        let plan = cmd!(
            sh,
            "/sbin/modprobe --config /dev/null --dirname {root} --set-version {release}
                --show-depends --all {names...}"
        )
        .read()?;
        let mut files = Vec::new();
        for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}

fn unpack(sh: &Shell, series: Series, root: &Path) -> Result<()> {
    setup::update_package_lists(sh)?;
    let meta_package = series.meta_package();
    let depends = cmd!(sh, "apt-cache depends {meta_package}").env("LC_ALL", "C").read()?;
    let release = depends
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
        .find(|release| release.starts_with(&format!("{series}.")))
        .with_context(|| {
            format!("{meta_package} offers no Linux {series}; use Debian 12's package sources")
        })?;
    setup::unpack(sh, &[&format!("linux-image-{release}")], root)?;
    if series.has_soft_iwarp() {
        build_soft_iwarp(sh, series, release, &root.join(format!("lib/modules/{release}/extra")))?;
    }
    cmd!(sh, "/sbin/depmod --basedir {root} {release}").run()?;
    Ok(sh.write_file(root.join("release"), release)?)
}

/// Debian leaves the driver out of its images, but not out of its source package.
fn build_soft_iwarp(sh: &Shell, series: Series, release: &str, destination: &Path) -> Result<()> {
    setup::packages(sh, &["gcc-12", "libelf1", "make", "xz-utils"])?;
    let version = release.trim_end_matches("-amd64");
    let source = format!("linux-source-{series}");
    let headers = format!("linux-headers-{release}");
    let common = format!("linux-headers-{version}-common");
    let scratch = tempfile::tempdir()?;
    setup::unpack(sh, &[&source, &headers, &common, &format!("linux-kbuild-{version}")], scratch.path())?;

    let src = scratch.path().join("usr/src");
    let driver = format!("{source}/drivers/infiniband/sw/siw");
    cmd!(sh, "tar --extract --file {src}/{source}.tar.xz --directory {src} {driver}").run()?;
    // siw fills offloaded packets only if a constant says so. As a parameter, still off, tests can try both.
    let make_parameter = "s/const bool try_gso/bool try_gso/
        s/^bool try_gso;/& module_param(try_gso, bool, 0644);/";
    cmd!(sh, "sed --in-place {make_parameter} {src}/{driver}/siw_main.c {src}/{driver}/siw.h").run()?;
    // The headers' own makefile only includes the common one, by the path it has when installed.
    cmd!(
        sh,
        "make --silent --jobs 2 --directory {src}/{headers} --file {src}/{common}/Makefile
            KBUILD_OUTPUT={src}/{headers} M={src}/{driver} CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES=
            modules"
    )
    .run()?;
    Ok(sh.copy_file(src.join(driver).join("siw.ko"), sh.create_dir(destination)?)?)
}
