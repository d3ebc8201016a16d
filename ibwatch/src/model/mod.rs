//! The vocabulary that sources, the analysis and the views share. It is plain data, and all of it that
//! reaches the JSON output can be read back from there.

mod changes;
mod end;
mod event;
pub mod fabric;
pub mod finding;
mod histogram;
pub mod host;
mod host_fact;
mod input;
mod limit;
pub mod log;
pub mod management;
pub mod names;
mod operation;
pub mod other_traffic;
mod packed;
pub mod points;
mod prefetch;
pub mod sflow;
mod snapshot;
pub mod storage;
pub mod switches;
mod table;
mod terminate;
pub mod time;
mod traffic;
mod values;

pub use changes::ChangeSet;
pub use end::{End, Hosts, Number, PairedBy, QpFilter};
pub use event::{Atomic, Event, EventKind, EventType, NakContext, NakEvent};
pub use histogram::{Histogram, Percentiles, PreciseHistogram};
pub use input::{Expiry, Extent, Input, Sink, SourceStats, Vantage, VantageKind};
pub use limit::{Limit, Overflow};
pub use operation::TimedOperation;
pub use packed::PackedCounters;
pub use prefetch::prefetch;
pub use snapshot::{HotAddress, Row, Scope, Snapshot};
pub use table::{Queue, Table};
pub use terminate::Terminate;
pub use time::{Clock, Moment, Span, Timestamp};
pub use traffic::{LossCause, PeerTotals, Traffic, TrafficStats};
pub use values::{Data, Hex, Name, RefusedRequest};
