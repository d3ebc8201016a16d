//! Infers from single messages how long each port waits for another.
//!
//! In NCCL and its kin a receiver clears each message with a small write, and the sender ends the message with immediate
//! data. Between the two, the receiver waits. MPI clears nothing, so there the [`exchange`] that recurs in each step has to tell
//! which message is missing.

mod bursts;
mod exchange;
mod meter;
mod pair;
mod period;
mod timing;

pub use meter::WaitMeter;
pub use pair::{PairWaits, SentMessage};
pub use period::KEPT;
pub use timing::Timing;
