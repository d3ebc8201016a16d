//! Management traffic: how connections begin and end ([`connection`]), why they are refused
//! ([`reject`]), transfers of many datagrams ([`rmpp`]), and counts of it all ([`census`]).

mod census;
mod connection;
mod data;
mod datagram;
pub mod names;
mod reject;
mod rmpp;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use census::Census;
pub use census::MadCount;
use connection::{Cm, Mpa};
pub use connection::{ConnectionChange, State};
pub use data::Data;
pub use datagram::Partial;
use datagram::{Datagram, Route};
use ibwatch_common::{
    layout::{FlowKey, MadRecord, MpaRecord},
    wire::{mad::class, rmpp::kind},
};
pub use reject::{NvmeRequest, Reject, Side, Source, reason};
use rmpp::Transfers;
pub use rmpp::{Transfer, TransferOutcome};
use serde::{Serialize, Serializer};
use table::Table;

use super::{Distribution, End, Event, Moment, What};

#[derive(Default)]
pub struct Management {
    census: Census,
    cm: Cm,
    mpa: Mpa,
    transfers: Transfers,
    totals: Totals,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Event(Event),
    /// The two QPs belong together.
    Connected {
        protocol: u32,
        client: End,
        server: End,
        path_mtu: Option<u16>,
    },
    /// One QP is unknown if the connection is older than the capture.
    Disconnected {
        protocol: u32,
        client: End,
        server: End,
    },
}

impl Outcome {
    fn connection(change: ConnectionChange, at: Moment) -> Self {
        Self::Event(Event { at, what: What::Connection(Box::new(change)) })
    }

    fn reject(reject: Reject, at: Moment) -> Self {
        Self::Event(Event { at, what: What::Reject(Box::new(reject)) })
    }
}

/// Since the start.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ManagementSummary {
    pub mads: Vec<MadCount>,
    pub cm_messages: BTreeMap<&'static str, u64>,
    #[serde(flatten)]
    pub totals: Totals,
    /// By the name of the table that was full.
    #[serde(skip)]
    pub turned_away: BTreeMap<&'static str, u64>,
}

/// What the events add up to.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub connection_events: BTreeMap<State, u64>,
    #[serde(rename = "setup_latency_ns", serialize_with = "percentiles")]
    pub setup_latency: Distribution,
    pub rmpp_transfers: BTreeMap<TransferOutcome, u64>,
}

impl Management {
    /// One whose transfers come with their data however long it is, up to the limit of reassembly.
    pub fn reporting_all_data() -> Self {
        let mut management = Self::default();
        management.transfers.report_all_data = true;
        management
    }

    pub fn datagram(&mut self, record: &MadRecord, at: Moment, out: &mut Vec<Outcome>) {
        let Some(datagram) = Datagram::new(record, at) else { return };
        let rmpp = rmpp::header(&datagram);
        self.census.count(&datagram, rmpp.is_none_or(|(rmpp, _)| rmpp.kind == kind::DATA && rmpp.first));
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
        self.census.advance(now);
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
        let (kinds, requests) = self.census.turned_away();
        let (cm, mpa) = (self.cm.turned_away(), self.mpa.turned_away());
        let (transfers, transfer_data) = self.transfers.turned_away();
        ManagementSummary {
            mads: self.census.kinds.values().cloned().collect(),
            cm_messages: self.census.cm_messages.clone(),
            totals: self.totals.clone(),
            turned_away: BTreeMap::from([
                ("mad_kinds", kinds),
                ("mad_requests", requests),
                ("handshakes", cm.0 + mpa.0),
                ("open_connections", cm.1 + mpa.1),
                ("rmpp_transfers", transfers),
                ("rmpp_data", transfer_data),
            ]),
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
                Outcome::Event(Event { what: What::Connection(change), .. }) => {
                    *self.connection_events.entry(change.state).or_default() += 1;
                    if let (State::Established, Some(latency)) = (change.state, change.latency_ns) {
                        self.setup_latency.record(latency);
                    }
                }
                Outcome::Event(Event { what: What::Rmpp(transfer), .. }) => {
                    *self.rmpp_transfers.entry(transfer.outcome).or_default() += 1;
                }
                _ => {}
            }
        }
    }
}

fn percentiles<S: Serializer>(distribution: &Distribution, serializer: S) -> Result<S::Ok, S::Error> {
    distribution.percentiles().serialize(serializer)
}
