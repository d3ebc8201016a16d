//! Runs the fuzz targets.

use std::{path::Path, time::Duration};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

const CARGO_FUZZ: &str = "0.13.2";
/// A dozen frames or so. Longer inputs are slower, and reach little more.
const INPUT_LIMIT: usize = 1536;
/// Some ticks, and a summary.
const LOG_LIMIT: usize = 24 << 10;
/// Or the C library gives each input's tables back to the kernel, and has them cleared page by page.
const KEEP_MEMORY: &str = "glibc.malloc.trim_threshold=268435456:glibc.malloc.mmap_threshold=16777216";

pub fn run(sh: &Shell, targets: &[String], time: Duration) -> Result<()> {
    setup::packages(sh, &["g++", "wireshark-common"])?;
    let root = setup::cached(&format!("cargo-fuzz-{CARGO_FUZZ}"), |root| {
        Ok(cmd!(sh, "cargo install cargo-fuzz@{CARGO_FUZZ} --quiet --locked --root {root}").run()?)
    })?;
    for target in targets {
        let corpus = sh.create_dir(format!("target/fuzz/{target}"))?;
        if target == "capture" {
            add_captures(sh, &corpus)?;
        }
        let kept = sh.create_dir(format!("fuzz/inputs/{target}"))?;
        let length = if target == "log" { LOG_LIMIT } else { INPUT_LIMIT };
        let limits = [format!("-max_total_time={}", time.as_secs()), format!("-max_len={length}")];
        // The code under test is safe Rust, so it takes no sanitizer, and with that no nightly compiler.
        // Tracing comparisons and libFuzzer's entropic schedule would take most of the time.
        cmd!(
            sh,
            "{root}/bin/cargo-fuzz run --sanitizer none --release --no-trace-compares --codegen-units 16 {target} {corpus} {kept}
                -- {limits...} -entropic=0 -timeout=10 -print_final_stats=1"
        )
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", "true")
        .env("GLIBC_TUNABLES", KEEP_MEMORY)
        .run()?;
    }
    Ok(())
}

/// The start of each lab capture: a few whole datagrams, and many headers.
fn add_captures(sh: &Shell, corpus: &Path) -> Result<()> {
    let mut captures = sh.read_dir("ibwatch/tests/data")?;
    captures.retain(|file| file.extension().is_some_and(|extension| extension == "pcap"));
    for (index, capture) in captures.iter().enumerate() {
        for (format, snap_length, frames) in
            [("pcapng", "340", "1-4"), ("nsecpcap", "96", "1-13"), ("pcap", "96", "14-26")]
        {
            let seed = corpus.join(format!("lab-{index}.{format}"));
            cmd!(sh, "editcap -F {format} -s {snap_length} -r {capture} {seed} {frames}").quiet().run()?;
        }
    }
    Ok(())
}
