//! Numbers the ticks of a run, and says what stands.

use super::Measure;
use crate::model::{
    Instant, Moment,
    finding::Report,
    host::Instance,
    tick::{Place, RunId, Tick},
};

#[derive(Default)]
pub struct Run {
    pub id: RunId,
    began: Option<Instant>,
    latest: Place,
    /// What a tick has last said of the instance.
    instance: Option<Instance>,
}

impl Measure {
    /// Without its traffic and its ranks.
    pub(super) fn next_tick(&mut self, now: Moment, reports: Vec<Report>) -> Tick {
        let began = *self.run.began.get_or_insert(now.before(self.source.duration).instant());
        self.run.latest.steady_ns = now.instant() - began;
        let instance = self.options.instance.as_ref().map(|instance| self.host.instance(instance));
        let has_changed = std::mem::replace(&mut self.run.instance, instance.clone()) != instance;
        Tick {
            time: now.timestamp(),
            run: self.run.id,
            has_samples: self.source.sflow.is_some_and(|sflow| sflow.samples != 0),
            instance: instance.filter(|_| has_changed),
            reports: reports.into_iter().map(|report| self.with_own_port(report)).collect(),
            ..Tick::default()
        }
    }

    pub(super) fn number(&mut self, tick: &mut Tick) {
        self.run.latest.number += u64::from(tick.has_traffic() || tick.has_states());
        tick.place = self.run.latest;
    }

    /// All that a reader of later ticks needs of the earlier ones, as of the latest.
    pub fn standing(&self, now: Moment) -> Tick {
        let mut tick = Tick {
            time: now.timestamp(),
            run: self.run.id,
            place: Place { part: Place::STANDING, ..self.run.latest },
            instance: self.run.instance.clone(),
            reports: self.faults.open().map(|report| self.with_own_port(report.clone())).collect(),
            ..Tick::default()
        };
        self.host.fill_standing(&mut tick, now);
        tick
    }

    /// A port's counters name nobody, so their report's scope is the port itself.
    fn with_own_port(&self, mut report: Report) -> Report {
        if report.ends.is_empty() && report.culprits.is_empty() {
            let own = self
                .host
                .ports()
                .filter(|port| report.evidence.port() == Some((&port.info.device, port.info.port)));
            report.scope = own.flat_map(|port| port.info.addresses.iter().copied()).collect();
        }
        report
    }
}
