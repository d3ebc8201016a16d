//! Requests that are resent and get no answer: what ends as "transport retry counter exceeded".

use foldhash::HashMap;
use ibwatch_common::wire::{Address, Psn};

use crate::{
    analysis::{
        End,
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
        flows::{Flow, FlowId},
        roce::Silence,
        time::SECOND,
    },
    units,
};

/// A requester that has not resent for this long has given up. The longest timeout in use is 17 s.
const GIVEN_UP: u64 = 20 * SECOND;

type Subject = (Kind, [Address; 2]);

#[derive(Default)]
pub struct Silences {
    /// The flows behind each finding, as of its latest report.
    raised: HashMap<Subject, Vec<(FlowId, End, Psn)>>,
}

impl Rule for Silences {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let mut silent: HashMap<Subject, Vec<(FlowId, Silence)>> = HashMap::default();
        for (id, flow) in review.flows.iter() {
            if let Some(silence) = flow.roce.health.silence()
                && review.now.age_of(silence.latest) <= GIVEN_UP
                && review.flows.is_selected(flow, review.qps)
            {
                let subject = (kind(&silence), [flow.key.source, flow.key.destination]);
                silent.entry(subject).or_default().push((id, silence));
            }
        }

        // Where every one of the flows has got on again, it was loss, which has its own rule.
        self.raised.retain(|&(kind, hosts), flows| {
            let has_recovered = |&(id, end, psn): &(FlowId, End, Psn)| {
                review.flows.get(id).is_some_and(|flow| {
                    End::destination_of(&flow.key) == end && flow.roce.health.has_got_past(psn)
                })
            };
            if !silent.contains_key(&(kind, hosts)) && flows.iter().all(has_recovered) {
                board.withdraw(review.now, kind, hosts);
            }
            board.is_active(kind, hosts[0], hosts[1])
        });

        for (subject, flows) in silent {
            let Some((id, silence)) = flows.iter().min_by_key(|(_, silence)| silence.since.steady) else {
                continue;
            };
            let flow = &review.flows[*id];
            board.report(review.now, report(flow, review.flows.ends(flow), silence, flows.len() as u64));
            let behind = |(id, silence): &(FlowId, Silence)| {
                (*id, End::destination_of(&review.flows[*id].key), silence.psn)
            };
            self.raised.insert(subject, flows.iter().map(behind).collect());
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

fn report(flow: &Flow, ends: [End; 2], silence: &Silence, connections: u64) -> Report {
    let [requester, responder] = ends;
    let request = silence.request.map_or("a request".to_owned(), |request| request.to_string());
    let span = silence.latest.age_of(silence.since);
    let others = match connections {
        1 => String::new(),
        _ => format!(", and likewise on {}", units::count(connections - 1, "other QP")),
    };
    let resent = format!(
        "{requester} has resent {request} {} times in {}{others}",
        silence.resends,
        units::duration(span)
    );
    let report = Report::new(kind(silence), Severity::Error, ends)
        .count(connections)
        .with("psn", silence.psn.get())
        .with("resends", silence.resends)
        .with("silent_ns", span)
        .with("request", silence.request);

    if let Some((payload, largest)) = silence.too_large {
        return report
            .says(format!("{responder} answers frames of up to {largest} bytes of payload, but not of {payload}: {resent}"))
            .hint(format!(
                "a link on the path probably has a smaller MTU than the two ends; try `ping -M do -s {} {}`, then raise that link's MTU or lower the QPs' path MTU",
                payload + 32,
                responder.address
            ))
            .with("payload_bytes", payload)
            .with("largest_answered_bytes", largest);
    }
    if !silence.has_answered {
        return report
            .says(format!("{responder} has never answered: {resent}"))
            .hint(reachability_hint(flow))
            .with("hop_limit", flow.traits.hop_limit);
    }
    let last_answer =
        silence.last_answer.map(|at| humantime::format_rfc3339_millis(at.time_of_day()).to_string());
    let when = last_answer.as_ref().map_or(String::new(), |time| format!(" at {time}"));
    report
        .says(format!("{responder} stopped answering{when}: {resent}"))
        .hint(format!(
            "its process has probably exited or its QP has failed, or a link is down; look at the logs on {} first",
            responder.address
        ))
        .with("last_answer", last_answer)
}

fn reachability_hint(flow: &Flow) -> String {
    let cause = if flow.key.source.is_link_local() || flow.key.destination.is_link_local() {
        "a link-local GID is in use, which no router forwards: choose a GID index with a routable address (NCCL_IB_GID_INDEX)"
    } else if flow.traits.hop_limit == 1 {
        "the hop limit is 1, so the first router drops these frames: raise it in the QP's address vector"
    } else {
        "the frames or their answers do not arrive, or that QP is not ready to receive: check the route both ways, UDP port 4791 in firewalls, and the GID index and QP number at both ends"
    };
    cause.to_owned()
}
