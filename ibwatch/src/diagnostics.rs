//! Everything that is not a result goes to standard error, through the `log` macros.

use std::io::Write;

use ibwatch_common::layout::Totals;
use log::{Level, LevelFilter, Log, Metadata, Record};

struct StandardError;

impl Log for StandardError {
    /// The libraries' own remarks would mean nothing to a user.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ibwatch")
    }

    fn log(&self, record: &Record<'_>) {
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        if self.enabled(record.metadata()) {
            // With standard error gone, there is nobody to tell.
            let _ = std::io::stderr().write_all(format!("{prefix}{}\n", record.args()).as_bytes());
        }
    }

    fn flush(&self) {}
}

/// Says why `source` has shown nothing.
pub fn explain_no_rdma(totals: &Totals, source: &str, is_filtered: bool) {
    let advice = if totals.other_gre != 0 {
        format!(
            "{} are GRE of type {:#06x}, which ibwatch does not unwrap; have the switch mirror as ERSPAN, or as GRE type 0x6558",
            totals.other_gre, totals.other_gre_type
        )
    } else if is_filtered {
        "or none that --peer and --qp let through".to_owned()
    } else if totals.cut != 0 {
        "or none whose headers are whole; capture with a snap length of 128 or more".to_owned()
    } else {
        "an RDMA NIC keeps its traffic from the interface, so try its sniffer (`tcpdump -i mlx5_0 -w - | ibwatch --read -`) or a mirror port".to_owned()
    };
    log::warn!(
        "no RDMA frames among the {} of {source}; {advice}",
        crate::units::count(totals.frames, "frame")
    );
}

pub fn install() {
    if log::set_logger(&StandardError).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
