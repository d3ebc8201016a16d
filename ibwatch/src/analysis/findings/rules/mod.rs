//! The rules. To add one: name its [`Kind`](super::Kind), implement [`Rule`], list it here, and
//! describe it in `docs/findings.md`.

mod blind_spot;
mod capture;
mod connect;
mod contention;
mod ports;
mod refusals;
mod retry_exceeded;
mod setup;
mod silence;
mod slowdowns;

use super::Rule;

/// Those that look at other findings come after them.
pub(super) fn all() -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(silence::Silences::default()),
        Box::new(refusals::Refusals),
        Box::new(connect::FailedConnects),
        Box::new(connect::Flapping::default()),
        Box::new(connect::StalledTransfers),
        Box::new(slowdowns::PacketLoss),
        Box::new(slowdowns::RnrStalls),
        Box::new(slowdowns::Congestion),
        Box::new(slowdowns::Pauses::default()),
        Box::new(contention::Contention::default()),
        Box::new(setup::Mismatches),
        Box::new(setup::OneSourcePort),
        Box::new(retry_exceeded::RetryExceeded::default()),
        Box::new(ports::PortSymptoms),
        Box::new(blind_spot::BlindSpots::default()),
        Box::new(capture::CaptureLoss),
        Box::new(capture::Duplicates::default()),
        Box::new(capture::OneDirection),
        Box::new(capture::ClockJumps::default()),
    ]
}
