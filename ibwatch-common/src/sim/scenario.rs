//! What to simulate, as plain data.

use alloc::{vec, vec::Vec};
use core::net::Ipv4Addr;

use super::{
    fault::{Fault, Loss},
    job::Job,
    machines::Machines,
};
use crate::wire::Operation;

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub topology: Topology,
    pub hosts: usize,
    /// Of the first hosts. The others have the one that [`address`](super::address) gives them.
    pub addresses: Vec<Ipv4Addr>,
    /// Whose ports the first hosts are.
    pub machines: Option<Machines>,
    /// Connections from one host to another. On each, only the first host makes requests.
    pub qps_per_link: usize,
    /// Whether the job waits for a CM handshake on each connection. No loss or fault touches these.
    pub handshakes: bool,
    pub first_psn: FirstPsn,
    pub source_ports: SourcePorts,
    /// Whether each QP counts its packets in the IP identification, or leaves it 0.
    pub ip_ids: bool,
    pub workload: Workload,
    /// On disjoint hosts. If there are any, they take the place of the topology, and of the workload
    /// but for its `mtu` and `in_flight`.
    pub jobs: Vec<Job>,
    pub recovery: Recovery,
    pub acks: Acks,
    pub retry: Retry,
    /// One way, between the point of capture and any requester.
    pub requester_delay: u64,
    /// One way. The round trip seen at the point is twice this, plus the time to send the response.
    pub responder_delay: u64,
    /// Behind the point of capture a frame takes up to this much longer, and one in 200 up to
    /// twenty times as much. None overtakes another.
    pub delay_noise: u64,
    /// The rate at which each host sends. The fabric queues only for a [`Fault::Incast`].
    pub megabits_per_second: u64,
    pub losses: Vec<Loss>,
    pub faults: Vec<Fault>,
    pub snap_length: usize,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 0,
            topology: Topology::Pair,
            hosts: 2,
            addresses: Vec::new(),
            machines: None,
            qps_per_link: 1,
            handshakes: false,
            first_psn: FirstPsn::Zero,
            source_ports: SourcePorts::Derived,
            ip_ids: true,
            workload: Workload::default(),
            jobs: Vec::new(),
            recovery: Recovery::GoBackN,
            acks: Acks::EveryMessage,
            retry: Retry::default(),
            requester_delay: MICROSECOND,
            responder_delay: 5 * MICROSECOND,
            delay_noise: 0,
            megabits_per_second: 100_000,
            losses: Vec::new(),
            faults: Vec::new(),
            snap_length: 128,
        }
    }
}

impl Scenario {
    pub fn pair() -> Self {
        Self::default()
    }

    /// With a host for each port of the machines.
    pub fn on(machines: Machines) -> Self {
        let hosts = machines.count * machines.ports;
        let addresses = (0..hosts).map(|host| machines.address(host)).collect();
        Self { hosts, addresses, machines: Some(machines), ..Self::default() }
    }

    pub fn ring(hosts: usize) -> Self {
        Self { topology: Topology::Ring, hosts, ..Self::default() }
    }

    pub fn all_to_all(hosts: usize) -> Self {
        Self { topology: Topology::AllToAll, hosts, ..Self::default() }
    }

    pub fn incast(hosts: usize) -> Self {
        Self { topology: Topology::Incast, hosts, ..Self::default() }
    }
}

/// Which hosts make requests of which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Host 0 of host 1.
    Pair,
    /// Each of the next.
    Ring,
    AllToAll,
    /// All others of host 0.
    Incast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstPsn {
    Zero,
    Random,
    /// At most 32 before the wrap.
    NearWrap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourcePorts {
    /// From the two QP numbers, as Linux does it.
    Derived,
    /// For each QP and direction.
    Random,
    Single,
    PerPacket,
    /// Random, and the requester takes another at each timeout to find a new path.
    Repathing,
}

/// In each step, every connection posts the same messages.
#[derive(Clone, Debug)]
pub struct Workload {
    pub steps: u64,
    /// From the start of one step to that of the next.
    pub period: u64,
    /// Each connection posts up to this long after its step starts. At 0, they are in lockstep.
    pub jitter: u64,
    /// Whether a host's step also waits for the messages of the step before from all its senders.
    pub collective: bool,
    /// For each connection and step.
    pub messages: u64,
    /// Taken in turn: any of write, send, read and fetch-add.
    pub operations: Vec<Operation>,
    /// Bytes in a message. A fetch-add has 8.
    pub size: u32,
    pub mtu: u32,
    /// The most messages that a connection has begun to send and not completed.
    pub in_flight: u64,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            steps: 10,
            period: MILLISECOND,
            jitter: 0,
            collective: false,
            messages: 1,
            operations: vec![Operation::Write],
            size: 4096,
            mtu: 1024,
            in_flight: 16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// The responder NAKs a gap once and drops what follows. The requester resends all from there.
    GoBackN,
    /// Both ends keep what follows a gap. One gap after another gets a NAK and is filled.
    SelectiveRepeat,
    /// Requests are overtaken by others up to `depth` PSNs later. The responder keeps them and
    /// never NAKs, so a lost request costs a timeout, after which the requester goes back.
    Spraying { depth: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    EveryMessage,
    /// One ACK for this many messages, or `delay` after the first of them.
    Coalesced {
        messages: u32,
        delay: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub timeout: u64,
    /// Whether the timeout doubles with each retry.
    pub doubling: bool,
    /// Retries without progress. At the timeout after the last, the QP gives up.
    pub count: u32,
}

impl Default for Retry {
    /// A common choice: 4.096 µs × 2^14, about 67 ms, and seven retries.
    fn default() -> Self {
        Self { timeout: 4096 << 14, doubling: false, count: 7 }
    }
}
