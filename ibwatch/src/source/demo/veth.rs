//! The demo's veth pair, and the thread that plays frames into it.

use std::{
    os::fd::OwnedFd,
    sync::mpsc::{self, RecvTimeoutError},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
};
use rustix::{
    net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socket_with},
    thread::UnshareFlags,
};

use super::fabric::Fabric;
use crate::{
    model::{Moment, Sink, SourceStats},
    source::{
        Source, clock,
        netlink::{Link, request},
    },
};

/// The end that the probe watches.
pub const NEAR: &str = "demo0";
const FAR: &str = "demo1";

/// Moves this thread to a network namespace of its own, which ends with the process, and makes the pair there.
pub fn create() -> Result<()> {
    #[expect(unsafe_code, reason = "a system call")]
    // SAFETY: only unsharing the table of file descriptors can invalidate what other threads hold.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
        .context("cannot make a network namespace")?;

    let named = |name: &str| {
        let mut message = LinkMessage::default();
        message.attributes.push(LinkAttribute::IfName(name.to_owned()));
        message
    };
    let mut pair = named(NEAR);
    let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(named(FAR))));
    pair.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]));
    request(RouteNetlinkMessage::NewLink(pair), NLM_F_CREATE).context("cannot make a veth pair")?;
    for name in [NEAR, FAR] {
        let mut up = named(name);
        (up.header.flags, up.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        request(RouteNetlinkMessage::SetLink(up), 0).with_context(|| format!("cannot bring {name} up"))?;
    }
    Ok(())
}

#[expect(unsafe_code, reason = "no library has the address type of packet sockets")]
fn packet_socket(interface: &str) -> Result<OwnedFd> {
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: 0,
        sll_ifindex: Link::named(interface)?.index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the pointer and the size describe `address`, which is a valid socket address.
    let address = unsafe {
        rustix::net::SocketAddrAny::read((&raw const address).cast(), size_of_val(&address) as u32)
    };
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

/// Plays the fabric until it is stopped. It has no inputs of its own: its frames reach the probe.
pub struct Sender {
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Sender {
    pub fn start(fabric: Fabric) -> Result<Self> {
        let (near, far) = (packet_socket(NEAR)?, packet_socket(FAR)?);
        let (keep_going, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("fabric".into()).spawn(move || {
            crate::privileges::drop_all();
            let start = Instant::now();
            for frame in fabric {
                let wait = Duration::from_nanos(frame.time).saturating_sub(start.elapsed());
                if stopped.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
                    break;
                }
                // A frame that finds no room is lost, as on any wire.
                let _ = send(if frame.is_outgoing { &near } else { &far }, &frame.bytes, SendFlags::empty());
            }
        })?;
        Ok(Self { running: Some((keep_going, thread)) })
    }
}

impl Source for Sender {
    fn poll_period(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    fn now(&self) -> Moment {
        clock::wall().at(clock::steady())
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        Ok(Some(u64::MAX))
    }

    fn emit_before(&mut self, _: u64, _: Sink<'_>) {}

    fn collect(&mut self, _: Sink<'_>) -> SourceStats {
        SourceStats::default()
    }

    fn stop(&mut self) {
        if let Some((keep_going, thread)) = self.running.take() {
            drop(keep_going);
            let _ = thread.join();
        }
    }
}
