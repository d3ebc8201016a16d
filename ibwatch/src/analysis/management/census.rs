//! Counts of all management datagrams, and the time from each request to its response.

use std::collections::BTreeMap;

use ibwatch_common::wire::{
    Address,
    mad::{Mad, class},
};
use serde::Serialize;

use super::{Datagram, Table, names, percentiles};
use crate::analysis::{Distribution, Moment, time::SECOND};

/// Pairs of class and method that are counted apart. A busy subnet uses some twenty.
const KIND_LIMIT: usize = 128;
const PENDING_LIMIT: usize = 16_384;
const PATIENCE: u64 = 40 * SECOND;

/// The datagrams of one class and method. A response counts under the method of its request.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MadCount {
    pub class: u8,
    pub class_name: &'static str,
    pub method: u8,
    pub method_name: &'static str,
    pub datagrams: u64,
    /// Responses by the name of their status, if it is not zero.
    pub errors: BTreeMap<&'static str, u64>,
    #[serde(rename = "latency_ns", serialize_with = "percentiles")]
    pub latency: Distribution,
}

#[derive(Default)]
pub struct Census {
    pub kinds: BTreeMap<(u8, u8), MadCount>,
    pub cm_messages: BTreeMap<&'static str, u64>,
    uncounted: u64,
    pending: Table<Transaction, Request, PENDING_LIMIT>,
}

/// The responder is left out: on a directed route it has no address.
#[derive(PartialEq, Eq, Hash)]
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

impl Census {
    /// A datagram that `opens_message` is neither a later segment nor RMPP's own signalling.
    pub fn count(&mut self, datagram: &Datagram<'_>, opens_message: bool) {
        let Datagram { at, route, header: mad, .. } = *datagram;
        if mad.class == class::CONNECTION_MANAGER {
            *self.cm_messages.entry(names::cm_message(mad.attribute)).or_default() += 1;
        }
        let transaction = |requester| Transaction { requester, class: mad.class, id: mad.transaction_id };
        let is_response = opens_message && (mad.response || mad.method == Mad::METHOD_TRAP_REPRESS);
        let request = if is_response { self.pending.remove(&transaction(route.to)) } else { None };
        if opens_message && !is_response && mad.method != Mad::METHOD_SEND {
            let key = transaction(route.from);
            let sent = self.pending.get(&key).is_none().then_some(at);
            self.pending.insert(key, Request { method: mad.method, sent }, at);
        }

        let method = request.as_ref().map_or(mad.method, |request| request.method);
        let Some(kind) = self.kind(mad.class, method) else { return self.uncounted += 1 };
        kind.datagrams += 1;
        if let Some(error) = names::error(&mad).filter(|_| is_response) {
            *kind.errors.entry(error).or_default() += 1;
        }
        if let Some(latency) = request.and_then(|request| at.since(request.sent?)) {
            kind.latency.record(latency);
        }
    }

    pub fn advance(&mut self, now: Moment) {
        self.pending.expire(now, |_, idle| idle > PATIENCE);
    }

    /// Datagrams of kinds beyond the limit, and requests that went untimed.
    pub fn turned_away(&self) -> (u64, u64) {
        (self.uncounted, self.pending.turned_away)
    }

    fn kind(&mut self, class: u8, method: u8) -> Option<&mut MadCount> {
        if self.kinds.len() == KIND_LIMIT {
            return self.kinds.get_mut(&(class, method));
        }
        Some(self.kinds.entry((class, method)).or_insert_with(|| MadCount {
            class,
            class_name: names::class(class),
            method,
            method_name: names::method(class, method),
            ..MadCount::default()
        }))
    }
}
