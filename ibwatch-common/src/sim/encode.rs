//! Turns a captured packet into a frame.

use alloc::vec::Vec;

use super::{
    message::{Message, Messages},
    network,
    packet::{Body, Cm, Packet},
    scenario::Scenario,
    topology::Pair,
};
use crate::{
    build::{self, Append, Datagram, Handshake, Path},
    wire::{
        Header, Opcode, Psn,
        mad::MAD_SIZE,
        network::{Ethernet, Ipv4, Udp},
        transport::{Aeth, AtomicAckEth, AtomicEth, ICRC_SIZE, ImmDt, Reth},
    },
};

/// An ACK that gives no credit information.
const ACK: u8 = 0x1f;
const SEQUENCE_NAK: u8 = 0x60;
const SERVER_PORT: u16 = 18515;

/// Each connection has a memory region of its own: a counter, and after it one buffer.
const COUNTER_ADDRESS: u64 = 0x7f00_0000_0000;
const BUFFER_ADDRESS: u64 = COUNTER_ADDRESS + 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub time: u64,
    /// Cut to the snap length.
    pub bytes: Vec<u8>,
    /// On the wire, without the frame check sequence.
    pub length: usize,
    /// Hosts.
    pub source: usize,
    pub destination: usize,
    /// It is lost behind the point of capture.
    pub is_dropped: bool,
}

/// The length of a frame, which the network needs whether or not the frame is ever built.
pub fn length(body: &Body, messages: &Messages) -> u16 {
    let data = |opcode, psn| (opcode, payload(opcode, psn, &messages.at(psn), messages));
    let (opcode, payload) = match *body {
        Body::Request(request) => data(messages.on_the_wire(request.opcode), request.psn),
        Body::Response(response) => data(response.opcode, response.psn),
        Body::Cm { .. } => (Opcode::UD | Opcode::SEND_ONLY, MAD_SIZE as u32),
    };
    let headers = Ethernet::SIZE + Ipv4::SIZE + Udp::SIZE + u32::from(Opcode(opcode).shape().payload);
    (headers + payload.next_multiple_of(4) + ICRC_SIZE) as u16
}

fn payload(opcode: u8, psn: u64, message: &Message, messages: &Messages) -> u32 {
    match opcode {
        Opcode::READ_REQUEST | Opcode::FETCH_ADD | Opcode::ACKNOWLEDGE | Opcode::ATOMIC_ACKNOWLEDGE => 0,
        _ => messages.bytes(message, psn, 1),
    }
}

/// `restarts` counts the job's restarts so far.
pub fn frame(
    packet: &Packet,
    time: u64,
    pair: &Pair,
    restarts: u32,
    scenario: &Scenario,
    messages: &Messages,
) -> Frame {
    let (from, to) = network::ends(pair, &packet.body);
    let start = |opcode, psn: u64| build::Packet::new(opcode, to.qp, pair.first_psn.plus(psn as i32));
    let transport = match packet.body {
        Body::Request(request) => {
            let (opcode, psn, message) = (request.opcode, request.psn, messages.at(request.psn));
            let (region, rkey) = ((packet.connection as u64) << 33, pair.responder.qp << 8);
            let remote_address = region + BUFFER_ADDRESS + u64::from(messages.offset(&message, psn));
            let immediate = if messages.on_the_wire(opcode) == opcode { 0 } else { ImmDt::SIZE };
            let bth = start(messages.on_the_wire(opcode), psn).asking_for_ack(request.asks_for_ack);
            match opcode {
                Opcode::WRITE_FIRST | Opcode::WRITE_ONLY => {
                    bth.and(&Reth { remote_address, rkey, length: message.size })
                }
                Opcode::READ_REQUEST => {
                    let length = messages.bytes(&message, psn, request.psns.into());
                    bth.and(&Reth { remote_address, rkey, length })
                }
                Opcode::FETCH_ADD => bth.and(&AtomicEth {
                    remote_address: region + COUNTER_ADDRESS,
                    rkey,
                    operand: 1,
                    compare: 0,
                }),
                _ => bth,
            }
            .and_zeros(immediate + payload(opcode, psn, &message, messages))
        }
        Body::Response(response) => {
            let (opcode, psn, message) = (response.opcode, response.psn, messages.at(response.psn));
            let aeth = Aeth { syndrome: if response.nak { SEQUENCE_NAK } else { ACK }, msn: response.msn };
            let bth = start(opcode, psn);
            match opcode {
                Opcode::READ_MIDDLE => bth,
                Opcode::ATOMIC_ACKNOWLEDGE => {
                    bth.and(&aeth).and(&AtomicAckEth { original: messages.rank(&message) })
                }
                _ => bth.and(&aeth),
            }
            .and_zeros(payload(opcode, psn, &message, messages))
        }
        Body::Cm { message, psn } => datagram(message, pair, restarts, scenario).packet(Psn::new(psn)),
    };
    let mut path = Path::new(from.address, to.address);
    // The path counts up before it builds.
    (path.source_port, path.ip_id) = (packet.source_port, packet.ip_id.wrapping_sub(1));
    let bytes = path.roce_cut(&transport, scenario.snap_length);
    Frame {
        time,
        bytes,
        length: packet.length.into(),
        source: from.host,
        destination: to.host,
        is_dropped: false,
    }
}

fn datagram(message: Cm, pair: &Pair, restarts: u32, scenario: &Scenario) -> Datagram {
    let mut handshake = Handshake::new(pair.requester.qp, pair.responder.qp, SERVER_PORT);
    let Handshake { req, rep, transaction_id } = &mut handshake;
    // A new job may get the old QP numbers, but not the old communication IDs.
    req.sender_id ^= restarts << 24;
    rep.sender_id ^= restarts << 24;
    (rep.receiver_id, *transaction_id) = (req.sender_id, req.sender_id.into());
    (req.starting_psn, rep.starting_psn) = (pair.first_psn.get(), pair.first_psn.get());
    let path = Path::new(pair.requester.address, pair.responder.address);
    (req.local_gid, req.remote_gid, req.traffic_class) = (path.source, path.destination, path.traffic_class);
    let depth = scenario.workload.in_flight.min(u8::MAX.into()) as u8;
    (req.initiator_depth, rep.responder_resources) = (depth, depth);
    req.path_mtu = (scenario.workload.mtu / 128).ilog2() as u8;
    req.ack_timeout = (scenario.retry.timeout / 4096).max(2).ilog2() as u8;
    req.retry_count = scenario.retry.count.min(7) as u8;
    match message {
        Cm::Req => handshake.req(),
        Cm::Rep => handshake.rep(),
        Cm::Rtu => handshake.rtu(),
    }
}
