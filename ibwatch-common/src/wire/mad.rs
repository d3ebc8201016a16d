//! Management datagrams: 256 bytes in a UD Send to QP 0 or 1.

pub const MAD_SIZE: usize = 256;

/// The general services QP. Subnet management uses QP 0.
pub const GENERAL_SERVICES_QP: u32 = 1;
pub const GENERAL_SERVICES_KEY: u32 = 0x8001_0000;

pub mod class {
    pub const CONNECTION_MANAGER: u8 = 0x07;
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
    pub const METHOD_SEND: u8 = 0x03;
}
