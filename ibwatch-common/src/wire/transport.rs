//! The InfiniBand transport, which RoCE shares: the base header and its extensions.

/// The invariant CRC that ends every packet. It is never checked: mirrors rewrite what it covers.
pub const ICRC_SIZE: u32 = 4;

pub const SMALLEST_MTU: u32 = 256;
pub const LARGEST_MTU: u32 = 4096;

headers! {
    /// Base Transport Header.
    Bth("BTH", 12) {
        opcode: u8 = 0, 8;
        solicited: bool = 8, 1;
        migrated: bool = 9, 1;
        pad: u8 = 10, 2;
        version: u8 = 12, 4;
        partition_key: u16 = 16, 16;
        fecn: bool = 32, 1;
        becn: bool = 33, 1;
        destination_qp: u32 = 40, 24;
        ack_request: bool = 64, 1;
        psn: u32 = 72, 24;
    }

    /// RDMA Extended Transport Header.
    Reth("RETH", 16) {
        remote_address: u64 = 0, 64;
        rkey: u32 = 64, 32;
        /// Of the whole transfer.
        length: u32 = 96, 32;
    }

    AtomicEth("AtomicETH", 28) {
        remote_address: u64 = 0, 64;
        rkey: u32 = 64, 32;
        /// What to swap in, or add.
        operand: u64 = 96, 64;
        compare: u64 = 160, 64;
    }

    /// ACK Extended Transport Header.
    Aeth("AETH", 4) {
        syndrome: u8 = 0, 8;
        msn: u32 = 8, 24;
    }

    AtomicAckEth("AtomicAckETH", 8) {
        original: u64 = 0, 64;
    }

    /// Datagram Extended Transport Header.
    Deth("DETH", 8) {
        queue_key: u32 = 0, 32;
        source_qp: u32 = 40, 24;
    }

    XrcEth("XRCETH", 4) {
        shared_receive_queue: u32 = 8, 24;
    }

    ImmDt("ImmDt", 4) {
        immediate: u32 = 0, 32;
    }

    /// Invalidate Extended Transport Header.
    Ieth("IETH", 4) {
        rkey: u32 = 0, 32;
    }

    /// Flush Extended Transport Header.
    Feth("FETH", 4) {
        selectivity: u8 = 26, 2;
        placement: u8 = 28, 4;
    }
}

crate::named::named_enum! {
    /// Why a responder refused a request.
    pub enum Nak {
        Sequence => "sequence",
        Rnr => "rnr",
        InvalidRequest => "invalid_request",
        Access => "access",
        Operational => "operational",
    }
}

impl Nak {
    /// The NAK that an AETH syndrome stands for; none for an ACK.
    #[inline(always)]
    pub const fn from_syndrome(syndrome: u8) -> Option<Self> {
        match syndrome & 0x7f {
            0x20..=0x3f => Some(Self::Rnr),
            0x60 => Some(Self::Sequence),
            0x61 | 0x64 => Some(Self::InvalidRequest),
            0x62 => Some(Self::Access),
            0x63 | 0x65.. => Some(Self::Operational),
            _ => None,
        }
    }
}

/// How long an RNR NAK with this syndrome tells the requester to wait, in microseconds.
///
/// From code 2 on, the wait doubles every second code. Code 0 is the longest: it takes the place of 32.
pub const fn rnr_wait_us(syndrome: u8) -> u32 {
    match syndrome & 0x1f {
        0 => 655_360,
        1 => 10,
        code => (20 + 10 * (code as u32 % 2)) << (code / 2 - 1),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rnr_waits_match_the_specification() {
        for (code, wait) in [(0, 655_360), (1, 10), (2, 20), (3, 30), (12, 640), (25, 61_440), (31, 491_520)]
        {
            assert_eq!(super::rnr_wait_us(0x20 | code), wait);
        }
    }
}
