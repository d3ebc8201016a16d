//! RMPP as a bystander follows it: which transfer a datagram belongs to, how far that has come
//! ([`progress`]), and what it carries ([`reassembly`]).

mod progress;
mod reassembly;

use ibwatch_common::wire::{
    Header,
    mad::Mad,
    rmpp::{Layout, Rmpp, kind},
};
use progress::Progress;

use super::{
    Outcome,
    datagram::{Datagram, Route},
};
use crate::model::{Event, EventKind, Limit, Limits, Moment, Table, TurnedAway};

/// Transfers under way or just over.
const TRANSFER_LIMIT: usize = 4096;
/// The data of all unfinished transfers.
const TOTAL_DATA_LIMIT: usize = 64 << 20;
/// Events wait in queues, so they leave longer data out.
const EVENT_DATA_LIMIT: usize = 64 << 10;

pub struct Transfers {
    pub report_all_data: bool,
    table: Table<Key, Progress>,
    /// Bytes of data in the table.
    held: usize,
    cut: TurnedAway,
}

/// As the transfer's DATA segments give it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    route: Route,
    transaction_id: u64,
    class: u8,
    class_version: u8,
    method: u8,
    response: bool,
}

impl Key {
    fn of(datagram: &Datagram<'_>) -> Self {
        let Mad { transaction_id, class, class_version, method, response, .. } = datagram.header;
        Self { route: datagram.route, transaction_id, class, class_version, method, response }
    }

    /// Whoever answers a datagram flips its response bit.
    fn answered(self) -> Self {
        Self { route: self.route.reversed(), ..self.flipped() }
    }

    fn flipped(self) -> Self {
        Self { response: !self.response, ..self }
    }
}

/// The RMPP header of a datagram that is part of a transfer.
pub fn header(datagram: &Datagram<'_>) -> Option<(Rmpp, Layout)> {
    let layout = Layout::of(datagram.header.class)?;
    Some((Rmpp::read(datagram.bytes, Mad::SIZE).filter(|rmpp| rmpp.active)?, layout))
}

impl Transfers {
    pub fn new(limits: &Limits) -> Self {
        Self {
            report_all_data: false,
            table: Table::new(limits.of(Limit::RmppTransfers), TRANSFER_LIMIT),
            held: 0,
            cut: limits.of(Limit::RmppData),
        }
    }

    pub fn datagram(&mut self, datagram: &Datagram<'_>, rmpp: Rmpp, layout: Layout, out: &mut Vec<Outcome>) {
        let (own, at) = (Key::of(datagram), datagram.at);
        let key = match rmpp.kind {
            kind::DATA => own,
            kind::ACK => own.answered(),
            _ => self.addressed(own, rmpp),
        };
        let from_sender = key.route == own.route && (key == own || own.route.from != own.route.to);
        let mut progress = self.take(&key).unwrap_or_else(|| Progress::new(datagram, layout, from_sender));

        if let Some(status) = rmpp.breach() {
            progress.breach(status);
        }
        match rmpp.kind {
            _ if progress.is_over() => {}
            kind::STOP | kind::ABORT => progress.refuse(rmpp, from_sender, at),
            _ if rmpp.breach().is_some() => {}
            kind::DATA => progress.segment(datagram, rmpp, TOTAL_DATA_LIMIT - self.held),
            _ => progress.ack(rmpp, at),
        }
        if progress.has_ended() {
            self.report(&mut progress, at, out);
        }
        self.put(key, progress, at);
    }

    pub fn advance(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (key, mut progress) in
            self.table.expire_if(now.steady, |progress, idle| progress.is_due(now, idle))
        {
            self.held -= progress.held();
            if self.report(&mut progress, now, out) {
                self.put(key, progress, now);
            }
        }
    }

    pub fn finish(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (_, mut progress) in self.table.expire_if(now.steady, |_, _| true) {
            self.held -= progress.held();
            self.report(&mut progress, now, out);
        }
        debug_assert_eq!(self.held, 0);
    }

    /// The transfer that a STOP, an ABORT or a datagram of no known type is about. Either end may
    /// send one, and may have flipped the response bit or not.
    fn addressed(&self, own: Key, rmpp: Rmpp) -> Key {
        let known = [own.answered(), own, own.answered().flipped(), own.flipped()]
            .into_iter()
            .filter_map(|key| Some((key, self.table.get(&key)?)))
            .min_by_key(|(_, progress)| (!progress.has_begun(), progress.is_over()));
        let is_refusal = matches!(rmpp.kind, kind::STOP | kind::ABORT);
        known.map_or(if is_refusal { own.answered() } else { own }, |(key, _)| key)
    }

    /// Returns whether there was anything to report.
    fn report(&mut self, progress: &mut Progress, at: Moment, out: &mut Vec<Outcome>) -> bool {
        let data_limit = if self.report_all_data { usize::MAX } else { EVENT_DATA_LIMIT };
        let Some(transfer) = progress.conclude(data_limit) else { return false };
        self.cut.add(transfer.cut.into());
        out.push(Outcome::Event(Event { at, kind: EventKind::Rmpp(Box::new(transfer)) }));
        true
    }

    fn take(&mut self, key: &Key) -> Option<Progress> {
        self.table.remove(key).inspect(|progress| self.held -= progress.held())
    }

    fn put(&mut self, key: Key, progress: Progress, at: Moment) {
        self.held += progress.held();
        self.held -= self.table.insert(key, progress, at.steady).map_or(0, |evicted| evicted.held());
    }
}
