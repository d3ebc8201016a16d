//! Builds the eBPF objects that ibwatch embeds, to the same bytes in any checkout.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{cargo, say, setup, stack};

/// Another compiler gives other bytes, so the probe's is pinned. `LLVM` is the one it was built with.
const RUST: &str = "1.95.0";
const LLVM: &str = "22";
const BPF_LINKER: &str = "0.13.0";

const OBJECTS: &str = "ibwatch/probe";
const BUILD: &str = "target/bpf";
const RUST_SRC: &str = "lib/rustlib/src/rust";

/// What it takes to compile for the BPF target on stable Rust.
pub struct Toolchain<'a> {
    sh: &'a Shell,
    linker: PathBuf,
}

impl<'a> Toolchain<'a> {
    pub fn install(sh: &'a Shell) -> Result<Self> {
        install_rust(sh)?;
        setup::packages(sh, &[&format!("llvm-{LLVM}")])?;
        Ok(Self { sh, linker: linker(sh)? })
    }

    /// Replaces the committed objects with fresh ones.
    pub fn write_objects(&self) -> Result<()> {
        let (built, committed) = (self.build()?, self.committed()?);
        for orphan in committed.keys().filter(|path| !built.contains_key(*path)) {
            self.sh.remove_path(orphan)?;
        }
        for (path, object) in &built {
            // An untouched file spares ibwatch a rebuild.
            if committed.get(path) != Some(object) {
                self.sh.write_file(path, object)?;
            }
            say(format_args!("{}: {} bytes", path.display(), object.len()));
        }
        Ok(())
    }

    pub fn check_objects(&self) -> Result<()> {
        ensure!(
            self.build()? == self.committed()?,
            "{OBJECTS} is not what the source builds to; run `cargo xtask ebpf` and commit the result"
        );
        Ok(())
    }

    pub fn clippy(&self) -> Result<()> {
        Ok(self.cargo("clippy").args(["--", "-D", "warnings"]).run()?)
    }

    fn build(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let strip = llvm_bin().join("llvm-strip");
        let mut objects = BTreeMap::new();
        for cargo::Executable { name, path } in cargo::executables(self.cargo("build"))? {
            // The BTF, which the verifier's messages quote from, survives this.
            let stripped = cmd!(self.sh, "{strip} --strip-debug {path} -o -").output()?.stdout;
            stack::check(&stripped).with_context(|| format!("{name} would not load"))?;
            objects.insert(Path::new(OBJECTS).join(format!("{name}.bpf.o")), stripped);
        }
        Ok(objects)
    }

    fn committed(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let mut objects = BTreeMap::new();
        for path in self.sh.read_dir(OBJECTS).unwrap_or_default() {
            if path.extension().is_some_and(|extension| extension == "o") {
                objects.insert(path.strip_prefix(self.sh.current_dir())?.to_owned(), fs::read(&path)?);
            }
        }
        Ok(objects)
    }

    fn cargo(&self, verb: &str) -> Cmd<'a> {
        let flags = [
            // Only `pt_regs` and the like depend on this, and the probe reads none.
            r#"--cfg=bpf_target_arch="x86_64""#,
            // Version 3 has 32-bit jumps, and atomics that return the old value.
            "-Ctarget-cpu=v3",
            "-Clink-arg=--btf",
            // With that expansion on, every memset becomes a call that clears single bytes.
            "-Clink-arg=--disable-expand-memcpy-in-order",
            &format!("-Clinker={}", self.linker.display()),
        ];
        cmd!(
            self.sh,
            "cargo {verb} --package ibwatch-ebpf --bins --profile probe --target-dir {BUILD}
                --target bpfel-unknown-none -Zbuild-std=core -Ztrim-paths"
        )
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_PROFILE_PROBE_TRIM_PATHS", "all")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
    }
}

/// Makes the probe's Rust the one that `sh` runs.
pub fn install_rust(sh: &Shell) -> Result<()> {
    if cmd!(sh, "rustc --version").read()?.split(' ').nth(1) != Some(RUST) {
        say(format_args!("switching to Rust {RUST}, which the probe is built with"));
        cmd!(sh, "rustup toolchain install {RUST} --profile minimal -c clippy,rustfmt,rust-src").run()?;
        sh.set_var("RUSTUP_TOOLCHAIN", RUST);
    }
    install_rust_src(sh)
}

fn llvm_bin() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}

fn linker(sh: &Shell) -> Result<PathBuf> {
    let on_path = cmd!(sh, "bpf-linker --version").ignore_stderr().read();
    if on_path.is_ok_and(|version| version == format!("bpf-linker {BPF_LINKER}")) {
        return Ok("bpf-linker".into());
    }
    let root = setup::cached(&format!("bpf-linker-{BPF_LINKER}"), |root| {
        setup::packages(sh, &[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])?;
        let path = env::join_paths([llvm_bin()].into_iter().chain(env::split_paths(&sh.var("PATH")?)))?;
        // LLVM does all its work, so optimising the rest would only take time.
        Ok(cmd!(
            sh,
            "cargo install bpf-linker@{BPF_LINKER} --debug --quiet --locked --root {root}
                --no-default-features --features llvm-{LLVM}"
        )
        .env("PATH", path)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?)
    })?;
    Ok(root.join("bin/bpf-linker"))
}

/// Installs the source of `core`: rustup's, or conda-forge's copy where rustup cannot fetch it.
///
/// It has to be in the sysroot. Anywhere else, cargo hashes its absolute path into every symbol.
fn install_rust_src(sh: &Shell) -> Result<()> {
    let sysroot = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
    if sysroot.join(RUST_SRC).exists() {
        return Ok(());
    }
    say(format_args!("installing rust-src in {}", sysroot.display()));
    if cmd!(sh, "rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    let download = sh.create_temp_dir()?;
    let prefix = download.path().join("prefix");
    cmd!(sh, "micromamba create --yes --quiet --prefix {prefix} --channel conda-forge rust-src={RUST}")
        .run()
        .context("neither rustup nor micromamba could fetch rust-src")?;
    let _in_prefix = sh.push_dir(prefix);
    Ok(cmd!(sh, "cp --recursive --parents {RUST_SRC} {sysroot}").run()?)
}
