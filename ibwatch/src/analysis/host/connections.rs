//! Turns the steps of the kernel's connection managers into the events that the wire would have given.

use foldhash::HashMap;
use ibwatch_common::wire::{Address, cm};

use crate::analysis::{
    End, Hex, Moment, Number, What,
    management::{ConnectionChange, Reject, Side, Source, State},
};

const CONNECTION_LIMIT: usize = 65_536;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Socket {
    pub address: Address,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CmStep {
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

/// A step of one end of a connection.
#[derive(Clone, Debug)]
pub struct CmEvent {
    pub step: CmStep,
    /// The same for all steps of that end.
    pub id: Option<u64>,
    /// Which end it is, where the step alone shows that.
    pub side: Option<Side>,
    pub device: String,
    pub is_iwarp: bool,
    pub local: Socket,
    pub remote: Socket,
    pub qp: Option<u32>,
    pub remote_qp: Option<u32>,
    pub service_id: Option<u64>,
    /// The local and the remote one. Zero is unknown.
    pub comm_ids: [u32; 2],
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Unknown if the handshake is older than ibwatch.
    side: Option<Side>,
    remote_qp: Option<u32>,
    started: Option<Moment>,
    established: Option<Moment>,
}

#[derive(Default)]
pub struct Connections {
    ends: HashMap<u64, Progress>,
    pub turned_away: u64,
}

impl Connections {
    /// Returns what there is to report, and which side this host has in it.
    pub fn follow(&mut self, mut event: CmEvent, at: Moment) -> Option<(Side, What)> {
        let mut progress = event.id.and_then(|id| self.ends.remove(&id)).unwrap_or_default();
        if let CmStep::RequestSent | CmStep::RequestReceived = event.step {
            let side = if event.step == CmStep::RequestSent { Side::Client } else { Side::Server };
            progress = Progress { side: Some(side), started: Some(at), ..Progress::default() };
        }
        progress.remote_qp = progress.remote_qp.or(event.remote_qp);
        event.remote_qp = progress.remote_qp;
        let usual = if let CmStep::RejectSent { .. } = event.step { Side::Server } else { Side::Client };
        let side = event.side.or(progress.side).unwrap_or(usual);
        let since = |earlier: Option<Moment>| earlier.and_then(|earlier| at.since(earlier));
        let change = |state| change(&event, side, state);

        let (what, goes_on) = match &event.step {
            // A client in the kernel confirms before it is told the server's QP.
            CmStep::Confirmed | CmStep::Established
                if progress.established.is_none()
                    && (event.step == CmStep::Established || progress.remote_qp.is_some()) =>
            {
                (progress.side, progress.established) = (Some(side), Some(at));
                let change =
                    ConnectionChange { latency_ns: since(progress.started), ..change(State::Established) };
                (Some(What::Connection(change.into())), true)
            }
            CmStep::Destroyed if progress.established.is_none() => (None, false),
            CmStep::Disconnected | CmStep::Destroyed => {
                let mut change =
                    ConnectionChange { lifetime_ns: since(progress.established), ..change(State::Closed) };
                change.service_port =
                    change.service_port.filter(|_| progress.side.is_some() || !event.is_iwarp);
                (Some(What::Connection(change.into())), false)
            }
            CmStep::Unreachable => (Some(What::Connection(change(State::TimedOut).into())), false),
            CmStep::RejectSent { reason, private_data } | CmStep::RejectReceived { reason, private_data } => {
                let mut reject = reject(&event, side, *reason, private_data);
                reject.latency_ns = since(progress.started);
                (Some(What::Reject(reject.into())), false)
            }
            _ => (None, true),
        };
        match event.id.filter(|_| goes_on) {
            Some(_) if self.ends.len() == CONNECTION_LIMIT => self.turned_away += 1,
            Some(id) => drop(self.ends.insert(id, progress)),
            None => {}
        }
        what.map(|what| (side, what))
    }
}

/// The client, the server, and the port that was asked for.
fn parties(event: &CmEvent, side: Side) -> (End, End, Option<u16>) {
    let end = |socket: Socket, qp: Option<u32>| {
        let number = if event.is_iwarp { socket.port.map(Number::Port) } else { qp.map(Number::Qp) };
        End { address: socket.address, number: number.unwrap_or(Number::Unknown) }
    };
    let (local, remote) = (end(event.local, event.qp), end(event.remote, event.remote_qp));
    let asked = event.service_id.and_then(cm::service_port);
    match side {
        Side::Client => (local, remote, asked.or(event.remote.port)),
        Side::Server => (remote, local, asked.or(event.local.port)),
    }
}

fn change(event: &CmEvent, side: Side, state: State) -> ConnectionChange {
    let (client, server, service_port) = parties(event, side);
    ConnectionChange {
        state,
        source: Source::Host,
        service_port,
        service_id: event.service_id.map(Hex),
        ..ConnectionChange::new(client, server)
    }
}

fn reject(event: &CmEvent, side: Side, reason: u16, private_data: &[u8]) -> Reject {
    let (client, server, service_port) = parties(event, side);
    let [local_id, remote_id] = event.comm_ids;
    let (by, comm_ids) = match event.step {
        CmStep::RejectSent { .. } => (side, [local_id, remote_id]),
        _ => (side.other(), [remote_id, local_id]),
    };
    let reason = (!event.is_iwarp).then_some(reason);
    let mut reject = Reject::from_host(reason, client, server, by, service_port, private_data);
    reject.comm_ids = reason.map(|_| comm_ids);
    reject.service_id = event.service_id.map(Hex);
    reject
}
