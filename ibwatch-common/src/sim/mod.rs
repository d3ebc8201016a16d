//! A seeded discrete-event simulator of reliable connections on a RoCEv2 fabric.
//!
//! A [`Scenario`] runs as an iterator over the frames that one point of capture sees. Its [`Truth`]
//! is kept by the simulated applications, NICs and network, so it owes nothing to the parser under test.
//!
//! Times are in nanoseconds since the start. Inside the simulator a PSN is a `u64` that counts from
//! the connection's first, and wraps only when it is put in a frame.

mod encode;
mod fault;
mod job;
mod leaf_spine;
mod machines;
mod message;
mod network;
mod observer;
mod packet;
mod ports;
mod program;
mod queue;
mod rank;
mod requester;
mod responder;
mod scenario;
mod seeded;
mod simulator;
#[cfg(test)]
mod tests;
mod topology;
mod training;
mod truth;

pub use encode::Frame;
pub use fault::{Fault, FaultKind, Loss, Place, Traffic};
pub use job::{Checkpoint, Job, Pattern, RampUp, Writers};
pub use leaf_spine::{Export, LeafSpine, Routing};
pub use machines::Machines;
pub use scenario::{
    Acks, FirstPsn, MICROSECOND, MILLISECOND, Recovery, Retry, SECOND, Scenario, SourcePorts, Topology,
    Workload,
};
pub use seeded::SeededJob;
pub use simulator::Simulator;
pub use topology::{Endpoint, Pair, address};
pub use training::{TrainingJob, Trouble};
pub use truth::{Cause, GaveUp, Latencies, Operations, Step, Truth};
