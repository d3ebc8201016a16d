//! Filters on a `clsact` qdisc, for a kernel without TCX.
//!
//! A filter outlives a process that is killed. So each instance marks its filters with a number that
//! it holds through an abstract socket, which the kernel frees however the process ends. A filter
//! whose number nobody holds is stale, and the next instance removes it.

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixDatagram},
};

use anyhow::{Context, Result, bail};
use aya::programs::{
    TcAttachType,
    tc::{NlOptions, TcAttachOptions},
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, Parseable};
use netlink_packet_route::{
    RouteNetlinkMessage,
    tc::{TcAttribute, TcHandle, TcHeader, TcMessage, TcMessageBuffer},
};

use crate::source::netlink::{attribute, request};

/// The upper half of our filters' handles; the lower is the instance's number.
const HANDLE_MAJOR: u16 = 0x1b3a;
const INSTANCE_LIMIT: u16 = 16;

const QDISC_HANDLE: TcHandle = TcHandle { major: 0xffff, minor: 0 };
const QDISC_PARENT: TcHandle = TcHandle { major: 0xffff, minor: 0xfff1 };
const FILTER_PARENTS: [TcHandle; 2] =
    [TcHandle { major: 0xffff, minor: 0xfff2 }, TcHandle { major: 0xffff, minor: 0xfff3 }];

pub struct Qdisc {
    interface: i32,
    instance: u16,
    _claim: UnixDatagram,
    /// An instance of ibwatch added it, so the last one to leave removes it.
    is_ours: bool,
}

impl Qdisc {
    pub fn prepare(interface: i32) -> Result<Self> {
        let mut is_ours = false;
        for filter in filters(interface).into_iter().filter(|filter| filter.handle.major == HANDLE_MAJOR) {
            is_ours = true;
            if claim(interface, filter.handle.minor).is_some() {
                let mut message = TcMessage::default();
                message.header = filter;
                request(RouteNetlinkMessage::DelTrafficFilter(message), 0)
                    .context("cannot remove the filter of a killed ibwatch")?;
            }
        }
        let (instance, claim) = (1..=INSTANCE_LIMIT)
            .find_map(|instance| Some((instance, claim(interface, instance)?)))
            .with_context(|| format!("{INSTANCE_LIMIT} instances of ibwatch watch it already; stop one"))?;

        match request(RouteNetlinkMessage::NewQueueDiscipline(clsact(interface)), NLM_F_CREATE | NLM_F_EXCL) {
            Ok(_) => is_ours = true,
            Err(error) if error.raw_os_error() != Some(libc::EEXIST) => {
                bail!("cannot add a clsact qdisc: {error}; it takes CAP_NET_ADMIN and the module sch_ingress")
            }
            Err(_) if has_ingress_qdisc(interface) => {
                bail!(
                    "its ingress qdisc has no hook for outgoing frames; replace it with a clsact qdisc, which takes the same filters"
                )
            }
            Err(_) => {}
        }
        Ok(Self { interface, instance, _claim: claim, is_ours })
    }

    /// Among BPF filters of one priority the newest runs first, so even priority 1 can be got ahead of,
    /// as Cilium's must be. A filter of another kind does not share its priority.
    pub fn ahead_of_all(&self, direction: TcAttachType) -> TcAttachOptions {
        let first = in_order(self.interface, direction).find(|filter| filter.handle.major != HANDLE_MAJOR);
        self.at(first.map_or(0, |filter| ((filter.info >> 16) as u16).saturating_sub(1).max(1)))
    }

    pub fn anywhere(&self) -> TcAttachOptions {
        self.at(0)
    }

    /// Whether only other instances of ibwatch come before our filter.
    pub fn is_first(&self, direction: TcAttachType) -> bool {
        let mut ours =
            in_order(self.interface, direction).take_while(|filter| filter.handle.major == HANDLE_MAJOR);
        ours.any(|filter| filter.handle.minor == self.instance)
    }

    /// For 0, the kernel picks a late priority.
    fn at(&self, priority: u16) -> TcAttachOptions {
        let handle = aya::programs::tc::TcHandle::new(HANDLE_MAJOR, self.instance);
        TcAttachOptions::Netlink(NlOptions { priority, handle, ..NlOptions::default() })
    }
}

impl Drop for Qdisc {
    fn drop(&mut self) {
        if self.is_ours && filters(self.interface).is_empty() {
            // It fails if the interface has gone, and the qdisc with it.
            let _ = request(RouteNetlinkMessage::DelQueueDiscipline(clsact(self.interface)), 0);
        }
    }
}

/// Abstract sockets belong to the network namespace, as interface indexes do.
fn claim(interface: i32, instance: u16) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("ibwatch/{interface}/{instance}")).ok()?)
        .ok()
}

fn clsact(interface: i32) -> TcMessage {
    let mut message = TcMessage::with_index(interface);
    (message.header.handle, message.header.parent) = (QDISC_HANDLE, QDISC_PARENT);
    message.attributes.push(TcAttribute::Kind("clsact".to_owned()));
    message
}

/// The headers and attributes of a dump's entries.
fn dump(message: RouteNetlinkMessage) -> impl Iterator<Item = (TcHeader, Vec<u8>)> {
    request(message, NLM_F_DUMP).unwrap_or_default().into_iter().filter_map(|reply| {
        let entry = TcMessageBuffer::new_checked(&reply).ok()?;
        Some((TcHeader::parse(&entry).ok()?, entry.payload().to_vec()))
    })
}

fn filters(interface: i32) -> Vec<TcHeader> {
    [TcAttachType::Ingress, TcAttachType::Egress]
        .into_iter()
        .flat_map(|direction| in_order(interface, direction))
        .collect()
}

/// As they run. The dump also has an entry without a handle for each priority.
fn in_order(interface: i32, direction: TcAttachType) -> impl Iterator<Item = TcHeader> {
    let mut message = TcMessage::with_index(interface);
    message.header.parent = FILTER_PARENTS[usize::from(direction == TcAttachType::Egress)];
    let headers = dump(RouteNetlinkMessage::GetTrafficFilter(message)).map(|(header, _)| header);
    headers.filter(|header| header.handle != TcHandle::UNSPEC)
}

fn has_ingress_qdisc(interface: i32) -> bool {
    dump(RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default())).any(|(header, attributes)| {
        header.index == interface
            && attribute(&attributes, libc::TCA_KIND).is_some_and(|kind| kind.starts_with(b"ingress"))
    })
}
