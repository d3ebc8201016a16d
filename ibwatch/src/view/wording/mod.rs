//! Sentences and figures, as all views word them.

mod display;
mod evidence;
pub mod extent;
mod findings;
mod headline;
mod host_events;
mod names;
mod no_rdma;
pub mod storage;
pub mod switches;

use crate::{
    model::{
        Hex, Histogram, HotAddress, Timestamp,
        finding::{Finding, Severity},
        host::PcieLink,
        names::printable,
    },
    units,
};
pub use evidence::evidence;
pub use findings::Words;
pub use headline::headline;
pub use names::{Named, Naming};
pub use no_rdma::no_rdma;

/// The message has the full form of names, and the hint the brief one. The evidence may come from a log, and hold
/// anything.
pub fn finding(finding: &Finding, naming: Naming<'_>) -> Words {
    let exact = finding.example.as_deref().unwrap_or(finding);
    let hint = findings::finding(exact, naming.within(exact)).hint;
    Words { message: message(finding, naming), hint: printable(&hint) }
}

pub fn message(finding: &Finding, naming: Naming<'_>) -> String {
    let message = findings::finding(finding, naming.full().within(finding)).message;
    printable(&own_machine(finding).map_or(message.clone(), |machine| format!("on {machine}, {message}")))
}

/// The machine whose kernel has told of the finding, where the attribution is not that of a peer.
fn own_machine(finding: &Finding) -> Option<&str> {
    let is_culprit =
        |end: usize| finding.ends.get(end).is_some_and(|end| finding.culprits.contains(&end.address));
    let blames_peer = is_culprit(1) && !is_culprit(0);
    finding.attribution.machine.as_deref().filter(|_| finding.evidence.is_from_a_host() && !blames_peer)
}

/// Such as "a, b and 6 more".
pub fn list(items: &[impl ToString], limit: usize) -> String {
    let named: Vec<_> = items.iter().take(limit).map(ToString::to_string).collect();
    match items.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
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

pub fn pcie(link: PcieLink) -> String {
    let rate = units::bit_rate(link.bits_per_second() as f64 / 8.0);
    format!("{} GT/s x{} ({rate})", link.gigatransfers_per_second, link.lanes)
}

pub fn p50(latencies: &Histogram) -> String {
    latency(latencies.percentiles().map(|all| all.p50))
}

pub fn p99(latencies: &Histogram) -> String {
    latency(latencies.percentiles().map(|all| all.p99))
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
