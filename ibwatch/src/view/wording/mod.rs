//! Sentences and figures, as all views word them.

mod display;
mod evidence;
pub mod extent;
mod findings;
mod headline;
mod host_events;
pub mod hosts;
mod names;
mod no_rdma;
pub mod storage;
pub mod switches;

use crate::{
    model::{
        Hex, HotAddress, Percentiles, Timestamp,
        finding::{Finding, Severity},
        names::printable,
    },
    units,
};
pub use evidence::evidence;
pub use findings::Words;
pub use headline::headline;
pub use names::{host, introduced, named};
pub use no_rdma::{no_rdma, no_sampled_rdma};

/// The evidence may come from a log, and hold anything.
pub fn finding(finding: &Finding) -> Words {
    let Words { message, hint } = findings::finding(finding);
    Words { message: introduced(printable(&message)), hint: named(printable(&hint)) }
}

/// What stands for a figure that is not known.
pub const UNKNOWN: &str = "-";

pub fn known(figure: Option<impl ToString>) -> String {
    figure.map_or(UNKNOWN.to_owned(), |figure| figure.to_string())
}

/// The date and the time in UTC, to the second.
pub fn date(at: Timestamp) -> String {
    humantime::format_rfc3339_seconds(at.system_time()).to_string().replace('T', " ").replace('Z', "")
}

/// The time of day in UTC, to the millisecond.
pub fn clock(at: Timestamp) -> String {
    at.in_milliseconds().to_string().split(['T', 'Z']).nth(1).unwrap_or_default().to_owned()
}

/// The same, to the second.
pub fn second(at: Timestamp) -> String {
    clock(at).split('.').take(1).collect()
}

/// The median and the 99th percentile.
pub fn latencies(percentiles: Option<Percentiles>) -> [String; 2] {
    [percentiles.map(|all| all.p50), percentiles.map(|all| all.p99)].map(latency)
}

pub fn latency(nanoseconds: Option<u64>) -> String {
    known(nanoseconds.map(units::duration))
}

/// The address of an atomic target, with its key where one of the `others` would look the same.
pub fn atomic_target(hot: &HotAddress, others: &[HotAddress]) -> String {
    let is_alike = |other: &HotAddress| {
        (other.responder, other.remote_address) == (hot.responder, hot.remote_address)
            && other.rkey != hot.rkey
    };
    memory(Hex(hot.remote_address), others.iter().any(is_alike).then_some(hot.rkey))
}

fn memory(address: Hex, rkey: Option<u32>) -> String {
    rkey.map_or(address.to_string(), |rkey| format!("{address} key {rkey:#x}"))
}

pub fn label(finding: &Finding) -> &'static str {
    if finding.active { severity(finding.severity) } else { "resolved" }
}

/// For a person scanning a page.
pub fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "ERROR",
        Severity::Warning => "WARNING",
        Severity::Note => "note",
    }
}
