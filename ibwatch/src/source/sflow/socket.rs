//! The live source: a UDP socket.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Result, anyhow};
use ibwatch_common::layout::{Prefix, Settings};
use rustix::net::sockopt;

use super::collector::{Collector, Received};
use crate::{
    model::{Clock, Expiry, Moment, Sink, SourceStats, Vantage, VantageKind},
    source::{Source, clock, replay::Replay},
};

/// The kernel's usual buffer holds about a hundred datagrams, which is 3 ms at 200,000 samples a second.
const BUSY_PERIOD: Duration = Duration::from_millis(1);
const IDLE_PERIOD: Duration = Duration::from_millis(10);
const BUFFER_BYTES: usize = 8 << 20;
/// So that a flood holds up nothing else.
const BATCH_LIMIT: usize = 8192;

pub struct SflowSource {
    socket: UdpSocket,
    address: SocketAddr,
    buffer: Vec<u8>,
    collector: Collector,
    parser: Replay,
    started: u64,
    now: u64,
    clock: Clock,
    is_busy: bool,
}

impl SflowSource {
    pub fn listen(address: SocketAddr, allowed: &[Prefix], settings: Settings) -> Result<Self> {
        let socket = UdpSocket::bind(address).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "stop the collector that has the port, or choose another with --sflow ADDR:PORT"
                }
                io::ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "give --sflow an address of this host",
            };
            anyhow!("cannot receive sFlow on {address}: {error}; {remedy}")
        })?;
        socket.set_nonblocking(true)?;
        // Without `CAP_NET_ADMIN`, the kernel grants no more than `net.core.rmem_max`.
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES))?;
        let (address, started) = (socket.local_addr()?, clock::steady());
        Ok(Self {
            socket,
            address,
            buffer: vec![0; u16::MAX.into()],
            collector: Collector::new(allowed),
            parser: Replay::new(settings),
            started,
            now: started,
            clock: clock::wall(),
            is_busy: false,
        })
    }

    pub fn vantage(&self) -> Vantage {
        Vantage::new(VantageKind::Sflow, self.address.to_string())
    }
}

impl Source for SflowSource {
    fn poll_period(&self) -> Option<Duration> {
        Some(if self.is_busy { BUSY_PERIOD } else { IDLE_PERIOD })
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        Ok(Some(u64::MAX))
    }

    /// A datagram has the time at which it is read. Agents hold samples back for up to a second anyway.
    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        (self.clock, self.now, self.is_busy) = (clock::wall(), self.now.max(until), false);
        for _ in 0..BATCH_LIMIT {
            let Ok((length, sender)) = self.socket.recv_from(&mut self.buffer) else { break };
            let received =
                Received { sender: sender.ip().into(), bytes: &self.buffer[..length], is_cut: false };
            self.collector.datagram(received, self.clock.at(self.now), &mut self.parser, sink);
            self.is_busy = true;
        }
    }

    fn collect(&mut self, _: Sink<'_>) -> SourceStats {
        let (totals, sflow) = (self.parser.totals(), Some(self.collector.stats()));
        SourceStats { totals, sflow, duration: self.now - self.started, ..SourceStats::default() }
    }

    fn expire(&mut self, _: Expiry<'_>) {
        self.collector.expire(self.now);
    }
}
