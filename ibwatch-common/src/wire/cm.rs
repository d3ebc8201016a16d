//! Connection manager messages. Each follows the MAD header; offsets here count from its end.

use super::{Address, table::Bytes};

pub mod attribute {
    pub const REQ: u16 = 0x10;
    pub const MRA: u16 = 0x11;
    pub const REJ: u16 = 0x12;
    pub const REP: u16 = 0x13;
    pub const RTU: u16 = 0x14;
    pub const DREQ: u16 = 0x15;
    pub const DREP: u16 = 0x16;
    pub const SIDR_REQ: u16 = 0x17;
    pub const SIDR_REP: u16 = 0x18;
    pub const LAP: u16 = 0x19;
    pub const APR: u16 = 0x1a;
}

/// Which message an MRA or REJ answers.
pub mod answers {
    pub const REQ: u8 = 0;
    pub const REP: u8 = 1;
    pub const OTHER: u8 = 2;
}

/// The duration of a timeout exponent, in nanoseconds.
pub const fn timeout(exponent: u8) -> u64 {
    4096 << (exponent & 31)
}

/// The bytes of a path MTU code.
pub fn path_mtu(code: u8) -> Option<u16> {
    (1..=5).contains(&code).then(|| 128 << code)
}

/// The service ID that `rdma_cm` gives a port of its TCP port space.
pub const fn service_id(port: u16) -> u64 {
    0x0106 << 16 | port as u64
}

/// The port in a service ID of `rdma_cm`, whose port spaces are 0x01 and an IP protocol, or 2 for IPoIB.
pub fn service_port(service_id: u64) -> Option<u16> {
    (service_id >> 24 == 1 || service_id >> 16 == 2).then_some(service_id as u16)
}

headers! {
    /// Request for a connection, with its primary path. Timeouts are exponents: 4.096 µs × 2^n.
    Req("CM REQ", 232) {
        sender_id: u32 = 0, 32;
        service_id: u64 = 8 * 8, 64;
        ca_guid: u64 = 16 * 8, 64;
        queue_key: u32 = 28 * 8, 32;
        qp: u32 = 32 * 8, 24;
        responder_resources: u8 = 35 * 8, 8;
        initiator_depth: u8 = 39 * 8, 8;
        remote_cm_timeout: u8 = 43 * 8, 5;
        transport: u8 = 43 * 8 + 5, 2;
        flow_control: bool = 43 * 8 + 7, 1;
        /// The first PSN that the sender expects to receive.
        starting_psn: u32 = 44 * 8, 24;
        local_cm_timeout: u8 = 47 * 8, 5;
        retry_count: u8 = 47 * 8 + 5, 3;
        partition_key: u16 = 48 * 8, 16;
        path_mtu: u8 = 50 * 8, 4;
        rnr_retry_count: u8 = 50 * 8 + 5, 3;
        max_cm_retries: u8 = 51 * 8, 4;
        shared_receive_queue: bool = 51 * 8 + 4, 1;
        extended_transport: u8 = 51 * 8 + 5, 3;
        local_lid: u16 = 52 * 8, 16;
        remote_lid: u16 = 54 * 8, 16;
        local_gid: Address = 56 * 8, 128;
        remote_gid: Address = 72 * 8, 128;
        flow_label: u32 = 88 * 8, 20;
        rate: u8 = 91 * 8 + 2, 6;
        traffic_class: u8 = 92 * 8, 8;
        hop_limit: u8 = 93 * 8, 8;
        service_level: u8 = 94 * 8, 4;
        subnet_local: bool = 94 * 8 + 4, 1;
        ack_timeout: u8 = 95 * 8, 5;
        private_data: Bytes<92> = 140 * 8, 92 * 8;
    }

    /// Message receipt acknowledgement: the answer will take longer.
    Mra("CM MRA", 232) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        acknowledged: u8 = 8 * 8, 2;
        service_timeout: u8 = 9 * 8, 5;
        private_data: Bytes<222> = 10 * 8, 222 * 8;
    }

    Rej("CM REJ", 232) {
        /// Not usable in the reject of a REQ: Linux sends 0 or a copy of other bytes.
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        /// One of [`answers`].
        rejected: u8 = 8 * 8, 2;
        /// May exceed the 72 bytes that `ari` holds.
        ari_length: u8 = 9 * 8, 7;
        reason: u16 = 10 * 8, 16;
        /// Additional reject information.
        ari: Bytes<72> = 12 * 8, 72 * 8;
        private_data: Bytes<148> = 84 * 8, 148 * 8;
    }

    Rep("CM REP", 232) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        queue_key: u32 = 8 * 8, 32;
        qp: u32 = 12 * 8, 24;
        /// Linux puts the QP number of an XRC connection here.
        end_to_end_context: u32 = 16 * 8, 24;
        starting_psn: u32 = 20 * 8, 24;
        responder_resources: u8 = 24 * 8, 8;
        initiator_depth: u8 = 25 * 8, 8;
        target_ack_delay: u8 = 26 * 8, 5;
        failover: u8 = 26 * 8 + 5, 2;
        flow_control: bool = 26 * 8 + 7, 1;
        rnr_retry_count: u8 = 27 * 8, 3;
        shared_receive_queue: bool = 27 * 8 + 3, 1;
        ca_guid: u64 = 28 * 8, 64;
        private_data: Bytes<196> = 36 * 8, 196 * 8;
    }

    /// Ready to use.
    Rtu("CM RTU", 232) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        private_data: Bytes<224> = 8 * 8, 224 * 8;
    }

    /// Request to disconnect.
    Dreq("CM DREQ", 232) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        receiver_qp: u32 = 8 * 8, 24;
        private_data: Bytes<220> = 12 * 8, 220 * 8;
    }

    Drep("CM DREP", 232) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
        private_data: Bytes<224> = 8 * 8, 224 * 8;
    }

    /// Service ID resolution: asks for the QP of a datagram service.
    SidrReq("CM SIDR_REQ", 232) {
        request_id: u32 = 0, 32;
        partition_key: u16 = 4 * 8, 16;
        service_id: u64 = 8 * 8, 64;
        private_data: Bytes<216> = 16 * 8, 216 * 8;
    }

    SidrRep("CM SIDR_REP", 232) {
        request_id: u32 = 0, 32;
        status: u8 = 4 * 8, 8;
        info_length: u8 = 5 * 8, 8;
        qp: u32 = 8 * 8, 24;
        service_id: u64 = 12 * 8, 64;
        queue_key: u32 = 20 * 8, 32;
        info: Bytes<72> = 24 * 8, 72 * 8;
        private_data: Bytes<136> = 96 * 8, 136 * 8;
    }

    /// How every message after the REQ starts, those of SIDR aside.
    Ids("CM IDs", 8) {
        sender_id: u32 = 0, 32;
        receiver_id: u32 = 4 * 8, 32;
    }

    /// What `rdma_cm` puts before the application's private data in a request. An IPv4 address
    /// follows twelve zeros.
    IpHeader("CM IP", 36) {
        version: u8 = 0, 8;
        ip_version: u8 = 8, 4;
        source_port: u16 = 2 * 8, 16;
        source: Address = 4 * 8, 128;
        destination: Address = 20 * 8, 128;
    }

    /// The part of a `ClassPortInfo` that says where to ask instead.
    Redirect("CM redirect", 40) {
        gid: Address = 8 * 8, 128;
        lid: u16 = 28 * 8, 16;
        partition_key: u16 = 30 * 8, 16;
        qp: u32 = 33 * 8, 24;
        queue_key: u32 = 36 * 8, 32;
    }

    /// The one word of a REQ or REP that the probe needs; its stack could not hold either whole.
    OwnQp("CM QP", 4) {
        qp: u32 = 0, 24;
    }
}

impl OwnQp {
    pub const IN_REQ: u32 = 32;
    pub const IN_REP: u32 = 12;
}
