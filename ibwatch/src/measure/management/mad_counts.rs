//! Counts of all management datagrams, and the time from each request to its response.

use std::collections::BTreeMap;

use ibwatch_common::wire::{
    Address,
    mad::{Mad, class},
};

use super::datagram::Datagram;
use crate::model::{
    Limit, Limits, Moment, Name, Table,
    management::{MadCount, names},
    time::SECOND,
};

/// Pairs of class and method that are counted apart. A busy subnet uses some twenty.
const KIND_LIMIT: usize = 128;
const PENDING_LIMIT: usize = 16_384;
const RESPONSE_TIMEOUT: u64 = 40 * SECOND;

pub struct MadCounts {
    kinds: Table<(u8, u8), MadCount>,
    pub cm_messages: BTreeMap<Name, u64>,
    pending: Table<Transaction, Request>,
}

/// The responder is left out: on a directed route it has no address.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Transaction {
    requester: Address,
    class: u8,
    id: u64,
}

struct Request {
    method: u8,
    /// None once it was repeated: nothing shows which copy a response answers.
    sent: Option<Moment>,
}

impl MadCounts {
    pub fn new(limits: &Limits) -> Self {
        Self {
            kinds: Table::new(limits.of(Limit::MadKinds), KIND_LIMIT),
            cm_messages: BTreeMap::new(),
            pending: Table::new(limits.of(Limit::MadRequests), PENDING_LIMIT),
        }
    }

    /// A datagram that `opens_message` is neither a later segment nor RMPP's own signalling.
    pub fn count(&mut self, datagram: &Datagram<'_>, opens_message: bool) {
        let Datagram { at, route, header: mad, .. } = *datagram;
        if mad.class == class::CONNECTION_MANAGER {
            *self.cm_messages.entry(names::cm_message(mad.attribute).into()).or_default() += 1;
        }
        let transaction = |requester| Transaction { requester, class: mad.class, id: mad.transaction_id };
        let is_response = opens_message && (mad.response || mad.method == Mad::METHOD_TRAP_REPRESS);
        let request = if is_response { self.pending.remove(&transaction(route.to)) } else { None };
        if opens_message && !is_response && mad.method != Mad::METHOD_SEND {
            let key = transaction(route.from);
            let sent = self.pending.get(&key).is_none().then_some(at);
            self.pending.insert(key, Request { method: mad.method, sent }, at.steady);
        }

        let method = request.as_ref().map_or(mad.method, |request| request.method);
        let new = || MadCount { class: mad.class, method, ..MadCount::default() };
        let Some(kind) = self.kinds.entry(&(mad.class, method), at.steady, new) else { return };
        kind.datagrams += 1;
        if let Some(error) = names::error(&mad).filter(|_| is_response) {
            *kind.errors.entry(error.into()).or_default() += 1;
        }
        if let Some(latency) = request.and_then(|request| at.since(request.sent?)) {
            kind.latency.record(latency);
        }
    }

    pub fn advance(&mut self, now: Moment) {
        self.pending.expire(now.steady, RESPONSE_TIMEOUT);
    }

    pub fn kinds(&self) -> Vec<MadCount> {
        let mut kinds: Vec<_> = self.kinds.values().cloned().collect();
        kinds.sort_by_key(|kind| (kind.class, kind.method));
        kinds
    }
}
