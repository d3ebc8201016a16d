//! The guess: flows in lockstep are answered in the order in which they asked.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use ibwatch_common::wire::transport::Nak;

use super::batch::{Batch, Pair};
use crate::measure::{flows::FlowId, roce::requests::ResponseKey};

/// The requests for one PSN and the responses to it, each by time.
#[derive(Default)]
struct Round {
    requests: Vec<(u64, FlowId)>,
    responses: Vec<(u64, FlowId)>,
}

/// Every PSN votes for the pairs that its order gives. Returns them, the likeliest first.
pub fn votes(batch: &Batch<'_>) -> Vec<Pair> {
    let rounds = rounds(batch);
    // A request that got no response lengthens the delays of all after it, and shortens none.
    let delay = rounds.values().flat_map(Round::in_order).filter_map(|(delay, _)| delay).min().unwrap_or(0);
    let mut votes: HashMap<Pair, usize> = HashMap::default();
    for round in rounds.values() {
        let pairs = if round.requests.len() > round.responses.len() {
            round.after_delay(delay)
        } else {
            round.in_order().filter_map(|(delay, pair)| delay.and(Some(pair))).collect()
        };
        for pair in pairs {
            *votes.entry(pair).or_default() += 1;
        }
    }
    let mut votes: Vec<_> = votes.into_iter().collect();
    votes.sort_unstable_by_key(|&(pair, votes)| (Reverse(votes), pair));
    votes.into_iter().map(|(pair, _)| pair).collect()
}

/// For a responder that no PSN has voted for, such as one that has sent only NAKs.
pub fn earliest_asker(batch: &Batch<'_>, responder: FlowId) -> Option<Pair> {
    let pairs = batch.near(responder).0.into_iter().map(|requester| Pair { responder, requester });
    let earliest = pairs.filter_map(|pair| Some((batch.asked_at(pair)?, pair))).min();
    earliest.map(|(_, pair)| pair).or_else(|| {
        // One that expects another PSN than its requester starts with sends nothing but sequence NAKs.
        let is_refusing = batch.evidence(responder).all(|response| response.nak == Some(Nak::Sequence));
        batch.requesters().next().filter(|_| is_refusing).map(|requester| Pair { responder, requester })
    })
}

fn rounds(batch: &Batch<'_>) -> BTreeMap<ResponseKey, Round> {
    let mut rounds: BTreeMap<ResponseKey, Round> = BTreeMap::new();
    for (id, responses) in batch.responders() {
        // Of a response that was repeated, the last goes with the request's last try.
        let latest: BTreeMap<_, _> =
            responses.iter().filter_map(|response| Some((response.key()?, response.at.steady))).collect();
        for (key, at) in latest {
            rounds.entry(key).or_default().responses.push((at, id));
        }
    }
    for id in batch.requesters() {
        for request in batch.requests(id).iter() {
            if let Some(round) = request.response_key().and_then(|key| rounds.get_mut(&key)) {
                round.requests.push((request.last_try, id));
            }
        }
    }
    for round in rounds.values_mut() {
        round.requests.sort_unstable();
        round.responses.sort_unstable();
    }
    rounds
}

impl Round {
    /// With the time from request to response, if that is not negative. Where there are too many
    /// responses, the first are taken to answer requests from before the capture.
    fn in_order(&self) -> impl Iterator<Item = (Option<u64>, Pair)> {
        let responses = &self.responses[self.responses.len().saturating_sub(self.requests.len())..];
        (self.requests.iter().zip(responses)).map(|(&(asked, requester), &(answered, responder))| {
            (answered.checked_sub(asked), Pair { responder, requester })
        })
    }

    /// Gives each response the latest request that is `delay` older and not taken.
    fn after_delay(&self, delay: u64) -> Vec<Pair> {
        let (mut requests, mut older, mut pairs) = (self.requests.iter().peekable(), Vec::new(), Vec::new());
        for &(answered, responder) in &self.responses {
            older.extend(std::iter::from_fn(|| requests.next_if(|(asked, _)| asked + delay <= answered)));
            pairs.extend(older.pop().map(|&(_, requester)| Pair { responder, requester }));
        }
        pairs
    }
}
