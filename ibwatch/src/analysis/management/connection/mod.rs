//! The life cycle of connections, under InfiniBand's connection manager ([`cm`], [`attempt`]) and
//! under iWARP's MPA ([`mpa`]).

mod attempt;
mod cm;
mod mpa;

use std::fmt;

pub use cm::Cm;
pub use mpa::Mpa;
use serde::Serialize;

use super::{Side, Source, names};
use crate::{
    analysis::{End, Hex, Number},
    units::duration,
};

/// Handshakes under way or just over, for each of CM and MPA.
const HANDSHAKE_LIMIT: usize = 16_384;
/// Established connections, for each of CM and MPA. They stay until they close, however idle.
const OPEN_LIMIT: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Established,
    Closed,
    TimedOut,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Established, Self::Closed, Self::TimedOut];

    pub fn name(self) -> &'static str {
        match self {
            Self::Established => "established",
            Self::Closed => "closed",
            Self::TimedOut => "timed_out",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ConnectionChange {
    pub state: State,
    pub source: Source,
    /// If the handshake was not seen, whoever disconnects is taken for the client.
    pub client: End,
    pub server: End,
    pub service_port: Option<u16>,
    pub service_id: Option<Hex>,
    /// From the first request until the connection was established.
    pub latency_ns: Option<u64>,
    pub lifetime_ns: Option<u64>,
    pub closed_by: Option<Side>,
    /// How often the request was seen; or the reply, if that was repeated more often.
    pub attempts: u32,
    #[serde(flatten)]
    pub terms: Terms,
}

/// What the two ends agreed on, as far as it was seen.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Terms {
    pub transport: Option<&'static str>,
    pub path_mtu: Option<u16>,
    /// How many reads and atomics the client may have outstanding.
    pub client_read_depth: Option<u16>,
    pub server_read_depth: Option<u16>,
    pub retry_count: Option<u8>,
    /// How often the client tries again after an RNR NAK; 7 is for ever.
    pub client_rnr_retry_count: Option<u8>,
    pub server_rnr_retry_count: Option<u8>,
    /// None also where the ends wait for ever.
    pub ack_timeout_ns: Option<u64>,
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
    pub mpa: Option<MpaTerms>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct MpaTerms {
    pub revision: u8,
    pub crc: bool,
    /// Whether either direction carries markers.
    pub markers: bool,
}

impl Terms {
    /// An end may issue as many reads as it asks to and the other end accepts.
    fn limit_read_depths(&mut self, client: Option<u16>, server: Option<u16>) {
        let lesser = |asked: Option<u16>, granted| asked.into_iter().chain(granted).min();
        self.client_read_depth = lesser(self.client_read_depth, client);
        self.server_read_depth = lesser(self.server_read_depth, server);
    }
}

impl ConnectionChange {
    pub fn new(client: End, server: End) -> Self {
        Self {
            state: State::Established,
            source: Source::Wire,
            client,
            server,
            service_port: None,
            service_id: None,
            latency_ns: None,
            lifetime_ns: None,
            closed_by: None,
            attempts: 0,
            terms: Terms::default(),
        }
    }
}

/// The server and what was asked of it.
pub(super) struct Destination(pub End, pub Option<u16>);

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(server, port) = *self;
        write!(f, "{server}")?;
        if let Some(port) = port.filter(|_| !matches!(server.number, Number::Port(_))) {
            write!(f, " port {port}")?;
        }
        port.and_then(names::service).map_or(Ok(()), |service| write!(f, " ({service})"))
    }
}

impl fmt::Display for ConnectionChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} → {}: ", self.client, Destination(self.server, self.service_port))?;
        match self.state {
            State::Established => f.write_str("established")?,
            State::Closed => f.write_str("closed")?,
            State::TimedOut => f.write_str("timed out with no answer")?,
        }
        if let Some(side) = self.closed_by.filter(|_| self.attempts != 0) {
            write!(f, " by the {side}")?;
        }
        if let Some(lifetime) = self.lifetime_ns {
            write!(f, " after {}", duration(lifetime))?;
        }
        if self.state == State::Closed {
            return Ok(());
        }
        if let Some(latency) = self.latency_ns {
            write!(f, " in {}", duration(latency))?;
        }
        if self.attempts > 1 {
            write!(f, " after {} tries", self.attempts)?;
        }
        if self.state == State::Established { self.terms.fmt(f) } else { Ok(()) }
    }
}

/// The terms that most often explain a slow connection, each after a comma.
impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(mtu) = self.path_mtu {
            write!(f, ", MTU {mtu}")?;
        }
        if let (Some(client), Some(server)) = (self.client_read_depth, self.server_read_depth) {
            write!(f, ", read depth {client}/{server}")?;
        }
        if let (Some(retries), Some(timeout)) = (self.retry_count, self.ack_timeout_ns) {
            write!(f, ", {retries} retries of {}", duration(timeout))?;
        }
        if let Some(class) = self.traffic_class.filter(|&class| class != 0) {
            write!(f, ", traffic class {class}")?;
        }
        if let Some(MpaTerms { revision, crc, markers }) = self.mpa {
            let (crc, markers) = (if crc { ", CRC" } else { "" }, if markers { ", markers" } else { "" });
            write!(f, ", MPA revision {revision}{crc}{markers}")?;
        }
        Ok(())
    }
}
