//! `ibwatch doctor`: what this host lets ibwatch see, and how to see more. It changes and attaches nothing.

mod check;
mod devices;
mod interfaces;
mod kernel;

use std::io::{self, Write};

use anyhow::Result;
use check::Check;

use crate::source::sysfs::Sysfs;

pub fn run() -> Result<()> {
    let sysfs = Sysfs::default();
    let devices = sysfs.devices();
    let kernel = kernel::Features::of_this_host();
    let mut sections = vec![
        (format!("Kernel: Linux {}", kernel.release), kernel.checks()),
        ("Privileges".to_owned(), kernel::privileges()),
        ("XDP programs".to_owned(), interfaces::xdp_programs(&sysfs)),
        ("Interrupt moderation".to_owned(), interfaces::moderation(&sysfs)),
    ];
    sections.extend(
        devices.iter().map(|device| (devices::title(device), devices::checks(&sysfs, device, &kernel))),
    );
    if devices.is_empty() {
        sections.push(("RDMA devices".to_owned(), devices::none()));
    }

    let mut out = io::stdout().lock();
    for (index, (title, checks)) in sections.iter().enumerate() {
        writeln!(out, "{}{title}", if index == 0 { "" } else { "\n" })?;
        for Check { mark, text } in checks {
            writeln!(out, "  {mark:<4}  {text}")?;
        }
    }
    Ok(())
}
