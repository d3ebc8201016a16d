//! Everything below the RDMA transport: Ethernet, IP, UDP and TCP, and InfiniBand's route headers.

use super::Address;

pub mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const VLAN: u16 = 0x8100;
    pub const SERVICE_VLAN: u16 = 0x88a8;
    /// What came before 802.1ad for an outer tag.
    pub const OLD_SERVICE_VLAN: u16 = 0x9100;
    pub const ARISTA: u16 = 0xd28b;
    pub const MAC_CONTROL: u16 = 0x8808;
    pub const ROCE_V1: u16 = 0x8915;
}

pub mod ip_protocol {
    pub const HOP_BY_HOP: u8 = 0;
    pub const IPV4: u8 = 4;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    /// The BTH, as the next header of a GRH.
    pub const INFINIBAND: u8 = 0x1b;
    pub const IPV6: u8 = 41;
    pub const ROUTING: u8 = 43;
    pub const GRE: u8 = 47;
    pub const DESTINATION_OPTIONS: u8 = 60;
}

pub const ROCE_V2_PORT: u16 = 4791;

/// The two low bits of the traffic class, when a switch has marked the frame.
pub const CONGESTION_EXPERIENCED: u8 = 3;

headers! {
    Ethernet("Ethernet", 14) {
        destination: u64 = 0, 48;
        source: u64 = 48, 48;
        ether_type: u16 = 96, 16;
    }

    Vlan("VLAN", 4) {
        priority: u8 = 0, 3;
        drop_eligible: bool = 3, 1;
        id: u16 = 4, 12;
        ether_type: u16 = 16, 16;
    }

    /// The start of a pause frame (802.3x) or a priority flow control frame (802.1Qbb).
    MacControl("MAC control", 4) {
        opcode: u16 = 0, 16;
        /// The pause time; or, in PFC, a bit for each priority.
        argument: u16 = 16, 16;
    }

    Ipv4("IPv4", 20) {
        version: u8 = 0, 4;
        header_words: u8 = 4, 4;
        traffic_class: u8 = 8, 8;
        length: u16 = 16, 16;
        id: u16 = 32, 16;
        dont_fragment: bool = 49, 1;
        more_fragments: bool = 50, 1;
        fragment_offset: u16 = 51, 13;
        hop_limit: u8 = 64, 8;
        protocol: u8 = 72, 8;
        checksum: u16 = 80, 16;
        source: u32 = 96, 32;
        destination: u32 = 128, 32;
    }

    Ipv6("IPv6", 40) {
        version: u8 = 0, 4;
        traffic_class: u8 = 4, 8;
        flow_label: u32 = 12, 20;
        payload_length: u16 = 32, 16;
        next_header: u8 = 48, 8;
        hop_limit: u8 = 56, 8;
        source: Address = 64, 128;
        destination: Address = 192, 128;
    }

    Ipv6Extension("IPv6 extension", 4) {
        next_header: u8 = 0, 8;
        /// In units of 8 bytes, not counting the first 8.
        length: u8 = 8, 8;
    }

    Udp("UDP", 8) {
        source_port: u16 = 0, 16;
        destination_port: u16 = 16, 16;
        length: u16 = 32, 16;
        checksum: u16 = 48, 16;
    }

    Tcp("TCP", 20) {
        source_port: u16 = 0, 16;
        destination_port: u16 = 16, 16;
        sequence: u32 = 32, 32;
        acknowledgement: u32 = 64, 32;
        header_words: u8 = 96, 4;
        flags: u8 = 104, 8;
        window: u16 = 112, 16;
        checksum: u16 = 128, 16;
    }

    /// Local Route Header, which opens a native InfiniBand packet.
    Lrh("LRH", 8) {
        virtual_lane: u8 = 0, 4;
        version: u8 = 4, 4;
        service_level: u8 = 8, 4;
        next_header: u8 = 14, 2;
        destination_lid: u16 = 16, 16;
        /// From this header through the ICRC.
        length_words: u16 = 37, 11;
        source_lid: u16 = 48, 16;
    }

    /// Global Route Header: IPv6's layout, with GIDs for addresses.
    Grh("GRH", 40) {
        version: u8 = 0, 4;
        traffic_class: u8 = 4, 8;
        flow_label: u32 = 12, 20;
        payload_length: u16 = 32, 16;
        next_header: u8 = 48, 8;
        hop_limit: u8 = 56, 8;
        source: Address = 64, 128;
        destination: Address = 192, 128;
    }
}

impl MacControl {
    pub const PAUSE: u16 = 0x0001;
    pub const PRIORITY_PAUSE: u16 = 0x0101;
}

impl Tcp {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;
}

impl Lrh {
    pub const NEXT_IS_BTH: u8 = 2;
    pub const NEXT_IS_GRH: u8 = 3;
    /// The variant CRC, which the length leaves out.
    pub const TRAILER: u32 = 2;
}
