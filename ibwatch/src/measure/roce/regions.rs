//! Where each key has been accepted, which tells why it is refused elsewhere.

use ibwatch_common::wire::{Address, Operation};

use super::requests::Request;
use crate::model::KeyUse;

/// A key shares its place with others, and the latest has it. One that is forgotten costs only a more exact hint.
const REGION_BITS: u32 = 11;

#[derive(Clone, Copy, Default)]
struct Region {
    /// Stands for the responder and the key.
    tag: u64,
    start: u64,
    end: u64,
    /// A bit for each [`Operation`].
    operations: u8,
}

pub struct Regions(Box<[Region]>);

impl Default for Regions {
    fn default() -> Self {
        Self(vec![Region::default(); 1 << REGION_BITS].into())
    }
}

impl Region {
    /// None for a request whose key is unknown, or is not checked since it has no length.
    #[inline]
    fn of(responder: Address, request: &Request) -> Option<(usize, Self)> {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        const ATOMIC_BYTES: u32 = 8;
        let length = if request.operation.is_atomic() { ATOMIC_BYTES } else { request.length };
        let host = (responder.low ^ responder.high.rotate_left(32)).wrapping_mul(SPREAD);
        let (tag, start) = ((host ^ u64::from(request.rkey)).wrapping_mul(SPREAD), request.remote_address);
        let region = Self {
            tag,
            start,
            end: start.saturating_add(length.into()),
            operations: 1 << request.operation as u8,
        };
        (request.operation != Operation::Send && request.has_first && !request.is_cut && length != 0)
            .then_some(((tag >> (u64::BITS - REGION_BITS)) as usize, region))
    }
}

impl Regions {
    #[inline]
    pub fn note_accepted(&mut self, responder: Address, request: &Request) {
        let Some((index, new)) = Region::of(responder, request) else { return };
        let known = &mut self.0[index];
        if known.tag == new.tag {
            (known.start, known.end) = (known.start.min(new.start), known.end.max(new.end));
            known.operations |= new.operations;
        } else {
            *known = new;
        }
    }

    /// None where the request differs from the accepted ones in both its range and its operation.
    pub fn compare(&self, responder: Address, request: &Request) -> Option<KeyUse> {
        let (index, refused) = Region::of(responder, request)?;
        let known = Some(self.0[index]).filter(|known| known.tag == refused.tag)?;
        match (
            known.operations & refused.operations != 0,
            refused.start < known.start,
            refused.end > known.end,
        ) {
            (true, false, false) => Some(KeyUse::SameOperation),
            (false, false, false) => Some(KeyUse::OtherOperations),
            (true, _, true) => Some(KeyUse::LowerAddresses),
            (true, true, _) => Some(KeyUse::HigherAddresses),
            (false, ..) => None,
        }
    }
}
