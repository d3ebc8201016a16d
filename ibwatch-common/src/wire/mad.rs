//! Management datagrams: 256 bytes in a UD Send to QP 0 or 1.

pub const MAD_SIZE: usize = 256;

/// The general services QP. Subnet management uses QP 0.
pub const GENERAL_SERVICES_QP: u32 = 1;
pub const GENERAL_SERVICES_KEY: u32 = 0x8001_0000;

pub mod class {
    pub const SUBNET_MANAGEMENT: u8 = 0x01;
    pub const SUBNET_ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const DEVICE_MANAGEMENT: u8 = 0x06;
    pub const CONNECTION_MANAGER: u8 = 0x07;
    pub const DEVICE_ADMINISTRATION: u8 = 0x10;
    pub const BOOT_INFORMATION: u8 = 0x12;
    /// The range of vendor classes that carry an OUI and may use RMPP.
    pub const FIRST_VENDOR: u8 = 0x30;
    pub const LAST_VENDOR: u8 = 0x4f;
    pub const DIRECTED_ROUTE: u8 = 0x81;
}

headers! {
    Mad("MAD", 24) {
        base_version: u8 = 0, 8;
        class: u8 = 8, 8;
        class_version: u8 = 16, 8;
        response: bool = 24, 1;
        method: u8 = 25, 7;
        status: u16 = 32, 16;
        class_specific: u16 = 48, 16;
        transaction_id: u64 = 64, 64;
        attribute: u16 = 128, 16;
        attribute_modifier: u32 = 160, 32;
    }
}

impl Mad {
    pub const METHOD_GET: u8 = 0x01;
    pub const METHOD_SET: u8 = 0x02;
    pub const METHOD_SEND: u8 = 0x03;
    pub const METHOD_TRAP: u8 = 0x05;
    pub const METHOD_TRAP_REPRESS: u8 = 0x07;
    pub const METHOD_GET_TABLE: u8 = 0x12;

    /// The status, less the bit in which a directed route keeps its direction.
    pub fn error(&self) -> u16 {
        if self.class == class::DIRECTED_ROUTE { self.status & 0x7fff } else { self.status }
    }
}
