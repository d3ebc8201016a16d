//! Management datagrams: the messages of a connection manager's handshake, and RMPP's segments.

use alloc::vec::Vec;

use super::{Append, Packet};
use crate::wire::{
    Header, Opcode, Psn,
    cm::{self, Drep, Dreq, IpHeader, Mra, Rej, Rep, Req, Rtu, answers, attribute},
    mad::{GENERAL_SERVICES_KEY, GENERAL_SERVICES_QP, MAD_SIZE, Mad, class},
    rmpp::{self, Layout, Rmpp, kind},
    table::Bytes,
    transport::Deth,
};

#[derive(Clone, Debug)]
pub struct Datagram {
    pub mad: Mad,
    pub body: Vec<u8>,
}

impl Datagram {
    /// A connection manager message.
    pub fn cm(attribute: u16, transaction_id: u64, message: &impl Header) -> Self {
        let mad = Mad {
            base_version: 1,
            class: class::CONNECTION_MANAGER,
            class_version: 2,
            method: Mad::METHOD_SEND,
            transaction_id,
            attribute,
            ..Mad::default()
        };
        Self { mad, body: Vec::new().and(message) }
    }

    pub fn bytes(&self) -> [u8; MAD_SIZE] {
        Bytes::padded(&Vec::new().and(&self.mad).and_bytes(&self.body)).0
    }

    /// Between two general services QPs.
    pub fn packet(&self, psn: Psn) -> Packet {
        Packet::new(Opcode::UD | Opcode::SEND_ONLY, GENERAL_SERVICES_QP, psn)
            .and(&Deth { queue_key: GENERAL_SERVICES_KEY, source_qp: GENERAL_SERVICES_QP })
            .and_bytes(&self.bytes())
    }
}

/// The messages of one connection, from which the client disconnects.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub req: Req,
    pub rep: Rep,
    pub transaction_id: u64,
}

impl Handshake {
    /// An RC connection to a port, with the timeouts of `rdma_cm`. The IDs follow from the QPs.
    pub fn new(client_qp: u32, server_qp: u32, port: u16) -> Self {
        let (client_id, server_id) = (0xc1 << 24 | client_qp, 0x5e << 24 | server_qp);
        let req = Req {
            sender_id: client_id,
            service_id: cm::service_id(port),
            qp: client_qp,
            responder_resources: 16,
            initiator_depth: 16,
            remote_cm_timeout: 20,
            local_cm_timeout: 20,
            retry_count: 7,
            partition_key: 0xffff,
            path_mtu: 3,
            rnr_retry_count: 7,
            max_cm_retries: 15,
            hop_limit: 64,
            ack_timeout: 17,
            ..Req::default()
        };
        let rep = Rep {
            sender_id: server_id,
            receiver_id: client_id,
            qp: server_qp,
            responder_resources: 16,
            initiator_depth: 16,
            rnr_retry_count: 7,
            ..Rep::default()
        };
        Self { req, rep, transaction_id: client_id.into() }
    }

    /// Gives the REQ an application's private data.
    pub fn asking(mut self, private_data: &[u8]) -> Self {
        let ip = IpHeader { ip_version: 4, ..IpHeader::default() };
        self.req.private_data = Bytes::padded(&Vec::new().and(&ip).and_bytes(private_data));
        self
    }

    pub fn req(&self) -> Datagram {
        Datagram::cm(attribute::REQ, self.transaction_id, &self.req)
    }

    /// The server asks for more time.
    pub fn mra(&self, service_timeout: u8) -> Datagram {
        let Rep { sender_id, receiver_id, .. } = self.rep;
        let mra =
            Mra { sender_id, receiver_id, acknowledged: answers::REQ, service_timeout, ..Mra::default() };
        Datagram::cm(attribute::MRA, self.transaction_id, &mra)
    }

    /// The server refuses the REQ.
    pub fn rej(&self, reason: u16, ari: &[u8], private_data: &[u8]) -> Datagram {
        let rej = Rej {
            sender_id: 0,
            receiver_id: self.req.sender_id,
            rejected: answers::REQ,
            ari_length: ari.len() as u8,
            reason,
            ari: Bytes::padded(ari),
            private_data: Bytes::padded(private_data),
        };
        Datagram::cm(attribute::REJ, self.transaction_id, &rej)
    }

    pub fn rep(&self) -> Datagram {
        Datagram::cm(attribute::REP, self.transaction_id, &self.rep)
    }

    pub fn rtu(&self) -> Datagram {
        let rtu = Rtu { sender_id: self.req.sender_id, receiver_id: self.rep.sender_id, ..Rtu::default() };
        Datagram::cm(attribute::RTU, self.transaction_id, &rtu)
    }

    pub fn dreq(&self) -> Datagram {
        let (sender_id, receiver_id) = (self.req.sender_id, self.rep.sender_id);
        let dreq = Dreq { sender_id, receiver_id, receiver_qp: self.rep.qp, ..Dreq::default() };
        Datagram::cm(attribute::DREQ, !self.transaction_id, &dreq)
    }

    pub fn drep(&self) -> Datagram {
        let Rep { sender_id, receiver_id, .. } = self.rep;
        Datagram::cm(
            attribute::DREP,
            !self.transaction_id,
            &Drep { sender_id, receiver_id, ..Drep::default() },
        )
    }
}

/// The datagrams of one RMPP transfer.
#[derive(Clone, Debug)]
pub struct Segmenter {
    pub mad: Mad,
    /// Padded with zeros to the size that the class gives it.
    pub class_header: Vec<u8>,
    layout: Layout,
}

impl Segmenter {
    /// None if the class does not use RMPP.
    pub fn new(mad: Mad) -> Option<Self> {
        Some(Self { mad, class_header: Vec::new(), layout: Layout::of(mad.class)? })
    }

    /// An empty message is one empty segment.
    pub fn segments(&self, data: &[u8]) -> Vec<Datagram> {
        let mut pieces: Vec<_> = data.chunks(self.layout.data_per_segment() as usize).collect();
        pieces.resize(pieces.len().max(1), &[]);
        let count = pieces.len() as u32;
        let segment = |(number, piece): (u32, &[u8])| {
            let (first, last) = (number == 1, number == count);
            let length_or_window = match (first, last) {
                (true, _) => data.len() as u32 + count * self.layout.class_header,
                (false, false) => 0,
                (false, true) => piece.len() as u32 + self.layout.class_header,
            };
            let rmpp = Rmpp { first, last, segment: number, length_or_window, ..Self::header(kind::DATA) };
            self.datagram(self.mad, &rmpp, piece)
        };
        (1..).zip(pieces).map(segment).collect()
    }

    pub fn ack(&self, segment: u32, window: u32) -> Datagram {
        self.answer(&Rmpp { segment, length_or_window: window, ..Self::header(kind::ACK) })
    }

    /// The receiver's STOP or ABORT, whichever goes with the status.
    pub fn refuse(&self, status: u8) -> Datagram {
        let kind = if status == rmpp::status::RESOURCES_EXHAUSTED { kind::STOP } else { kind::ABORT };
        self.answer(&Rmpp { status, ..Self::header(kind) })
    }

    /// The transfer that answers this one.
    pub fn reversed(&self) -> Self {
        Self { mad: Mad { response: !self.mad.response, ..self.mad }, ..self.clone() }
    }

    fn header(kind: u8) -> Rmpp {
        let response_time = Rmpp::NO_RESPONSE_TIME;
        Rmpp { version: rmpp::VERSION, kind, response_time, active: true, ..Rmpp::default() }
    }

    fn answer(&self, rmpp: &Rmpp) -> Datagram {
        self.datagram(self.reversed().mad, rmpp, &[])
    }

    fn datagram(&self, mad: Mad, rmpp: &Rmpp, data: &[u8]) -> Datagram {
        let mut body = Vec::new().and(rmpp).and_bytes(&self.class_header);
        body.resize((Rmpp::SIZE + self.layout.class_header) as usize, 0);
        Datagram { mad, body: body.and_bytes(data) }
    }
}
