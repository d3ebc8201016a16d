//! What `--share` serves at `/summary`: the latest ticks, what led up to a hang, and what stands.

mod allowed;
mod lead_up;
mod ticks;

use std::sync::{Arc, OnceLock};

use allowed::allowed;
use lead_up::LeadUp;
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use ticks::{Ticks, line};

use crate::{
    model::{
        Duration, Snapshot,
        finding::Finding,
        following::{Head, Question},
        host::{Instance, ProcessActivity},
        log::SCHEMA,
        tick::{Place, Tick},
        time::TROUBLE_LIMIT,
    },
    printable::write_json,
};

/// In bytes. A quiet tick takes none.
const TRAFFIC_LIMIT: usize = 2 << 20;
const STATES_LIMIT: usize = 1 << 20;
/// For each of the excerpts, what stands and the findings.
const PRESENT_LIMIT: usize = 1 << 20;
const PROCESS_LIMIT: usize = 128;
/// A follower begins with so much of the traffic, since it asks all instances at once.
const OPENING: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Share {
    traffic: Ticks,
    states: Ticks,
    lead_up: LeadUp,
    number: u64,
    /// The latest that had ranks. They may have ended long before anyone asks.
    processes: Arc<[ProcessActivity]>,
}

impl Share {
    pub fn add(&mut self, tick: &Tick) {
        if std::mem::replace(&mut self.number, tick.place.number) != tick.place.number {
            let (states, traffic) = tick.parts().partition(Tick::has_states);
            self.traffic.push(tick.place, traffic, TRAFFIC_LIMIT);
            self.states.push(tick.place, states, STATES_LIMIT);
            self.lead_up.add(tick);
        }
    }

    pub fn summary(&mut self, standing: Tick, status: &Snapshot) -> Summary {
        let mut ranks =
            status.host.processes.iter().filter(|process| process.owner.placement.rank.is_some()).peekable();
        if ranks.peek().is_some() {
            self.processes = ranks.take(PROCESS_LIMIT).cloned().collect();
        }
        Summary {
            instance: standing.instance.as_ref().map(|instance| instance.with_ports(&status.host.ports)),
            lead_up: self.lead_up.quiet(standing.place.steady_ns),
            standing,
            traffic: self.traffic.clone(),
            states: self.states.clone(),
            processes: self.processes.clone(),
            findings: status.findings.clone(),
            whole: OnceLock::new(),
        }
    }
}

/// It becomes text only if it is asked for, on the server's thread.
#[derive(Default)]
pub struct Summary {
    standing: Tick,
    instance: Option<Instance>,
    traffic: Ticks,
    states: Ticks,
    lead_up: LeadUp,
    processes: Arc<[ProcessActivity]>,
    findings: Vec<Finding>,
    whole: OnceLock<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct Keys<'a> {
    #[serde(flatten)]
    head: Head,
    schema: u32,
    instance: Option<&'a Instance>,
    processes: &'a [ProcessActivity],
    findings: Vec<Value>,
    history: Vec<&'a RawValue>,
}

impl Summary {
    /// All that is kept, made once for all who ask.
    pub fn whole(&self) -> &str {
        self.whole.get_or_init(|| {
            let findings = fitting(self.findings.iter().filter_map(allowed));
            let keys = Keys {
                instance: self.instance.as_ref(),
                processes: &self.processes,
                findings,
                ..self.keys(false)
            };
            self.since([Duration::ZERO; 2], keys)
        })
    }

    /// What is new to a follower, if that is still kept. Otherwise, what it needs to find the active verdicts.
    pub fn news(&self, question: Question) -> String {
        let now = self.standing.place.steady_ns;
        let is_recent = |&after: &u64| {
            let missing =
                [self.traffic.after(|place| place.steady_ns < now - OPENING).0, self.states.dropped];
            question.run == Some(self.standing.run)
                && missing.iter().flatten().all(|place| place.number <= after)
        };
        let Some(after) = question.after.filter(is_recent) else {
            return self.since([now - OPENING, now - Duration::from_nanos(TROUBLE_LIMIT)], self.keys(false));
        };
        // No tick tells that a report has been seen again.
        let open = Tick { reports: self.standing.reports.clone(), ..self.standing.empty() };
        let open = fitting(open.parts().filter(Tick::has_states).filter_map(line));
        let new =
            [&self.traffic, &self.states].map(|ticks| ticks.after(move |place| place.number <= after).1);
        text(&Keys {
            history: new.into_iter().flatten().chain(open.iter().map(|line| &**line)).collect(),
            ..self.keys(true)
        })
    }

    /// With the traffic and the states from these steady times on.
    fn since(
        &self,
        [traffic, states]: [Duration; 2],
        Keys { head, schema, instance, processes, findings, .. }: Keys<'_>,
    ) -> String {
        let (missing, traffic) = self.traffic.after(|place: Place| place.steady_ns < traffic);
        let (_, states) = self.states.after(|place: Place| place.steady_ns < states);
        let excerpts: Vec<_> =
            missing.iter().flat_map(|&missing| self.lead_up.excerpts(&self.standing, missing)).collect();
        let excerpts = fitting(excerpts.iter().rev().flat_map(Tick::parts).filter_map(line));
        let standing = fitting(self.standing.parts().filter_map(line));
        let others = excerpts.iter().chain(&standing).map(|line| &**line);
        let history = traffic.into_iter().chain(states).chain(others).collect();
        text(&Keys { head, schema, instance, processes, findings, history })
    }

    fn keys(&self, is_continued: bool) -> Keys<'_> {
        let Tick { time, run, place, .. } = self.standing;
        let (instance, processes, findings, history) = Default::default();
        Keys {
            head: Head { time, place, run, is_continued },
            schema: SCHEMA,
            instance,
            processes,
            findings,
            history,
        }
    }
}

fn text(keys: &Keys<'_>) -> String {
    let mut text = Vec::new();
    write_json(&mut text, keys).ok().and_then(|()| String::from_utf8(text).ok()).unwrap_or_default() + "\n"
}

fn fitting<T: ToString>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut bytes = 0;
    let fits = |one: &T| {
        bytes += one.to_string().len() + 1;
        bytes <= PRESENT_LIMIT
    };
    all.take_while(fits).collect()
}
