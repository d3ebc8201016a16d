//! ibwatch against other programs: tshark, editcap, Chromium, Prometheus, Alertmanager, OpenSSL, systemd and tmux.

mod alerts;
mod browser;
mod conversions;
mod explain;
mod fleet;
mod follow;
mod management;
mod prometheus;
mod public;
mod secrets;
mod server;
mod sflow;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod tshark;

use std::process::Command;

/// Runs a tool that must succeed, and returns what it printed.
fn tool(program: &str, args: &[&str]) -> String {
    let output = Command::new(program)
        .args(args)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{program} {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
