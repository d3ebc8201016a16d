//! What benchmarks and tests cannot reach through the command line, for want of cards. It is no stable interface.

mod fleet;
mod queues;

pub use fleet::{Fleet, Incident, Served};
pub use queues::sample_queues;
