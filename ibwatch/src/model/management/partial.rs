//! Headers of which a capture holds only the start.

use ibwatch_common::wire::{Header, mad::MAD_SIZE};

/// A header whose end may be missing. It is read once as if zeros followed and once as if ones did:
/// the fields that were captured are those on which the two agree.
pub struct Partial<H>([H; 2]);

impl<H: Header> Partial<H> {
    pub fn new(captured: &[u8]) -> Self {
        const { assert!(H::SIZE as usize <= MAD_SIZE) };
        Self([0, 0xff].map(|filler| {
            let bytes: [u8; MAD_SIZE] = std::array::from_fn(|i| captured.get(i).copied().unwrap_or(filler));
            H::read(&bytes[..], 0).expect("the header fits a datagram")
        }))
    }

    pub fn get<T: PartialEq>(&self, field: impl Fn(&H) -> T) -> Option<T> {
        let [low, high] = self.0.each_ref().map(field);
        (low == high).then_some(low)
    }

    /// As much of a byte string as was captured.
    pub fn bytes(&self, field: impl Fn(&H) -> &[u8]) -> &[u8] {
        let [low, high] = self.0.each_ref().map(field);
        &low[..low.iter().zip(high).take_while(|(low, high)| low == high).count()]
    }
}
