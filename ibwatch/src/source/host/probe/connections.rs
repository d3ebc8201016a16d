//! Reads the kernel's numbers in the host probe's records of connections.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
};

use ibwatch_common::{
    host::{CmRecord, point},
    layout::{Settings, Transport},
    wire::Address,
};

use super::queue_pairs::{HAS_GRH, destination};
use crate::{
    model::{
        host::{CmEvent, CmTransition, Socket},
        management::Side,
    },
    source::{
        host::{
            selection::Selection,
            sockaddr::{gid, socket},
        },
        sysfs::{Device, text},
    },
};

/// `enum rdma_cm_event_type`.
mod event {
    pub const ADDR_ERROR: u32 = 1;
    pub const ROUTE_ERROR: u32 = 3;
    pub const CONNECT_REQUEST: u32 = 4;
    pub const CONNECT_RESPONSE: u32 = 5;
    pub const UNREACHABLE: u32 = 7;
    pub const REJECTED: u32 = 8;
    pub const ESTABLISHED: u32 = 9;
    pub const DISCONNECTED: u32 = 10;
}

/// The values of `enum ib_cm_state` in which each side can send a REJ.
const CLIENT_STATES: [u32; 4] = [2, 5, 7, 8];
const SERVER_STATES: [u32; 4] = [3, 4, 6, 9];
/// How many posted REJs are remembered. Each is asked for at once, by the thread that posted it.
const POSTED_LIMIT: usize = 256;

pub struct ConnectionDecoder {
    settings: Settings,
    /// The latest REJs: whose request each answered, and the reason.
    posted: VecDeque<([u8; 4], u16)>,
    hasher: RandomState,
}

impl ConnectionDecoder {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: *settings, posted: VecDeque::new(), hasher: RandomState::new() }
    }

    /// None for what is of no interest, or on a device that is not being watched.
    pub fn decode(&mut self, record: &CmRecord, selection: &mut Selection) -> Option<CmEvent> {
        let (transition, side) = self.transition(record)?;
        let device = device(record, &transition, selection)?;
        let id = match record.is_traced {
            0 => Some(record.id).filter(|&id| id != 0),
            _ => Some(self.hasher.hash_one((&device.name, record.id))),
        };
        let (local, remote) = if id.is_none() {
            let own_lid = device.ports.iter().find_map(|port| port.lid).map(Address::from_lid);
            let local = gid(record.path.local_gid).filter(|_| record.path.flags & HAS_GRH != 0).or(own_lid);
            let [local, remote] = [local, destination(&record.path)]
                .map(|address| Socket { address: address.unwrap_or_default(), port: None });
            (local, remote)
        } else {
            (socket(&record.local).unwrap_or_default(), socket(&record.remote).unwrap_or_default())
        };
        // iWARP has another structure in the place of `ib_cm_id`, and a datagram service no remote QP here.
        let of_cm = |bytes: [u8; 4]| if device.is_iwarp { 0 } else { u32::from_be_bytes(bytes) };
        let names_qp = matches!(
            transition,
            CmTransition::RequestReceived | CmTransition::ReplyReceived | CmTransition::Established
        );
        self.settings.admits(local.address, remote.address).then(|| CmEvent {
            id,
            side,
            device: device.name.clone(),
            transport: if device.is_iwarp { Transport::Tcp } else { Transport::Bth },
            local,
            remote,
            qp: Some(record.qp).filter(|&qp| qp != 0),
            remote_qp: Some(record.remote_qp).filter(|&qp| qp != 0 && names_qp),
            service_id: Some(u64::from_be_bytes(record.service_id)).filter(|&id| id != 0 && !device.is_iwarp),
            comm_ids: [record.local_id, record.remote_id].map(of_cm),
            transition,
        })
    }

    fn transition(&mut self, record: &CmRecord) -> Option<(CmTransition, Option<Side>)> {
        let reason = record.status as u16;
        let private_data = record.data.get(..record.data_length.into()).unwrap_or_default().to_vec();
        let transition = match (record.point, record.event) {
            (point::SEND_REQ, _) => CmTransition::RequestSent,
            (point::SEND_RTU, _) => CmTransition::Confirmed,
            (point::DESTROY, _) => CmTransition::Destroyed,
            (point::REJECT, _) => CmTransition::RejectSent { reason, private_data },
            (point::EVENT, event::CONNECT_REQUEST) => CmTransition::RequestReceived,
            (point::EVENT, event::CONNECT_RESPONSE) => CmTransition::ReplyReceived,
            (point::EVENT, event::ESTABLISHED) => CmTransition::Established,
            (point::EVENT, event::DISCONNECTED) => CmTransition::Disconnected,
            (point::EVENT, event::REJECTED) => CmTransition::RejectReceived { reason, private_data },
            (point::EVENT, event::ADDR_ERROR | event::ROUTE_ERROR | event::UNREACHABLE) => {
                CmTransition::Unreachable
            }
            (point::SEND_REJ, state) => {
                let sides = [(CLIENT_STATES, Side::Client), (SERVER_STATES, Side::Server)];
                let (_, side) = sides.into_iter().find(|(states, _)| states.contains(&state))?;
                return Some((CmTransition::RejectSent { reason, private_data }, Some(side)));
            }
            (point::NO_LISTENER, _) => {
                let index = self.posted.iter().rposition(|&(client, _)| client == record.remote_id)?;
                let (_, reason) = self.posted.remove(index)?;
                return Some((CmTransition::RejectSent { reason, private_data }, Some(Side::Server)));
            }
            (point::POST_REJ, _) => {
                if self.posted.len() == POSTED_LIMIT {
                    self.posted.pop_front();
                }
                self.posted.push_back((record.remote_id, reason));
                return None;
            }
            _ => return None,
        };
        Some((transition, None))
    }
}

fn device<'a>(
    record: &CmRecord,
    transition: &CmTransition,
    selection: &'a mut Selection,
) -> Option<&'a Device> {
    if record.device[0] != 0 {
        return selection.find(&text(&record.device));
    }
    // A trace event names no device. On RoCE its address does; elsewhere that is IPoIB's, or the interface's.
    let local = socket(&record.local).filter(|_| record.is_traced != 0).map(|local| local.address);
    let has_address = |device: &&Device| {
        device.ports.iter().flat_map(|port| &port.gids).any(|gid| Some(gid.address) == local)
    };
    let is_roce = |device: &Device| !device.is_iwarp && device.ports.iter().all(|port| port.is_ethernet);
    let devices = || selection.devices.iter();
    let traced = devices()
        .find(has_address)
        .or(devices().find(|device| local.is_some() && (selection.takes_all || !is_roce(device))));
    // An address that does not resolve has led to no device.
    traced.or(devices().next().filter(|_| *transition == CmTransition::Unreachable))
}
