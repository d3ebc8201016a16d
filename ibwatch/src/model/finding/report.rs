//! From a fault that is seen once to the report that a tick carries.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Evidence, Kind, Severity,
    evidence::{PortCounts, RetryExceeded, SeenBy},
};
use crate::model::{End, Name, Span, Timestamp, host::PortCounter, inventory::Attribution, sorted_pair};

/// One sight of a fault, by a detector or a rule.
#[derive(Clone)]
pub struct Detection {
    /// [`OpenReports`](super::OpenReports) fills in its times.
    pub report: Report,
    pub seen: Span,
    /// The report's count is the total so far. Otherwise each detection counts one.
    pub is_counted: bool,
}

impl Detection {
    pub fn new(evidence: Evidence, severity: Severity, seen: Span) -> Self {
        let (ends, culprits, scope, first_seen, last_seen, attribution, state) = Default::default();
        let report = Report {
            state,
            evidence,
            severity,
            ends,
            count: 1,
            first_seen,
            last_seen,
            culprits,
            scope,
            attribution,
            is_repeat: false,
        };
        Self { report, seen, is_counted: false }
    }

    /// The requester or client first.
    pub fn between(ends: [End; 2], evidence: Evidence, severity: Severity, seen: Span) -> Self {
        Self::new(evidence, severity, seen).at(ends)
    }

    pub fn at(mut self, ends: impl IntoIterator<Item = End>) -> Self {
        self.report.ends = ends.into_iter().collect();
        self
    }

    pub fn counting(mut self, count: u64) -> Self {
        (self.report.count, self.is_counted) = (count, true);
        self
    }

    pub fn blaming(mut self, culprits: impl IntoIterator<Item = Address>) -> Self {
        self.report.culprits = culprits.into_iter().collect();
        self
    }

    pub fn covering(mut self, scope: impl IntoIterator<Item = Address>) -> Self {
        self.report.scope = scope.into_iter().collect();
        self
    }

    pub fn of(mut self, attribution: Attribution) -> Self {
        self.report.attribution = attribution;
        self
    }
}

/// All that its reporter has seen of a fault so far. Field names are JSON keys, and those of a finding.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    #[serde(default)]
    pub state: State,
    #[serde(flatten)]
    pub evidence: Evidence,
    pub severity: Severity,
    pub ends: Vec<End>,
    pub count: u64,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub culprits: Vec<Address>,
    /// The ports that it concerns, where those are not just its ends or its culprits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scope: Vec<Address>,
    /// From a rule that knows the rank. Otherwise the inventory is asked.
    #[serde(skip)]
    pub attribution: Attribution,
    /// Only its figures have changed.
    #[serde(skip)]
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Open,
    /// Its severity is then the gravest that it has had.
    Ended,
    /// Later evidence has explained it otherwise, so it leaves the summary too.
    Withdrawn,
}

/// What a report is about. Detections of one kind and subject are one report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// The whole watch.
    Source,
    /// The requester or client first.
    Hosts([Address; 2]),
    Host(Address),
    /// A server's port; and the reason for which it rejects, or its storage protocol.
    Service(Address, Option<u16>, Option<Name>),
    Memory(Address, u64, Option<u32>),
    /// A port of the reporter's host, and one of its counters.
    Port(String, Option<PortCounter>),
    /// By one of its addresses, and its PID.
    Process(Option<Address>, Option<u32>),
    /// By its identifier, or else one of its addresses.
    Job(Result<String, Option<Address>>),
    /// A machine, one of its settings, and whether that accounts for a fault.
    Setting(Option<String>, Box<(&'static str, String)>, bool),
    /// With one of its ports, or the reason for its drops.
    Switch(Address, u32),
}

impl Report {
    pub fn key(&self) -> (Kind, Subject) {
        (self.evidence.kind(), self.subject())
    }

    fn subject(&self) -> Subject {
        let last = self.ends.last().map(|end| end.address).unwrap_or_default();
        let storage = |name: &'static str| Subject::Service(last, None, Some(name.into()));
        let own_port = |counter| {
            self.evidence
                .port()
                .map_or(Subject::Source, |(device, port)| Subject::Port(format!("{device}/{port}"), counter))
        };
        match (&self.evidence, &self.ends[..]) {
            (Evidence::ConnectRejected(reject), _) => {
                Subject::Service(last, reject.service_port, Some(reject.reason.clone()))
            }
            (
                &(Evidence::ConnectTimeout { service_port, .. }
                | Evidence::ConnectionFlapping { service_port, .. }),
                _,
            ) => Subject::Service(last, service_port, None),
            (Evidence::BlindSpot { .. }, _) => Subject::Source,
            (Evidence::Misconfigured(wrong), _) => Subject::Setting(
                self.attribution.machine.clone(),
                wrong.setting.key().into(),
                wrong.fault.is_some(),
            ),
            (Evidence::MtuMismatch(_), [first, _]) => Subject::Hosts(sorted_pair([first.address, last])),
            (Evidence::SlowServer(slow), _) => storage(slow.protocol.name()),
            (Evidence::CommandsStuck(stuck), _) => storage(stuck.protocol.name()),
            (Evidence::CommandErrors(errors), _) => storage(errors.first.parties.protocol.name()),
            (&Evidence::AtomicContention { remote_address, rkey, .. }, _) => {
                Subject::Memory(last, remote_address.0, rkey)
            }
            (Evidence::OwnerKilled(change) | Evidence::OwnerStopped(change), _) => {
                Subject::Process(change.addresses.first().copied(), change.owner.pid)
            }
            (Evidence::RankFailed(failed), _) => Subject::Process(Some(last), failed.change.owner.pid),
            (Evidence::JobStalled(_) | Evidence::JobSlowed(_), _) => {
                Subject::Job(self.attribution.job.clone().ok_or(self.scope.first().copied()))
            }
            (Evidence::SwitchDrops(drops), _) => Subject::Switch(drops.switch, drops.reason_code),
            (Evidence::LinkErrors(SeenBy::Switch(port)), _) if port.identity.host.is_none() => {
                Subject::Switch(port.identity.switch, port.identity.port.index)
            }
            (
                Evidence::PacketLoss(SeenBy::Port(PortCounts { counters, .. }))
                | Evidence::RnrStall(SeenBy::Port(PortCounts { counters, .. }))
                | Evidence::Congestion(SeenBy::Port(PortCounts { counters, .. }))
                | Evidence::PauseStorm(SeenBy::Port(PortCounts { counters, .. }))
                | Evidence::AckTimeouts(PortCounts { counters, .. }),
                _,
            ) => own_port(counters.keys().next().copied()),
            // The ends of the first are those of the likeliest QP, which may change.
            (Evidence::RetryExceeded(RetryExceeded { completion: None, .. }), _) | (_, []) => own_port(None),
            (_, [_]) => Subject::Host(last),
            (_, [first, ..]) => Subject::Hosts([first.address, last]),
        }
    }
}
