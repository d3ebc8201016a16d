//! ibwatch, a passive monitor for RDMA networks. This library is the program; its interfaces are the
//! command line, the JSON output and the metrics.
//!
//! A `source` feeds `measure`, whose ticks feed `diagnose`. Their events and snapshots go to a `view`. The `session`
//! drives all four. They know only the `model`, and nothing of each other.

#![expect(clippy::inline_always, reason = "calls on the way of every frame cost a file a tenth of its time")]

#[doc(hidden)]
pub mod benchmarks;
mod cli;
mod commands;
mod diagnose;
mod diagnostics;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod kernel;
mod measure;
mod model;
mod printable;
mod privileges;
mod secrets;
mod services;
mod session;
mod source;
mod stop;
mod text_file;
mod units;
mod view;

use std::{io, process::ExitCode};

/// Runs ibwatch with the arguments of this process.
#[must_use]
pub fn main() -> ExitCode {
    diagnostics::install();
    match cli::parse().and_then(commands::run) {
        Ok(status) => status,
        // Whoever read the output has all that they wanted.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
