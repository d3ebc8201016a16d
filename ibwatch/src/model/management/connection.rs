//! A connection that is established or closed, or an attempt that times out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{End, Hex, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Wire,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// The queue that an NVMe host has asked for; 0 is the admin queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvme_queue: Option<u16>,
    /// It is one of a controller's IO queues, or part of a reset, which has an event of its own.
    #[serde(skip)]
    pub is_covered: bool,
}

/// What the two ends agreed on, as far as it was seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    pub transport: Option<Name>,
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MpaTerms {
    pub revision: u8,
    pub crc: bool,
    /// Whether either direction carries markers.
    pub markers: bool,
}

impl Terms {
    /// An end may issue as many reads as it asks to and the other end accepts.
    pub fn limit_read_depths(&mut self, client: Option<u16>, server: Option<u16>) {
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
            nvme_queue: None,
            is_covered: false,
        }
    }
}
