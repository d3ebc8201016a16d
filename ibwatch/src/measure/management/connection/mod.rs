//! The life cycle of connections, under InfiniBand's connection manager ([`cm`], [`attempt`]) and
//! under iWARP's MPA ([`mpa`]).

mod attempt;
mod cm;
mod mpa;

pub use cm::Cm;
pub use mpa::Mpa;

/// Handshakes under way or just over, for each of CM and MPA. In a full table the longest idle gives
/// way, not the newcomer: a handshake lasts milliseconds, so a flood does not hide the real ones.
const HANDSHAKE_LIMIT: usize = 16_384;
/// Established connections, for each of CM and MPA. They stay until they close, however idle.
const OPEN_LIMIT: usize = 65_536;
