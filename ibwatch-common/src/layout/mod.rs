//! The memory that the probe and user space share: settings going in, counters and records coming out.

mod counters;
mod flow;
mod record;
mod run;
mod settings;
mod shared;
mod slot;
mod tally;
mod totals;
mod unrecorded;

pub use counters::{Counter, Counters, Trouble};
pub(crate) use flow::mix;
pub use flow::{FLOW_SLOTS, FlowKey, Protocol, Transport, tag};
pub use record::{
    CommandRecord, FpduRecord, HEADERS_RECORD_LIMIT, Head, HeadersRecord, MadRecord, MpaRecord, NameRecord,
    PauseRecord, Record, Ring, Sent, TcpAckRecord, TransportRecord,
};
pub use run::Run;
pub use settings::{INTERFACE_LIMIT, PEER_LIMIT, Prefix, Settings};
pub use shared::Shared;
pub(crate) use slot::Hints;
pub use slot::{
    Flow, FlowBody, FlowHead, FlowState, STATE_WORDS, SharedCounters, SharedKey, SlotCounters, State,
    StateStart, WholeFlow,
};
pub use tally::{Tallied, Tally};
pub use totals::Totals;
pub use unrecorded::{Purpose, Unrecorded};
