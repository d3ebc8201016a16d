//! The transitions of the kernel's connection managers.

use ibwatch_common::{layout::Transport, wire::Address};

use crate::model::management::Side;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Socket {
    pub address: Address,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CmTransition {
    RequestSent,
    RequestReceived,
    ReplyReceived,
    /// The client has accepted the reply.
    Confirmed,
    Established,
    Disconnected,
    /// The application has let go of its end.
    Destroyed,
    /// The peer's address does not resolve, or it does not answer.
    Unreachable,
    RejectSent {
        reason: u16,
        private_data: Vec<u8>,
    },
    RejectReceived {
        reason: u16,
        private_data: Vec<u8>,
    },
}

/// A transition of one end of a connection.
#[derive(Clone, Debug)]
pub struct CmEvent {
    pub transition: CmTransition,
    /// The same for all transitions of that end.
    pub id: Option<u64>,
    /// Which end it is, where the transition alone shows that.
    pub side: Option<Side>,
    pub device: String,
    pub transport: Transport,
    pub local: Socket,
    pub remote: Socket,
    pub qp: Option<u32>,
    pub remote_qp: Option<u32>,
    pub service_id: Option<u64>,
    /// The local and the remote one. Zero is unknown.
    pub comm_ids: [u32; 2],
}
