//! Everything that is not a result goes to standard error, through the `log` macros.

use std::{
    io::Write,
    sync::{Mutex, MutexGuard, PoisonError},
};

use ibwatch_common::layout::Totals;
use log::{Level, LevelFilter, Log, Metadata, Record};

/// How many messages a [`Hold`] keeps. Any more are counted.
const HELD_LIMIT: usize = 1000;

/// The messages that wait, and how many did not fit.
static HELD: Mutex<Option<(Vec<String>, u64)>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<(Vec<String>, u64)>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps messages off a terminal that is being drawn on, and prints them when it is dropped.
pub struct Hold {
    seen: usize,
}

impl Hold {
    pub fn start() -> Self {
        *held() = Some(Default::default());
        Self { seen: 0 }
    }

    /// The messages since the last call.
    pub fn news(&mut self) -> Vec<String> {
        let news: Vec<_> = held().iter().flat_map(|(messages, _)| &messages[self.seen..]).cloned().collect();
        self.seen += news.len();
        news
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (messages, left_out) = held().take().unwrap_or_default();
        messages.into_iter().for_each(say);
        if left_out != 0 {
            say(format!("and {left_out} more"));
        }
    }
}

fn say(message: String) {
    match &mut *held() {
        Some((messages, _)) if messages.len() < HELD_LIMIT => messages.push(message),
        Some((_, left_out)) => *left_out += 1,
        // With standard error gone, there is nobody to tell.
        None => drop(std::io::stderr().write_all((message + "\n").as_bytes())),
    }
}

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
            say(format!("{prefix}{}", record.args()));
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
