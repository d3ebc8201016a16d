//! Pairing by recovery: a NAK names a PSN, and the requester that goes back to it is the partner.

use foldhash::HashMap;
use ibwatch_common::wire::{
    Psn,
    transport::{Nak, rnr_wait_us},
};

use super::batch::{Batch, Pair, uncontested};
use crate::{measure::flows::FlowId, model::time::MILLISECOND};

/// A requester follows a NAK within this time, and its own timer takes longer.
const REACTION: u64 = 10 * MILLISECOND;

/// A requester has sent a PSN again, or late.
#[derive(Clone, Copy)]
pub struct GoBack {
    pub requester: FlowId,
    pub psn: Psn,
    pub at: u64,
    /// How long it had sent nothing new.
    pub pause: u64,
    /// A read or an atomic is also sent again, with no NAK, when a later response passes it by.
    pub needs_a_nak: bool,
}

/// The flows that have to do with one PSN. Only one of each is evidence.
#[derive(Default)]
struct AtPsn {
    /// With the time of the NAK, and how soon it must be followed.
    responders: Vec<(FlowId, u64, u64)>,
    requesters: Vec<GoBack>,
}

pub fn followed_naks(batch: &Batch<'_>, go_backs: &[GoBack]) -> Vec<Pair> {
    let mut psns: HashMap<u32, AtPsn> = HashMap::default();
    for (id, responses) in batch.responders() {
        for response in responses {
            let wait = match response.nak {
                Some(Nak::Sequence) => 0,
                Some(Nak::Rnr) => 2000 * u64::from(rnr_wait_us(response.syndrome)),
                _ => continue,
            };
            psns.entry(response.psn.get()).or_default().responders.push((
                id,
                response.at.steady,
                wait + REACTION,
            ));
        }
    }
    for go_back in go_backs.iter().filter(|go_back| batch.is_free(go_back.requester)) {
        if let Some(at_psn) = psns.get_mut(&go_back.psn.get()) {
            at_psn.requesters.push(*go_back);
        }
    }
    uncontested(psns.values().filter_map(AtPsn::pair).collect())
}

impl AtPsn {
    fn pair(&self) -> Option<Pair> {
        let &(responder, at, within) = self.responders.first()?;
        let mut following = self.requesters.iter().filter(|go_back| (at..=at + within).contains(&go_back.at));
        // The true partner is not seen to go back if its first try was lost before the capture, so a
        // flow that may have had another reason proves nothing.
        let &GoBack { requester, .. } =
            following.next().filter(|first| first.needs_a_nak && first.pause <= within)?;
        (self.responders.iter().all(|&(id, ..)| id == responder)
            && following.all(|other| other.requester == requester))
        .then_some(Pair { responder, requester })
    }
}
