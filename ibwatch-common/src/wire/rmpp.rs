//! RMPP, which carries one message in many management datagrams. Its header follows the MAD header
//! in the classes that use it, and each segment repeats a header of the class after that.

use super::{
    Header,
    mad::{MAD_SIZE, Mad, class},
};

pub const VERSION: u8 = 1;

/// Where the class header starts in a datagram.
pub const PAYLOAD_AT: usize = (Mad::SIZE + Rmpp::SIZE) as usize;
/// What a full segment adds to PayloadLength: its class header and its data.
pub const PAYLOAD_SIZE: u32 = (MAD_SIZE - PAYLOAD_AT) as u32;

pub mod kind {
    pub const DATA: u8 = 1;
    pub const ACK: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ABORT: u8 = 4;
}

/// A STOP carries the first, an ABORT one of the rest.
pub mod status {
    pub const RESOURCES_EXHAUSTED: u8 = 1;
    pub const TOTAL_TIME_TOO_LONG: u8 = 118;
    pub const INCONSISTENT_LAST: u8 = 119;
    pub const INCONSISTENT_FIRST: u8 = 120;
    pub const BAD_TYPE: u8 = 121;
    pub const WINDOW_TOO_SMALL: u8 = 122;
    pub const SEGMENT_TOO_BIG: u8 = 123;
    pub const ILLEGAL_STATUS: u8 = 124;
    pub const UNSUPPORTED_VERSION: u8 = 125;
    pub const TOO_MANY_RETRIES: u8 = 126;
    pub const UNSPECIFIED: u8 = 127;
}

headers! {
    Rmpp("RMPP", 12) {
        version: u8 = 0, 8;
        kind: u8 = 8, 8;
        response_time: u8 = 16, 5;
        last: bool = 21, 1;
        first: bool = 22, 1;
        /// Without it the message is one plain datagram, and the other fields mean nothing.
        active: bool = 23, 1;
        status: u8 = 24, 8;
        /// From 1. In an ACK, the highest that was received in sequence.
        segment: u32 = 32, 32;
        /// PayloadLength: of the whole message in the first segment, or 0; of its own in the last.
        /// In an ACK, NewWindowLast.
        length_or_window: u32 = 64, 32;
    }

    SaHeader("SA", 20) {
        sm_key: u64 = 0, 64;
        /// Of each record in a table.
        record_words: u16 = 8 * 8, 16;
        component_mask: u64 = 12 * 8, 64;
    }

    VendorHeader("vendor", 4) {
        oui: u32 = 8, 24;
    }
}

impl Rmpp {
    /// A `response_time` that gives none.
    pub const NO_RESPONSE_TIME: u8 = 31;

    /// The status with which its receiver would abort, if the header is wrong whatever came before it.
    pub fn breach(&self) -> Option<u8> {
        let status_fits = match self.kind {
            _ if self.version != VERSION => return Some(status::UNSUPPORTED_VERSION),
            kind::DATA | kind::ACK => self.status == 0,
            kind::STOP => self.status == status::RESOURCES_EXHAUSTED,
            kind::ABORT => (status::TOTAL_TIME_TOO_LONG..=status::UNSPECIFIED).contains(&self.status),
            _ => return Some(status::BAD_TYPE),
        };
        match self.kind {
            _ if !status_fits => Some(status::ILLEGAL_STATUS),
            kind::DATA if self.segment == 0 || self.first != (self.segment == 1) => {
                Some(status::INCONSISTENT_FIRST)
            }
            kind::ACK if self.length_or_window < self.segment => Some(status::WINDOW_TOO_SMALL),
            _ => None,
        }
    }
}

impl SaHeader {
    pub fn record_size(&self) -> u32 {
        8 * u32::from(self.record_words)
    }
}

/// How a class divides the payload of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub class_header: u32,
}

impl Layout {
    /// None for a class without RMPP, where class data stands in the place of its header.
    pub fn of(class: u8) -> Option<Self> {
        let class_header = match class {
            class::SUBNET_ADMINISTRATION => SaHeader::SIZE,
            class::FIRST_VENDOR..=class::LAST_VENDOR => VendorHeader::SIZE,
            class::DEVICE_MANAGEMENT | class::DEVICE_ADMINISTRATION | class::BOOT_INFORMATION => 28,
            _ => return None,
        };
        Some(Self { class_header })
    }

    pub fn data_at(self) -> usize {
        PAYLOAD_AT + self.class_header as usize
    }

    pub fn data_per_segment(self) -> u32 {
        PAYLOAD_SIZE - self.class_header
    }

    /// The data in a last segment. Like Linux, it takes a length beyond the segment's for all of it.
    pub fn data_in_last(self, payload_length: u32) -> u32 {
        payload_length.min(PAYLOAD_SIZE).saturating_sub(self.class_header)
    }
}
