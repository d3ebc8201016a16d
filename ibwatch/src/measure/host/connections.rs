//! Turns the transitions of the kernel's connection managers into the events that the wire would have given.

use ibwatch_common::{layout::Transport, wire::cm};

use crate::model::{
    End, EventKind, Hex, Limit, Limits, Moment, Number, Table,
    host::{CmEvent, CmTransition, Socket},
    management::{ConnectionChange, Reject, Side, Source, State},
};

const CONNECTION_LIMIT: usize = 65_536;

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Unknown if the handshake is older than ibwatch.
    side: Option<Side>,
    qp: Option<u32>,
    remote_qp: Option<u32>,
    has_reply: bool,
    started: Option<Moment>,
    established: Option<Moment>,
}

pub struct Connections {
    ends: Table<u64, Progress>,
}

impl Connections {
    pub fn new(limits: &Limits) -> Self {
        Self { ends: Table::new(limits.of(Limit::HostConnections), CONNECTION_LIMIT) }
    }

    /// Returns what there is to report, and which side this host has in it.
    pub fn follow(&mut self, mut event: CmEvent, at: Moment) -> Option<(Side, EventKind)> {
        let mut progress = event.id.and_then(|id| self.ends.remove(&id)).unwrap_or_default();
        if let CmTransition::RequestSent | CmTransition::RequestReceived = event.transition {
            let side =
                if event.transition == CmTransition::RequestSent { Side::Client } else { Side::Server };
            progress = Progress { side: Some(side), started: Some(at), ..Progress::default() };
        }
        progress.remote_qp = progress.remote_qp.or(event.remote_qp);
        progress.qp = event.qp.or(progress.qp);
        progress.has_reply |= event.transition == CmTransition::ReplyReceived;
        (event.qp, event.remote_qp) = (progress.qp, progress.remote_qp);
        let usual =
            if let CmTransition::RejectSent { .. } = event.transition { Side::Server } else { Side::Client };
        let side = event.side.or(progress.side).unwrap_or(usual);
        let since = |earlier: Option<Moment>| earlier.and_then(|earlier| at.since(earlier));
        let change = |state| change(&event, side, state);

        let (kind, goes_on) = match &event.transition {
            // A client in the kernel confirms before it is told the server's QP.
            CmTransition::Confirmed | CmTransition::Established
                if progress.established.is_none()
                    && (event.transition == CmTransition::Established
                        || progress.has_reply
                        || progress.remote_qp.is_some()) =>
            {
                (progress.side, progress.established) = (Some(side), Some(at));
                let change =
                    ConnectionChange { latency_ns: since(progress.started), ..change(State::Established) };
                (Some(EventKind::Connection(change.into())), true)
            }
            CmTransition::Destroyed if progress.established.is_none() => (None, false),
            CmTransition::Disconnected | CmTransition::Destroyed => {
                let mut change =
                    ConnectionChange { lifetime_ns: since(progress.established), ..change(State::Closed) };
                change.service_port = change
                    .service_port
                    .filter(|_| progress.side.is_some() || event.transport == Transport::Bth);
                (Some(EventKind::Connection(change.into())), false)
            }
            CmTransition::Unreachable => (Some(EventKind::Connection(change(State::TimedOut).into())), false),
            CmTransition::RejectSent { reason, private_data }
            | CmTransition::RejectReceived { reason, private_data } => {
                let mut reject = reject(&event, side, *reason, private_data);
                reject.latency_ns = since(progress.started);
                (Some(EventKind::Reject(reject.into())), false)
            }
            _ => (None, true),
        };
        if let Some(id) = event.id.filter(|_| goes_on) {
            self.ends.insert(id, progress, at.steady);
        }
        kind.map(|kind| (side, kind))
    }
}

/// The client, the server, and the port that was asked for.
fn parties(event: &CmEvent, side: Side) -> (End, End, Option<u16>) {
    let end = |socket: Socket, qp: Option<u32>| {
        let number = match event.transport {
            Transport::Bth => qp.map(Number::Qp),
            Transport::Tcp => socket.port.map(Number::Port),
        };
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
    let (by, comm_ids) = match event.transition {
        CmTransition::RejectSent { .. } => (side, [local_id, remote_id]),
        _ => (side.other(), [remote_id, local_id]),
    };
    let reason = (event.transport == Transport::Bth).then_some(reason);
    let mut reject = Reject::from_host(reason, client, server, by, service_port, private_data);
    reject.comm_ids = reason.map(|_| comm_ids).filter(|&ids| ids != [0; 2]);
    reject.service_id = event.service_id.map(Hex);
    reject
}
