//! A QP of this host, its owner and its peer.

use ibwatch_common::wire::{Address, Psn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activity, Indices, Owner, PortInfo};
use crate::model::End;

/// Numbered as the verbs are.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::FromRepr,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Error,
}

/// Numbered as the verbs are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::FromRepr)]
#[serde(rename_all = "snake_case")]
pub enum QpType {
    Rc = 2,
    Uc,
    Ud,
    RawPacket = 8,
    XrcSend,
    XrcReceive,
    /// A driver's own, such as mlx5's DC and EFA's SRD.
    #[default]
    Other = 0xff,
}

impl QpType {
    /// None for the QPs that a port has whether or not anybody uses it: the two for management, those whose
    /// types only the kernel has (mlx5's inner GSI QP and its UMR QP), and whatever else the driver keeps for
    /// itself (a UD QP for each partition, from which the GSI QP sends).
    pub fn of(number: u32, owner: Option<&Owner>) -> Option<Self> {
        let is_driver = |owner: &Owner| owner.pid.is_none() && matches!(&*owner.name, "mlx4_ib" | "mlx5_ib");
        ((Self::Rc as u32..=Self::Other as u32).contains(&number) && !owner.is_some_and(is_driver))
            .then(|| Self::from_repr(number as usize).unwrap_or_default())
    }

    /// Whether its send PSN, and its receive PSN, count its packets. What a driver's own type does with
    /// them is not known.
    pub fn has_psns(self) -> [bool; 2] {
        [self != Self::Other, matches!(self, Self::Rc | Self::Uc)]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    pub address: Option<Address>,
    pub qp: Option<u32>,
}

impl Peer {
    /// An unknown address is `::`.
    pub fn end(self) -> End {
        let address = self.address.unwrap_or_default();
        self.qp.map_or(End::host(address), |qp| End::qp(address, qp))
    }
}

/// As much as is known of a QP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueuePair {
    pub device: String,
    pub port: Option<u32>,
    pub qp: u32,
    #[serde(rename = "type")]
    pub kind: QpType,
    pub state: Option<QpState>,
    pub closed: bool,
    pub owner: Option<Owner>,
    pub peer: Peer,
    pub gid: Option<Address>,
    pub gid_index: Option<u8>,
    pub traffic_class: Option<u8>,
    pub path_mtu: Option<u16>,
    /// None also where it waits for ever.
    pub ack_timeout_ns: Option<u64>,
    pub retry_count: Option<u8>,
    /// These two are known on mlx5 only.
    pub udp_source_port: Option<u16>,
    pub unacknowledged_packets: Option<u32>,
    #[serde(flatten)]
    pub activity: Activity,
}

/// A QP at one moment.
#[derive(Clone, Debug, Default)]
pub struct QpReading {
    pub facts: QueuePair,
    /// The next that it will send, and the next that it expects.
    pub psns: [Option<Psn>; 2],
    pub acknowledged: Option<Psn>,
    /// Where the listing tells them.
    pub indices: Option<Indices>,
}

/// All the QPs that a device has. It is observed at its end.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub device: String,
    /// Steady time.
    pub began: u64,
    pub queue_pairs: Vec<QpReading>,
    /// Its driver is known to give the present PSNs, and not those that a QP was set up with.
    pub has_live_psns: bool,
    /// The probe reports each call that changes or destroys a QP.
    pub sees_calls: bool,
}

impl QueuePair {
    /// Its own and its peer's. An unknown address is `::`.
    pub fn ends(&self) -> [End; 2] {
        [End::qp(self.gid.unwrap_or_default(), self.qp), self.peer.end()]
    }

    pub fn is_on(&self, port: &PortInfo) -> bool {
        self.device == port.device && self.port.unwrap_or(1) == port.port
    }

    /// Whether somebody suffers if its link is down. IPoIB has a UD QP on every port, cabled or not, and
    /// a QP that is not yet connected may not even have chosen its port.
    pub fn needs_link(&self) -> bool {
        let is_modules = self.owner.as_ref().is_some_and(|owner| owner.pid.is_none());
        !(matches!(self.state, None | Some(QpState::Reset | QpState::Init))
            || is_modules && self.kind == QpType::Ud)
    }

    /// Takes over whatever `update` knows.
    pub fn learn(&mut self, update: Self) {
        *self = Self {
            port: update.port.or(self.port),
            state: update.state.or(self.state),
            owner: update.owner.or(self.owner.take()),
            peer: Peer {
                address: update.peer.address.or(self.peer.address),
                qp: update.peer.qp.or(self.peer.qp),
            },
            gid: update.gid.or(self.gid),
            gid_index: update.gid_index.or(self.gid_index),
            traffic_class: update.traffic_class.or(self.traffic_class),
            path_mtu: update.path_mtu.or(self.path_mtu),
            ack_timeout_ns: update.ack_timeout_ns.or(self.ack_timeout_ns),
            retry_count: update.retry_count.or(self.retry_count),
            udp_source_port: update.udp_source_port.or(self.udp_source_port),
            ..update
        };
    }
}
