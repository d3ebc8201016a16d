//! A device's QPs and their owners, from RDMA netlink: what `rdma resource show qp` prints.

mod dump;
mod owners;
#[cfg(test)]
mod tests;

use std::io;

use dump::{Dumps, Exchange, key, number};
use foldhash::HashMap;
use ibwatch_common::wire::{Address, Psn};
use netlink_sys::protocols::NETLINK_RDMA;
use owners::Owners;

use super::sockaddr::socket;
use crate::{
    model::host::{Peer, QpReading, QpState, QpType, QueuePair},
    source::netlink::{attribute, exchange},
};

/// If it `infers_owners`, a QP whose thread has ended is put down to the process that has its verbs context.
pub fn queue_pairs(device: &str, infers_owners: bool) -> io::Result<Vec<QpReading>> {
    list(&|request| exchange(NETLINK_RDMA, request), device, infers_owners)
}

/// Whether a device is seen only from its own network namespace.
pub fn is_exclusive() -> io::Result<bool> {
    let settings = dump::system(&|request| exchange(NETLINK_RDMA, request))?;
    Ok(attribute(&settings, key::IS_SHARED) == Some(vec![0]))
}

fn list(exchange: Exchange<'_>, device: &str, infers_owners: bool) -> io::Result<Vec<QpReading>> {
    let dumps = Dumps::of(exchange, device)?;
    // A QP does not name its peer's address, but the connection manager's entry for it does.
    let peer =
        |id: &Vec<u8>| Some((number(id, key::LOCAL_QP)?, socket(&attribute(id, key::DESTINATION)?)?.address));
    let peers: HashMap<u32, Address> =
        dumps.table(dump::CM_IDS).unwrap_or_default().iter().filter_map(peer).collect();
    let entries = dumps.table(dump::QPS)?;
    let mut owners = Owners::default();
    if infers_owners {
        owners.infer(&entries, &dumps);
    }
    let queue_pair = |entry: &Vec<u8>| {
        let byte = |kind| attribute(entry, kind)?.first().map(|&byte| u32::from(byte));
        let (qp, owner) = (number(entry, key::LOCAL_QP)?, owners.of(entry));
        let kind = QpType::of(byte(key::TYPE)?, owner.as_ref())?;
        let facts = QueuePair {
            device: device.to_owned(),
            port: number(entry, key::PORT),
            qp,
            kind,
            state: byte(key::STATE).and_then(|state| QpState::from_repr(state as usize)),
            owner,
            peer: Peer {
                address: peers.get(&qp).copied(),
                qp: number(entry, key::REMOTE_QP).filter(|&qp| qp != 0),
            },
            ..QueuePair::default()
        };
        let psns = [key::SEND_PSN, key::RECEIVE_PSN].map(|way| number(entry, way).map(Psn::new));
        let psns = [0, 1].map(|way| psns[way].filter(|_| kind.has_psns()[way]));
        Some(QpReading { facts, psns, ..QpReading::default() })
    };
    Ok(entries.iter().filter_map(queue_pair).collect())
}
