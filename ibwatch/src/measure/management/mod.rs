//! Management traffic: how connections begin, end or are refused ([`connection`]), transfers of many
//! datagrams ([`rmpp`]), and counts of it all ([`mad_counts`]).

mod connection;
mod datagram;
mod mad_counts;
mod rmpp;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use connection::{Cm, Mpa};
use datagram::Datagram;
use ibwatch_common::{
    layout::{FlowKey, MadRecord, MpaRecord},
    wire::{mad::class, rmpp::kind},
};
use mad_counts::MadCounts;
use rmpp::Transfers;

use super::flows::Agreed;
use crate::model::{
    End, Event, EventKind, Limits, Moment, Span,
    management::{ConnectionChange, ConnectionTotals, ManagementSummary, Reject, TransferOutcome},
};

pub struct Management {
    counts: MadCounts,
    cm: Cm,
    mpa: Mpa,
    transfers: Transfers,
    totals: Totals,
}

/// What management traffic tells the rest of the analysis.
#[derive(Clone, Debug)]
pub enum Outcome {
    Event(Event),
    /// The two QPs belong together.
    Connected {
        protocol: u32,
        client: End,
        server: End,
        /// The client's and the server's.
        terms: [Agreed; 2],
    },
    /// One QP is unknown if the connection is older than the capture.
    Disconnected {
        protocol: u32,
        client: End,
        server: End,
    },
    /// It follows `Disconnected`, where a DREP is still to come.
    DreqSent {
        protocol: u32,
        ends: [End; 2],
    },
    /// The sender of the DREQ is the first end.
    DreqAnswered {
        protocol: u32,
        ends: [End; 2],
        wait: Span,
    },
}

impl Outcome {
    fn connection(change: ConnectionChange, at: Moment) -> Self {
        Self::Event(Event { at, kind: EventKind::Connection(Box::new(change)) })
    }

    fn reject(reject: Reject, at: Moment) -> Self {
        Self::Event(Event { at, kind: EventKind::Reject(Box::new(reject)) })
    }
}

/// What the events add up to.
#[derive(Default)]
struct Totals {
    connections: ConnectionTotals,
    rmpp_transfers: BTreeMap<TransferOutcome, u64>,
}

impl Management {
    pub fn new(limits: &Limits) -> Self {
        Self {
            counts: MadCounts::new(limits),
            cm: Cm::new(limits),
            mpa: Mpa::new(limits),
            transfers: Transfers::new(limits),
            totals: Totals::default(),
        }
    }

    /// One whose transfers come with their data however long it is, up to the limit of reassembly.
    pub fn reporting_all_data() -> Self {
        let mut management = Self::new(&Limits::default());
        management.transfers.report_all_data = true;
        management
    }

    pub fn datagram(&mut self, record: &MadRecord, at: Moment, out: &mut Vec<Outcome>) {
        let Some(datagram) = Datagram::new(record, at) else { return };
        let rmpp = rmpp::header(&datagram);
        self.counts.count(&datagram, rmpp.is_none_or(|(rmpp, _)| rmpp.kind == kind::DATA && rmpp.first));
        if let Some((rmpp, layout)) = rmpp {
            self.totals.add(out, |out| self.transfers.datagram(&datagram, rmpp, layout, out));
        } else if datagram.header.class == class::CONNECTION_MANAGER {
            self.totals.add(out, |out| self.cm.message(&datagram, out));
        }
    }

    pub fn mpa(&mut self, record: &MpaRecord, at: Moment, out: &mut Vec<Outcome>) {
        self.totals.add(out, |out| self.mpa.record(record, at, out));
    }

    /// Operations were counted on an iWARP flow.
    pub fn iwarp_operations(&mut self, flow: &FlowKey) {
        self.mpa.carried_data(flow);
    }

    /// Runs the timers.
    pub fn advance(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        self.counts.advance(now);
        self.totals.add(out, |out| {
            self.cm.advance(now, out);
            self.mpa.advance(now, out);
            self.transfers.advance(now, out);
        });
    }

    /// Concludes what can be concluded at the end of the input.
    pub fn finish(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        self.advance(now, out);
        self.totals.add(out, |out| {
            self.cm.finish(now, out);
            self.mpa.finish(now, out);
            self.transfers.finish(now, out);
        });
    }

    pub fn summary(&self) -> ManagementSummary {
        ManagementSummary {
            mads: self.counts.kinds(),
            cm_messages: self.counts.cm_messages.clone(),
            connections: self.totals.connections.clone(),
            rmpp_transfers: self.totals.rmpp_transfers.clone(),
        }
    }
}

impl Totals {
    /// Adds the events that `work` appends to `out`.
    fn add(&mut self, out: &mut Vec<Outcome>, work: impl FnOnce(&mut Vec<Outcome>)) {
        let before = out.len();
        work(out);
        for outcome in &out[before..] {
            match outcome {
                Outcome::Event(Event { kind: EventKind::Connection(change), .. }) => {
                    self.connections.add(change);
                }
                Outcome::Event(Event { kind: EventKind::Rmpp(transfer), .. }) => {
                    *self.rmpp_transfers.entry(transfer.outcome).or_default() += 1;
                }
                _ => {}
            }
        }
    }
}
