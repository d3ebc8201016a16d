//! Reads the kernel's numbers in the host probe's records.

use ibwatch_common::{
    host::{CmRecord, Path, QpRecord, point},
    layout::{Settings, Transport},
    wire::{Address, cm},
};

use crate::{
    model::{
        host::{CmEvent, CmStep, Observation, Owner, Peer, QpState, QpType, QueuePair, Socket},
        management::Side,
    },
    source::{
        host::{
            Timed,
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

/// `enum ib_qp_attr_mask`.
mod mask {
    pub const STATE: u32 = 1 << 0;
    pub const PATH: u32 = 1 << 7;
    pub const MTU: u32 = 1 << 8;
    pub const TIMEOUT: u32 = 1 << 9;
    pub const RETRIES: u32 = 1 << 10;
    pub const REMOTE_QP: u32 = 1 << 20;
}

/// The values of `enum ib_cm_state` in which each side can send a REJ.
const CLIENT_STATES: [u32; 4] = [2, 5, 7, 8];
const SERVER_STATES: [u32; 4] = [3, 4, 6, 9];
const HAS_GRH: u8 = 1;
/// How many posted REJs are remembered. Each is asked for at once, by the thread that posted it.
const POSTED_LIMIT: usize = 256;

pub struct Decoder {
    devices: Vec<Device>,
    settings: Settings,
    /// The latest REJs: whose request each answered, and the reason.
    posted: std::collections::VecDeque<([u8; 4], u16)>,
}

impl Decoder {
    pub fn new(devices: &[Device], settings: &Settings) -> Self {
        Self { devices: devices.to_vec(), settings: *settings, posted: std::collections::VecDeque::new() }
    }

    /// None for what is of no interest, or on a device that is not being watched.
    pub fn decode(&mut self, bytes: &[u8]) -> Option<Timed> {
        if let Ok(record) = bytemuck::try_pod_read_unaligned::<CmRecord>(bytes) {
            return Some((record.time, Observation::Connection(self.connection(&record)?)));
        }
        let record = bytemuck::try_pod_read_unaligned::<QpRecord>(bytes).ok()?;
        let qp = queue_pair(&record, self.device(&record.device)?)?;
        Some((
            record.time,
            if record.is_destroyed == 0 { Observation::Modified(qp) } else { Observation::Destroyed(qp) },
        ))
    }

    fn device(&self, name: &[u8]) -> Option<&Device> {
        let name = text(name);
        self.devices.iter().find(|device| device.name == name)
    }

    fn connection(&mut self, record: &CmRecord) -> Option<CmEvent> {
        let (step, side) = self.step(record)?;
        // An address that does not resolve has led to no device.
        let is_unbound = step == CmStep::Unreachable && record.device[0] == 0;
        let device = if is_unbound { self.devices.first() } else { self.device(&record.device) }?;
        let (local, remote) = if record.id == 0 {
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
        let names_qp = matches!(step, CmStep::RequestReceived | CmStep::ReplyReceived | CmStep::Established);
        self.settings.admits(local.address, remote.address).then(|| CmEvent {
            id: Some(record.id).filter(|&id| id != 0),
            side,
            device: device.name.clone(),
            transport: if device.is_iwarp { Transport::Tcp } else { Transport::Bth },
            local,
            remote,
            qp: Some(record.qp).filter(|&qp| qp != 0),
            remote_qp: Some(record.remote_qp).filter(|&qp| qp != 0 && names_qp),
            service_id: Some(u64::from_be_bytes(record.service_id)).filter(|&id| id != 0 && !device.is_iwarp),
            comm_ids: [record.local_id, record.remote_id].map(of_cm),
            step,
        })
    }

    fn step(&mut self, record: &CmRecord) -> Option<(CmStep, Option<Side>)> {
        let reason = record.status as u16;
        let private_data = record.data.get(..record.data_length as usize).unwrap_or_default().to_vec();
        let step = match (record.point, record.event) {
            (point::SEND_REQ, _) => CmStep::RequestSent,
            (point::SEND_RTU, _) => CmStep::Confirmed,
            (point::DESTROY, _) => CmStep::Destroyed,
            (point::REJECT, _) => CmStep::RejectSent { reason, private_data },
            (point::EVENT, event::CONNECT_REQUEST) => CmStep::RequestReceived,
            (point::EVENT, event::CONNECT_RESPONSE) => CmStep::ReplyReceived,
            (point::EVENT, event::ESTABLISHED) => CmStep::Established,
            (point::EVENT, event::DISCONNECTED) => CmStep::Disconnected,
            (point::EVENT, event::REJECTED) => CmStep::RejectReceived { reason, private_data },
            (point::EVENT, event::ADDR_ERROR | event::ROUTE_ERROR | event::UNREACHABLE) => {
                CmStep::Unreachable
            }
            (point::SEND_REJ, state) => {
                let sides = [(CLIENT_STATES, Side::Client), (SERVER_STATES, Side::Server)];
                let (_, side) = sides.into_iter().find(|(states, _)| states.contains(&state))?;
                return Some((CmStep::RejectSent { reason, private_data }, Some(side)));
            }
            (point::NO_LISTENER, _) => {
                let index = self.posted.iter().rposition(|&(client, _)| client == record.remote_id)?;
                let (_, reason) = self.posted.remove(index)?;
                return Some((CmStep::RejectSent { reason, private_data }, Some(Side::Server)));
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
        Some((step, None))
    }
}

fn queue_pair(record: &QpRecord, device: &Device) -> Option<QueuePair> {
    let sets = |attribute| record.mask & attribute != 0;
    let path = Some(&record.path).filter(|_| sets(mask::PATH));
    let routed = path.filter(|path| path.flags & HAS_GRH != 0);
    let owner = Owner { name: text(&record.owner), pid: Some(record.pid).filter(|&pid| pid != 0) };
    Some(QueuePair {
        device: device.name.clone(),
        port: Some(record.port).filter(|&port| port != 0),
        qp: record.qp,
        kind: QpType::from_number(record.qp_type)?,
        state: QpState::from_repr(record.state as usize).filter(|_| sets(mask::STATE)),
        closed: false,
        owner: Some(owner).filter(|owner| !owner.name.is_empty()),
        peer: Peer {
            address: path.and_then(destination),
            qp: sets(mask::REMOTE_QP).then_some(record.remote_qp),
        },
        gid: gid(record.path.local_gid),
        gid_index: routed.map(|path| path.gid_index),
        traffic_class: routed.map(|path| path.traffic_class),
        path_mtu: cm::path_mtu(record.mtu as u8).filter(|_| sets(mask::MTU)),
        ack_timeout_ns: (sets(mask::TIMEOUT) && (1..32).contains(&record.timeout))
            .then(|| cm::timeout(record.timeout)),
        retry_count: sets(mask::RETRIES).then_some(record.retries),
    })
}

fn destination(path: &Path) -> Option<Address> {
    if path.flags & HAS_GRH == 0 {
        (path.remote_lid != 0).then(|| Address::from_lid(path.remote_lid))
    } else {
        gid(path.remote_gid)
    }
}
