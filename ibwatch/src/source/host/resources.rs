//! A device's QPs and their owners, from RDMA netlink: what `rdma resource show qp` prints.

use std::{fs, io};

use foldhash::HashMap;
use ibwatch_common::wire::{Address, Psn};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use netlink_sys::protocols::NETLINK_RDMA;

use super::sockaddr::socket;
use crate::{
    model::host::{Owner, Peer, QpReading, QpState, QpType, QueuePair},
    source::{
        netlink::{attribute, exchange},
        sysfs::{read, text},
    },
};

// From `rdma_netlink.h`.
const NLDEV: u16 = 5 << 10;
const GET_DEVICES: u16 = 1;
const GET_QPS: u16 = 10;
const GET_CM_IDS: u16 = 11;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;
const QPS: u16 = 19;
const LOCAL_QP: u16 = 21;
const REMOTE_QP: u16 = 22;
const RECEIVE_PSN: u16 = 23;
const SEND_PSN: u16 = 24;
const TYPE: u16 = 26;
const STATE: u16 = 27;
const PID: u16 = 28;
const MODULE: u16 = 29;
const CM_IDS: u16 = 30;
const DESTINATION: u16 = 34;

pub fn queue_pairs(device: &str) -> io::Result<Vec<QpReading>> {
    let is_named = |reply: &&Vec<u8>| attribute(reply, DEVICE_NAME).is_some_and(|name| text(&name) == device);
    let index = dump(GET_DEVICES, None)?.iter().find(is_named).and_then(|reply| number(reply, DEVICE_INDEX));
    let index = index.ok_or(io::ErrorKind::NotFound)?;

    // A QP does not name its peer's address, but the connection manager's entry for it does.
    let peer = |id: &Vec<u8>| Some((number(id, LOCAL_QP)?, socket(&attribute(id, DESTINATION)?)?.address));
    let peers: HashMap<u32, Address> =
        table(GET_CM_IDS, index, CM_IDS).unwrap_or_default().iter().filter_map(peer).collect();
    let mut owners = HashMap::default();
    let mut queue_pair = |entry: &Vec<u8>| {
        let byte = |kind| attribute(entry, kind)?.first().map(|&byte| u32::from(byte));
        let qp = number(entry, LOCAL_QP)?;
        let owner = match number(entry, PID) {
            Some(thread) => owners.entry(thread).or_insert_with(|| process_of(thread)).clone(),
            None => attribute(entry, MODULE).map(|name| Owner::new(text(&name), None)),
        };
        let facts = QueuePair {
            device: device.to_owned(),
            port: number(entry, PORT),
            qp,
            kind: QpType::from_number(byte(TYPE)?)?,
            state: byte(STATE).and_then(|state| QpState::from_repr(state as usize)),
            owner,
            peer: Peer {
                address: peers.get(&qp).copied(),
                qp: number(entry, REMOTE_QP).filter(|&qp| qp != 0),
            },
            ..QueuePair::default()
        };
        let psns = [SEND_PSN, RECEIVE_PSN].map(|kind| number(entry, kind).map(Psn::new));
        Some(QpReading { facts, psns, acknowledged: None })
    };
    Ok(table(GET_QPS, index, QPS)?.iter().filter_map(&mut queue_pair).collect())
}

/// The kernel names the thread that made the QP, which in NCCL is not the main one.
fn process_of(thread: u32) -> Option<Owner> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())?;
    Some(Owner::new(read(format!("/proc/{pid}/comm"))?, Some(pid)))
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    attribute(attributes, kind)?.try_into().ok().map(u32::from_ne_bytes)
}

/// The entries of the nested attribute `kind`, over all replies.
fn table(command: u16, device: u32, kind: u16) -> io::Result<Vec<Vec<u8>>> {
    let mut entries = Vec::new();
    for nested in dump(command, Some(device))?.iter().filter_map(|reply| attribute(reply, kind)) {
        entries.extend(NlasIterator::new(&nested).map_while(Result::ok).map(|entry| entry.value().to_vec()));
    }
    Ok(entries)
}

fn dump(command: u16, device: Option<u32>) -> io::Result<Vec<Vec<u8>>> {
    const HEADER_SIZE: usize = 16;
    let mut bytes = vec![0; HEADER_SIZE];
    if let Some(index) = device {
        bytes.extend([8, DEVICE_INDEX].into_iter().flat_map(u16::to_ne_bytes).chain(index.to_ne_bytes()));
    }
    let length = bytes.len() as u32;
    let mut header = NetlinkBuffer::new(&mut bytes);
    header.set_length(length);
    header.set_message_type(NLDEV | command);
    header.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    exchange(NETLINK_RDMA, &bytes)
}
