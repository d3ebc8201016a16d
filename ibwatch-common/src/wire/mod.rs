//! Wire formats. Each header is declared once, as a table of fields (see [`table`]).

#[macro_use]
pub mod table;

mod address;
pub mod cm;
pub mod iwarp;
mod link;
pub mod mad;
pub mod network;
mod opcode;
mod psn;
pub mod rmpp;
pub mod sflow;
pub mod storage;
pub mod transport;
pub mod tunnel;

pub use address::Address;
pub use link::Link;
pub use opcode::{Opcode, Operation, Role, Shape};
pub use psn::Psn;
pub use table::{Frame, Header};
