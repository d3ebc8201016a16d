//! RMPP, the protocol that carries a message too long for one datagram, as a bystander follows it.

mod report;

pub use report::{Transfer, TransferOutcome};
