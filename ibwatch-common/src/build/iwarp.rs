//! iWARP byte streams, and the TCP segments that carry them.

use alloc::{vec, vec::Vec};

use super::{Append, Path};
use crate::wire::{
    Header,
    iwarp::{
        AtomicRequest, AtomicResponse, CRC_SIZE, Fpdu, MARKER_PERIOD, Marker, Mpa, ReadRequest, Tagged,
        Untagged, opcode,
    },
    network::{Tcp, ip_protocol},
};

/// An FPDU around `rest`, which starts with its [`Tagged`] or [`Untagged`] header. The CRC is left 0.
pub fn fpdu(opcode: u8, last: bool, rest: &[u8]) -> Vec<u8> {
    let header = Fpdu {
        length: 2 + rest.len() as u16,
        tagged: matches!(opcode, opcode::WRITE | opcode::READ_RESPONSE),
        last,
        ddp_version: 1,
        rdmap_version: 1,
        opcode,
        ..Fpdu::default()
    };
    let mut bytes = Vec::new().and(&header).and_bytes(rest);
    bytes.resize(bytes.len().next_multiple_of(4) + CRC_SIZE as usize, 0);
    bytes
}

/// One direction of an iWARP connection. Its methods give stream bytes, for [`Self::segment`] to send.
#[derive(Clone, Debug)]
pub struct TcpSender {
    pub path: Path,
    pub destination_port: u16,
    /// Of the next segment.
    pub sequence: u32,
    /// The most data in a tagged FPDU.
    pub fpdu_data: u32,
    /// Set to insert markers; it counts the stream bytes since the MPA frame.
    pub marked: Option<u32>,
    msn: [u32; 4],
}

impl TcpSender {
    /// The TCP checksum is left 0.
    pub fn segment(&mut self, payload: &[u8]) -> Vec<u8> {
        self.segment_with_flags(Tcp::ACK, payload)
    }

    pub fn segment_with_flags(&mut self, flags: u8, payload: &[u8]) -> Vec<u8> {
        let tcp = Tcp {
            source_port: self.path.source_port,
            destination_port: self.destination_port,
            sequence: self.sequence,
            header_words: 5,
            flags,
            window: u16::MAX,
            ..Tcp::default()
        };
        self.sequence = self.sequence.wrapping_add(payload.len() as u32);
        self.path.ip(ip_protocol::TCP, &Vec::new().and(&tcp).and_bytes(payload))
    }

    /// An untagged message of one FPDU.
    pub fn untagged(&mut self, opcode: u8, data: &[u8]) -> Vec<u8> {
        let queue = Fpdu { opcode, ..Fpdu::default() }.queue();
        let msn = &mut self.msn[queue as usize];
        *msn += 1;
        let ddp = Untagged { queue, msn: *msn, ..Untagged::default() };
        self.mark(fpdu(opcode, true, &Vec::new().and(&ddp).and_bytes(data)))
    }

    /// The FPDUs of a write or a read response.
    pub fn tagged(&mut self, opcode: u8, stag: u32, offset: u64, length: u32) -> Vec<Vec<u8>> {
        let count = length.div_ceil(self.fpdu_data).max(1);
        let nth = |index: u32| {
            let done = index * self.fpdu_data;
            let ddp = Tagged { stag, offset: offset + u64::from(done) };
            let data = vec![0; (length - done).min(self.fpdu_data) as usize];
            self.mark(fpdu(opcode, index == count - 1, &Vec::new().and(&ddp).and_bytes(&data)))
        };
        (0..count).map(nth).collect()
    }

    pub fn read_request(&mut self, request: &ReadRequest) -> Vec<u8> {
        self.untagged(opcode::READ_REQUEST, &request.pack())
    }

    pub fn read_response(&mut self, request: &ReadRequest) -> Vec<Vec<u8>> {
        self.tagged(opcode::READ_RESPONSE, request.sink_stag, request.sink_offset, request.length)
    }

    pub fn atomic_request(&mut self, request: &AtomicRequest) -> Vec<u8> {
        self.untagged(opcode::ATOMIC_REQUEST, &request.pack())
    }

    pub fn atomic_response(&mut self, request_id: u32, original: u64) -> Vec<u8> {
        self.untagged(opcode::ATOMIC_RESPONSE, &AtomicResponse { request_id, original }.pack())
    }

    fn mark(&mut self, fpdu: Vec<u8>) -> Vec<u8> {
        let Some(position) = &mut self.marked else { return fpdu };
        let (mut bytes, mut distance) = (Vec::new(), 0);
        for word in fpdu.chunks(4) {
            if (*position + bytes.len() as u32).is_multiple_of(MARKER_PERIOD) {
                bytes = bytes.and(&Marker { reserved: 0, distance });
                distance += if distance == 0 { 0 } else { 4 };
            }
            bytes = bytes.and_bytes(word);
            distance += 4;
        }
        *position += bytes.len() as u32;
        bytes
    }
}

#[derive(Clone, Debug)]
pub struct IwarpConnection {
    pub client: TcpSender,
    pub server: TcpSender,
}

impl IwarpConnection {
    pub fn new(forward: Path, client_port: u16, server_port: u16) -> Self {
        let sender = |path, source_port, destination_port| TcpSender {
            path: Path { source_port, ..path },
            destination_port,
            sequence: 1,
            fpdu_data: 1428,
            marked: None,
            msn: [0; 4],
        };
        Self {
            server: sender(forward.reversed(), server_port, client_port),
            client: sender(forward, client_port, server_port),
        }
    }

    /// The MPA request and reply, as stream bytes. Each asks for markers if the other sender has them set.
    pub fn handshake(&self, reject: bool, reply_data: &[u8]) -> [Vec<u8>; 2] {
        let mpa = |key_end, other: &TcpSender| Mpa {
            key_start: Mpa::KEY_START,
            key_end,
            markers: other.marked.is_some(),
            revision: 1,
            ..Mpa::default()
        };
        let reply =
            Mpa { reject, private_length: reply_data.len() as u16, ..mpa(Mpa::REPLY_KEY_END, &self.client) };
        [
            Vec::new().and(&mpa(Mpa::REQUEST_KEY_END, &self.server)),
            Vec::new().and(&reply).and_bytes(reply_data),
        ]
    }
}
