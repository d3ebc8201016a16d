use bytemuck::{Pod, Zeroable};

use super::flow::FLOW_SLOTS;
use crate::wire::Address;

/// How many interfaces one probe can watch.
pub const INTERFACE_LIMIT: usize = 64;

/// How many prefixes a peer filter may have.
pub const PEER_LIMIT: usize = 8;

/// Fixed when the probe is loaded, so the verifier removes the code of whatever is off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// Random when live, so that nobody can choose addresses that collide in the tables.
    pub seed: u64,
    /// How long one of the kernel's jiffies lasts.
    pub tick_ns: u64,
    /// If there are any, only traffic to or from them is analysed.
    pub peers: [Prefix; PEER_LIMIT],
    pub peer_count: u32,
    /// The size of the flow table.
    pub flow_slots: u32,
    pub padding: [u8; 2],
    /// Nonzero if a live probe watches no other.
    pub has_one_interface: u8,
    /// 1 while frames may be copies that the parser cannot know, as those of captures that are not aligned are.
    pub has_unknown_copies: u8,
    /// Nonzero where a mirror may show each frame twice, which takes a fine clock to tell from a resend.
    pub fine_clock: u8,
    /// Nonzero to drop RDMA frames that are only a mirror's copies.
    pub drop_mirrored: u8,
    /// Nonzero to pass on the raw headers of each frame that makes a record.
    pub keep_headers: u8,
    /// Nonzero to extend that to every RDMA frame, which only a replay can afford.
    pub keep_every_frame: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self { flow_slots: FLOW_SLOTS as u32, ..Self::zeroed() }
    }
}

impl Settings {
    /// By how much the clock may misjudge the time between two frames, in units of 1.024 µs.
    #[inline(always)]
    pub fn clock_step(&self) -> u32 {
        if self.fine_clock == 0 { (self.tick_ns >> 10) as u32 } else { 0 }
    }

    #[inline(always)]
    pub fn admits(&self, source: Address, destination: Address) -> bool {
        let mut peers = self.peers.iter().take(self.peer_count as usize);
        self.peer_count == 0 || peers.any(|peer| peer.contains(source) || peer.contains(destination))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Prefix {
    address: Address,
    mask: Address,
}

impl Prefix {
    /// The addresses that equal `address` in all but its last `host_bits` bits.
    pub fn new(address: Address, host_bits: u32) -> Self {
        Self { address, mask: Address::from_bits(u128::MAX.unbounded_shl(host_bits)) }
    }

    #[inline(always)]
    pub fn contains(&self, address: Address) -> bool {
        (address.high ^ self.address.high) & self.mask.high | (address.low ^ self.address.low) & self.mask.low
            == 0
    }
}
