//! The wrappers in which switches mirror frames, and overlays carry them.

/// IANA's port, and the one Linux used first.
pub const VXLAN_PORTS: [u16; 2] = [4789, 8472];

pub const GENEVE_PORT: u16 = 6081;

pub mod gre_type {
    pub const ETHERNET: u16 = 0x6558;
    /// Type II if the GRE header has a sequence number, else type I, which has no header of its own.
    pub const ERSPAN_1_OR_2: u16 = 0x88be;
    pub const ERSPAN_3: u16 = 0x22eb;
    /// SONiC's Everflow on NVIDIA Spectrum switches.
    pub const EVERFLOW: u16 = 0x8949;
}

/// What precedes the Ethernet frame in Everflow. Its fields are not public.
pub const EVERFLOW_HEADER_SIZE: u32 = 22;

headers! {
    /// Each flag adds a word to the header.
    Gre("GRE", 4) {
        has_checksum: bool = 0, 1;
        has_key: bool = 2, 1;
        has_sequence: bool = 3, 1;
        version: u8 = 13, 3;
        protocol: u16 = 16, 16;
    }

    Erspan2("ERSPAN II", 8) {
        version: u8 = 0, 4;
        vlan: u16 = 4, 12;
        class_of_service: u8 = 16, 3;
        encapsulation: u8 = 19, 2;
        truncated: bool = 21, 1;
        session: u16 = 22, 10;
        index: u32 = 44, 20;
    }

    Erspan3("ERSPAN III", 12) {
        version: u8 = 0, 4;
        vlan: u16 = 4, 12;
        class_of_service: u8 = 16, 3;
        frame_state: u8 = 19, 2;
        truncated: bool = 21, 1;
        session: u16 = 22, 10;
        timestamp: u32 = 32, 32;
        security_group: u16 = 64, 16;
        frame_type: u8 = 81, 5;
        hardware_id: u8 = 86, 6;
        egress: bool = 92, 1;
        granularity: u8 = 93, 2;
        has_subheader: bool = 95, 1;
    }

    Vxlan("VXLAN", 8) {
        has_network: bool = 4, 1;
        network: u32 = 32, 24;
    }

    /// RFC 8926, section 3.4.
    Geneve("Geneve", 8) {
        version: u8 = 0, 2;
        option_words: u8 = 2, 6;
        protocol: u16 = 16, 16;
        network: u32 = 32, 24;
    }

    /// What an Arista switch puts behind the MAC addresses. A time follows, and then the frame's own EtherType.
    Arista("Arista", 4) {
        subtype: u16 = 0, 16;
        timescale: u8 = 16, 8;
        format: u8 = 24, 4;
        hardware: u8 = 28, 4;
    }
}

impl Arista {
    pub const TIME_STAMP: u16 = 1;
    pub const FORMAT_64_BITS: u8 = 1;
    pub const FORMAT_48_BITS: u8 = 2;
}

impl Erspan3 {
    pub const SUBHEADER_SIZE: u32 = 8;
    pub const IP_FRAME: u8 = 2;
    pub const GRANULARITY_100_NS: u8 = 1;
    pub const GRANULARITY_IEEE_1588: u8 = 2;
}
