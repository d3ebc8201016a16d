//! Requests that are resent and get no answer: what ends as "transport retry counter exceeded".

use std::collections::BTreeMap;

use ibwatch_common::{layout::FlowKey, wire::Address};

use crate::{
    analysis::{
        findings::{
            context::RuleContext,
            store::{FindingStore, Report},
        },
        flows::{FlowId, Silence},
    },
    model::{
        Moment, Span,
        finding::{Evidence, Kind, Severity, evidence::Unanswered},
    },
};

type Subject = (Kind, [Address; 2]);

/// The one rule that may withdraw its findings.
#[derive(Default)]
pub struct Silences {
    /// What the transports have emitted in this tick.
    pub silent: Vec<(FlowId, Silence)>,
    pub answered: Vec<FlowId>,
    /// The flows behind each active finding that have yet to be answered.
    raised: BTreeMap<Subject, Vec<FlowKey>>,
}

impl Silences {
    pub fn tick(&mut self, context: &RuleContext<'_>, store: &mut FindingStore) {
        let flows = context.flows;
        let mut silent: BTreeMap<Subject, Vec<(FlowId, Silence)>> = BTreeMap::new();
        for (id, silence) in self.silent.drain(..) {
            let key = flows.key(id);
            silent.entry((kind(&silence), [key.source, key.destination])).or_default().push((id, silence));
        }

        let answered: foldhash::HashSet<_> = self.answered.drain(..).map(|id| flows.key(id)).collect();
        self.raised.retain(|&(kind, hosts), unanswered| {
            unanswered.retain(|key| !answered.contains(key));
            // Where every one of the flows has recovered, it was loss, which has its own rule.
            if unanswered.is_empty() && !silent.contains_key(&(kind, hosts)) {
                store.withdraw(context.now, kind, hosts);
            }
            store.is_active(kind, hosts)
        });

        for (subject, all) in silent {
            if let Some((id, silence)) =
                all.iter().min_by_key(|(id, silence)| (silence.since.steady, flows.key(*id)))
            {
                store.report(context.now, report(context, *id, silence).counting(all.len() as u64));
                self.raised.insert(subject, all.iter().map(|&(id, _)| *flows.key(id)).collect());
            }
        }
    }
}

fn kind(silence: &Silence) -> Kind {
    match (silence.has_answered, silence.too_large) {
        (false, _) => Kind::NeverAnswered,
        (true, None) => Kind::WentSilent,
        (true, Some(_)) => Kind::LargePacketsLost,
    }
}

fn report(context: &RuleContext<'_>, id: FlowId, silence: &Silence) -> Report {
    let (ends, seen) = (context.flows.ends(id), Span { first: silence.since, last: silence.latest });
    let unanswered = Unanswered {
        psn: silence.psn.get(),
        resends: silence.resends,
        silent_ns: silence.latest.age_of(silence.since),
        request: silence.request,
    };
    let report = |evidence| Report::between(ends, evidence, Severity::Error, seen);
    match (silence.has_answered, silence.too_large) {
        (false, _) => report(Evidence::NeverAnswered {
            unanswered,
            hop_limit: context.totals.connections.get(id).profile.hop_limit,
        }),
        (true, None) => {
            let last_answer = silence.last_answer.map(Moment::timestamp);
            report(Evidence::WentSilent { unanswered, last_answer }).blaming(ends[1].address)
        }
        (true, Some((payload_bytes, largest_answered_bytes))) => {
            report(Evidence::LargePacketsLost { unanswered, payload_bytes, largest_answered_bytes })
        }
    }
}
