//! Builds the packages: a .deb, and a tarball of the same files for other distributions.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cargo_metadata::{MetadataCommand, Package};
use xshell::{Shell, cmd};

use crate::{cargo, say, setup};

const DOCS: &str = "usr/share/doc/ibwatch";
const MAN_PAGES: &str = "usr/share/man/man1";

/// Files of the repository, and where they are installed.
const COPIED: [(&str, &str); 8] = [
    ("deploy/systemd/ibwatch.service", "usr/lib/systemd/system/ibwatch.service"),
    ("deploy/systemd/ibwatch.default", "etc/default/ibwatch"),
    ("deploy/prometheus/alerts.yml", "usr/share/ibwatch/alerts.yml"),
    ("deploy/systemd/ibwatch-follower.service", "usr/lib/systemd/system/ibwatch-follower.service"),
    ("deploy/systemd/ibwatch-follower.default", "etc/default/ibwatch-follower"),
    ("deploy/prometheus/prometheus.yml", "usr/share/ibwatch/prometheus.yml"),
    ("deploy/prometheus/alertmanager.yml", "usr/share/ibwatch/alertmanager.yml"),
    ("deploy/grafana/ibwatch.json", "usr/share/ibwatch/dashboard.json"),
];

/// The same for the completions that `ibwatch generate` writes.
const COMPLETIONS: [(&str, &str); 3] = [
    ("ibwatch.bash", "usr/share/bash-completion/completions/ibwatch"),
    ("ibwatch.fish", "usr/share/fish/vendor_completions.d/ibwatch.fish"),
    ("_ibwatch", "usr/share/zsh/vendor-completions/_ibwatch"),
];

pub fn build(sh: &Shell) -> Result<()> {
    setup::packages(sh, &["binutils", "dpkg-dev"])?;
    let metadata = MetadataCommand::new().current_dir(sh.current_dir()).no_deps().exec()?;
    let package = metadata.packages.iter().find(|package| *package.name == "ibwatch");
    let package = package.context("the workspace has no package ibwatch")?;
    let built = cargo::executables(cmd!(sh, "cargo build --release --locked --package ibwatch"))?;
    let binary = &built.first().context("cargo built no ibwatch")?.path;

    let (scratch, dist) = (tempfile::tempdir()?, metadata.target_directory.as_std_path().join("dist"));
    let name = format!("ibwatch-{}-{ARCH}-linux", package.version);
    let root = scratch.path().join(&name);
    lay_out(sh, binary, &root)?;
    sh.remove_path(&dist)?;
    sh.create_dir(&dist)?;
    let (tarball, parent) = (dist.join(format!("{name}.tar.gz")), scratch.path());
    cmd!(sh, "tar --create --gzip --sort=name --owner=root:0 --group=root:0 -f {tarball} -C {parent} {name}")
        .run()?;
    deb(sh, package, &root, &dist)?;
    sh.read_dir(&dist)?.iter().for_each(|file| say(format_args!("wrote {}", file.display())));
    Ok(())
}

/// Puts every file under `root`, where it is to be installed.
fn lay_out(sh: &Shell, binary: &Path, root: &Path) -> Result<()> {
    let install = |from: &Path, to: PathBuf| cmd!(sh, "install -D --mode=644 {from} {to}").quiet().run();
    cmd!(sh, "install -D --strip {binary} {root}/usr/bin/ibwatch").quiet().run()?;
    for (from, to) in COPIED {
        install(from.as_ref(), root.join(to))?;
    }
    for file in cmd!(sh, "git ls-files README.md LICENSE-* docs").read()?.lines() {
        install(file.as_ref(), root.join(DOCS).join(file))?;
    }

    let generated = tempfile::tempdir()?;
    let generated = generated.path();
    cmd!(sh, "{binary} generate {generated}").quiet().run()?;
    for (from, to) in COMPLETIONS {
        install(&generated.join(from), root.join(to))?;
    }
    for page in sh.read_dir(generated)?.iter().filter(|file| file.extension().is_some_and(|kind| kind == "1"))
    {
        let installed = root.join(MAN_PAGES).join(page.strip_prefix(generated)?);
        install(page, installed.clone())?;
        cmd!(sh, "gzip --best --no-name {installed}").quiet().run()?;
    }
    Ok(())
}

fn deb(sh: &Shell, package: &Package, root: &Path, dist: &Path) -> Result<()> {
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let usage = cmd!(sh, "du --summarize --apparent-size -k {root}").read()?;
    let control = format!(
        "Package: ibwatch\nVersion: {}\nArchitecture: {architecture}\nMaintainer: The ibwatch project\n\
         Section: net\nPriority: optional\nInstalled-Size: {}\nDepends: {}\nDescription: {}\n",
        // Only a tilde sorts a pre-release before its release.
        package.version.to_string().replace('-', "~"),
        usage.split('\t').next().unwrap_or_default(),
        libraries(sh, &root.join("usr/bin/ibwatch"))?,
        package.description.as_deref().context("the package ibwatch has no description")?,
    );
    cmd!(sh, "install -D --target-directory {root}/DEBIAN deploy/debian/postinst deploy/debian/prerm")
        .quiet()
        .run()?;
    fs::write(root.join("DEBIAN/control"), control)?;
    fs::write(root.join("DEBIAN/conffiles"), "/etc/default/ibwatch\n/etc/default/ibwatch-follower\n")?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group --build {root} {dist}").run()?)
}

/// The packages whose libraries `binary` needs, with their least versions.
fn libraries(sh: &Shell, binary: &Path) -> Result<String> {
    // It runs only in what looks like a source package.
    let source = tempfile::tempdir()?;
    let _in_source = sh.push_dir(source.path());
    sh.write_file("debian/control", "")?;
    let variable = cmd!(sh, "dpkg-shlibdeps -O {binary}").ignore_stderr().read()?;
    Ok(variable.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps named no library")?.to_owned())
}
