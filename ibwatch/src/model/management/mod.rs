//! The vocabulary of management traffic: connections, rejects and RMPP transfers, and what the numbers
//! in their datagrams mean.

mod connection;
pub mod names;
mod nvme;
mod partial;
pub mod reason;
mod reject;
mod requested;
mod summary;
mod transfer;

pub use connection::{ConnectionChange, MpaTerms, Side, Source, State, Terms};
pub use nvme::NvmeRequest;
pub use partial::Partial;
pub use reject::Reject;
pub use requested::Requested;
pub use summary::{ConnectionTotals, MadCount, ManagementSummary};
pub use transfer::{Party, Transfer, TransferOutcome};
