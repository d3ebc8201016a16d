//! `ibwatch doctor`: what this host lets ibwatch see, and how to see more. It changes and attaches nothing.

mod devices;
mod kernel;

use std::io::{self, Write};

use anyhow::Result;

use crate::source::{netlink::Link, sysfs::Sysfs};

/// One line of the report.
struct Check {
    mark: Mark,
    text: String,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Mark {
    Ok,
    No,
    Note,
    /// A plain fact.
    #[strum(to_string = "")]
    None,
}

impl Mark {
    fn says(self, text: impl Into<String>) -> Check {
        Check { mark: self, text: text.into() }
    }
}

pub fn run() -> Result<()> {
    let sysfs = Sysfs::default();
    let devices = sysfs.devices();
    let kernel = kernel::Features::of_this_host(!devices.is_empty());
    let mut sections = vec![
        (format!("Kernel: Linux {}", kernel.release), kernel.checks()),
        ("Privileges".to_owned(), vec![kernel::privileges()]),
        ("XDP programs".to_owned(), xdp_programs(&sysfs)),
    ];
    sections.extend(devices.iter().map(|device| (devices::title(device), devices::checks(device, &kernel))));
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

fn xdp_programs(sysfs: &Sysfs) -> Vec<Check> {
    let taken =
        sysfs.interfaces().into_iter().filter(|name| Link::named(name).is_ok_and(|link| link.has_xdp));
    let checks: Vec<_> = taken
        .map(|name| {
            Mark::Note.says(format!(
                "{name} has one, so ibwatch will use TC there and miss what that program drops or redirects"
            ))
        })
        .collect();
    if checks.is_empty() { vec![Mark::Ok.says("none is attached in this network namespace")] } else { checks }
}
