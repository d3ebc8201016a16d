//! Requests that are resent and never get through: what ends as "transport retry counter exceeded".

mod outcome;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::{layout::Transport, wire::Address};
use outcome::Outcome;

use crate::{
    measure::{
        faults::context::Measurements,
        flows::{Connection, FlowId, Flows, Retries},
    },
    model::{
        finding::{Entry, Kind, OpenReports, Subject},
        sorted_pair,
        time::SECOND,
    },
};

/// Counts tell when a segment was resent only to within a tick, and the first resends share one with answers.
const COUNTING_LAG: u64 = 2 * SECOND;

/// A kind of failure, from a requester's host to a responder's.
type Failure = ([Address; 2], Kind);

/// The one detector that may withdraw its reports. The flow table bounds all that it keeps.
#[derive(Default)]
pub struct Silences {
    flows: HashMap<FlowId, Retrying>,
    /// The flows that the next tick has to judge.
    undecided: BTreeSet<FlowId>,
    failed: BTreeMap<Failure, BTreeSet<FlowId>>,
    changed: BTreeSet<Failure>,
    /// For the hosts of those flows, the lower first: the steady time of the latest answer on a connection that works.
    answered: HashMap<[Address; 2], u64>,
}

struct Retrying {
    retries: Retries,
    hosts: [Address; 2],
    failure: Option<Kind>,
}

impl Silences {
    pub fn update(&mut self, flows: &Flows, id: FlowId, retries: Option<Retries>) {
        let Some(retries) = retries else {
            self.set_failure(id, None);
            return self.forget(id);
        };
        let hosts = flows.ends(id).map(|end| end.address);
        self.flows.entry(id).or_insert(Retrying { retries, hosts, failure: None }).retries = retries;
        self.undecided.insert(id);
    }

    /// A connection that ends has not recovered, so its finding is left as it is.
    pub fn end(&mut self, connection: &Connection) {
        for id in [Some(connection.id), connection.partner].into_iter().flatten() {
            if let Some(failure) = self.leave(id).filter(|failure| !self.failed.contains_key(failure)) {
                self.changed.remove(&failure);
            }
            self.forget(id);
        }
    }

    /// Whether any flow is left of those that a finding stands for.
    pub fn has_flows(&self, hosts: [Address; 2], kind: Kind) -> bool {
        self.failed.contains_key(&(hosts, kind))
    }

    pub fn tick(&mut self, context: &Measurements<'_>, open: &mut OpenReports) {
        self.note_answers(context);
        for id in std::mem::take(&mut self.undecided) {
            match outcome::judge(id, &self.flows[&id].retries, self.others_work(id), context) {
                Outcome::Harmless => self.set_failure(id, None),
                Outcome::Undecided => _ = self.undecided.insert(id),
                Outcome::Failed(kind) => self.set_failure(id, Some(kind)),
            }
        }
        let mut changed: Vec<_> = std::mem::take(&mut self.changed).into_iter().collect();
        changed.sort_unstable_by_key(|&(hosts, kind)| (kind, hosts));
        for failure @ (hosts, kind) in changed {
            let Some((id, retries)) = self.earliest(failure, context.flows) else {
                // Where every one of the flows has recovered, it was loss, which has its own rule.
                open.withdraw(&(kind, Subject::Hosts(hosts)));
                continue;
            };
            let opposite = self.opposite(hosts, context.flows);
            let report = report::report(kind, id, retries, opposite, self.others_work(id), context);
            open.add(context.now.instant(), report.counting(self.failed[&failure].len() as u64));

            // Before the first resend, an answer that never comes looks like one that the capture lacks.
            open.withdraw(&(Kind::OneDirection, Subject::Hosts(hosts)));
            // TCP's resends count as loss, until they turn out to be in vain.
            let is_part_of_it =
                |loss: &Entry| loss.seen.first.steady + COUNTING_LAG >= retries.span.first.steady;
            if context.flows.key(id).transport() == Some(Transport::Tcp)
                && open.get(&(Kind::PacketLoss, Subject::Hosts(hosts))).is_some_and(is_part_of_it)
            {
                open.withdraw(&(Kind::PacketLoss, Subject::Hosts(hosts)));
            }
        }
    }

    fn note_answers(&mut self, context: &Measurements<'_>) {
        let earlier = std::mem::take(&mut self.answered);
        let troubled = self.flows.values().map(|flow| sorted_pair(flow.hosts));
        self.answered = troubled.map(|hosts| (hosts, earlier.get(&hosts).copied().unwrap_or(0))).collect();
        for &id in context.active.iter().take_while(|_| !self.flows.is_empty()) {
            let key = context.flows.key(id);
            if let Some(latest) = self.answered.get_mut(&sorted_pair([key.source, key.destination])) {
                *latest = context.roce.last_success(id).map_or(0, |at| at.steady).max(*latest);
            }
        }
    }

    /// Whether another connection between a flow's hosts has been answered. Answers that were under way when the path broke prove nothing.
    fn others_work(&self, id: FlowId) -> bool {
        let Retrying { retries, hosts, .. } = &self.flows[&id];
        self.answered
            .get(&sorted_pair(*hosts))
            .is_some_and(|&at| at > retries.span.first.steady + retries.timeout)
    }

    /// A request that fails the other way between the same hosts.
    fn opposite(&self, [one, other]: [Address; 2], flows: &Flows) -> Option<&Retries> {
        let kinds = [Kind::NeverAnswered, Kind::WentSilent, Kind::ResponsesLost, Kind::LargePacketsLost];
        kinds.into_iter().find_map(|kind| Some(self.earliest(([other, one], kind), flows)?.1))
    }

    /// The flow that has failed first.
    fn earliest(&self, failure: Failure, flows: &Flows) -> Option<(FlowId, &Retries)> {
        let all = self.failed.get(&failure)?.iter().map(|&id| (id, &self.flows[&id].retries));
        all.min_by_key(|&(id, retries)| (retries.span.first.steady, flows.key(id)))
    }

    fn set_failure(&mut self, id: FlowId, kind: Option<Kind>) {
        let former = self.leave(id);
        self.changed.extend(former);
        if let Some((flow, kind)) = self.flows.get_mut(&id).zip(kind) {
            flow.failure = Some(kind);
            self.failed.entry((flow.hosts, kind)).or_default().insert(id);
            self.changed.insert((flow.hosts, kind));
        }
    }

    /// Takes a flow out of the failure that it is part of.
    fn leave(&mut self, id: FlowId) -> Option<Failure> {
        let flow = self.flows.get_mut(&id)?;
        let failure = (flow.hosts, flow.failure.take()?);
        let ids = self.failed.get_mut(&failure)?;
        ids.remove(&id);
        if ids.is_empty() {
            self.failed.remove(&failure);
        }
        Some(failure)
    }

    fn forget(&mut self, id: FlowId) {
        self.flows.remove(&id);
        self.undecided.remove(&id);
    }
}
