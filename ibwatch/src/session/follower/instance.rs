//! One instance that is followed: its ticks on the follower's clock, and whether it is still heard.

use std::collections::VecDeque;

use ibwatch_common::wire::Address;

use super::clock::{RunClock, add_doubt};
use crate::model::{
    Duration, Fingerprint, Instant, Moment,
    following::Answer,
    host::Instance,
    log::{SourceReport, SourceState},
    names::{Names, name},
    tick::{Place, RunId, Tick},
    time::LAPSE,
};

/// A tick may come this long after its second was judged. Beyond that, silence would look like a hang, so the run counts as ended.
const GRACE: Duration = Duration::from_secs(3);

pub struct Followed {
    pub report: SourceReport,
    /// It has answered or failed at least once.
    pub is_asked: bool,
    watch: Option<Watch>,
    /// Until when its earlier watch was heard.
    heard_before: Instant,
    instance: Option<Instance>,
    /// In order.
    pending: VecDeque<(Instant, Tick)>,
    /// The diagnosis knows that it does not answer.
    is_missed: bool,
}

/// A run, for as long as it is heard without a gap.
struct Watch {
    run: RunId,
    /// The diagnosis takes each watch for a run of its own, since anything may have happened between two.
    id: RunId,
    clock: RunClock,
    heard: Instant,
}

impl Followed {
    pub fn new(report: SourceReport) -> Self {
        let (is_asked, watch, heard_before, instance, pending, is_missed) = Default::default();
        let problem = Some("it has not answered yet".to_owned());
        let report = SourceReport { state: SourceState::Unusable, problem, ..report };
        Self { report, is_asked, watch, heard_before, instance, pending, is_missed }
    }

    pub fn run(&self) -> Option<RunId> {
        self.watch.as_ref().map(|watch| watch.run)
    }

    pub fn fail(&mut self, state: SourceState, problem: String) {
        (self.report.state, self.report.problem, self.is_asked) = (state, Some(problem), true);
    }

    /// `judged` is how far the diagnosis has come. False if the answer continues a watch that has ended.
    pub fn take(
        &mut self,
        Answer { head, mut ticks }: Answer,
        at: Moment,
        judged: Option<Instant>,
        offsets: [i64; 3],
    ) -> bool {
        if !head.is_continued {
            self.end_watch();
            let (id, clock) =
                (Fingerprint::of((&self.report.source, at.steady)), RunClock::new(&head, at, offsets, None));
            self.watch = Some(Watch { run: head.run, id, clock, heard: at.instant() });
        }
        let told = ticks.iter_mut().filter_map(|tick| tick.instance.take()).last();
        let mut introduction = told.map(|told| self.introduce(told));
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.run == head.run) else { return false };
        (watch.clock, watch.heard) = (RunClock::new(&head, at, offsets, Some(watch.clock)), at.instant());

        // Of the seconds that have been judged without it, only what has lately become of its ranks still matters.
        let is_wanted = |at: Instant, tick: &Tick| {
            let is_news = |judged| {
                tick.has_states() && at > self.heard_before.max(judged - Duration::from_nanos(LAPSE))
            };
            head.is_continued
                || tick.place.part == Place::STANDING
                || judged.is_none_or(|judged| at > self.heard_before.max(judged - GRACE) || is_news(judged))
        };
        for tick in ticks {
            let due = watch.clock.instant_of(tick.place.steady_ns);
            if is_wanted(due, &tick) {
                let due = self.pending.back().map_or(due, |&(latest, _)| due.max(latest));
                self.pending.push_back((due, Tick { run: watch.id, instance: introduction.take(), ..tick }));
            }
        }
        let report = &mut self.report;
        (report.state, report.problem, report.clock_offset_ns) =
            (SourceState::Read, None, watch.clock.offset);
        (report.first_seen, report.last_seen) = (report.first_seen.or(Some(head.time)), Some(head.time));
        (self.is_asked, self.is_missed) = (true, false);
        true
    }

    /// With all addresses that it has had, since a port that goes down loses them.
    fn introduce(&mut self, told: Instance) -> Instance {
        let host_name = name(&told.host_name);
        let known = self.instance.take().filter(|known| known.host_name == host_name);
        let instance =
            Instance { host_name, ..told.with(known.into_iter().flat_map(|known| known.addresses)) };
        self.report.host_name = Some(instance.host_name.clone());
        if !instance.addresses.is_empty() {
            self.report.addresses.clone_from(&instance.addresses);
        }
        self.instance.insert(instance).clone()
    }

    pub fn end_watch(&mut self) {
        if let Some(Watch { id, heard, .. }) = self.watch.take() {
            self.heard_before = self.pending.back().map_or(heard, |&(latest, _)| heard.max(latest));
            self.pending.push_back((self.heard_before, Tick { run: id, is_last: true, ..Tick::default() }));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pending.front().map(|&(due, _)| due)
    }

    /// Its ticks up to now, by that clock. Most instances' clocks have the `usual_offset`.
    pub fn take_due(&mut self, now: Moment, usual_offset: i64) -> impl Iterator<Item = Tick> {
        if self.watch.as_ref().is_some_and(|watch| watch.heard + GRACE < now.instant()) {
            self.end_watch();
            if self.report.problem.is_none() {
                self.fail(
                    SourceState::Unusable,
                    "its answers come too late; check its load and the way to it".to_owned(),
                );
            }
        }
        std::iter::from_fn(move || {
            let (due, mut tick) = self.pending.pop_front_if(|(due, _)| *due <= now.instant())?;
            tick.move_to(now.timestamp_of(due));
            if self.report.clock_offset_ns != usual_offset {
                add_doubt(&mut tick);
            }
            Some(tick)
        })
    }

    /// Its RDMA addresses, once for each time that it has stopped answering.
    pub fn take_missed(&mut self, names: &Names) -> impl Iterator<Item = Address> + use<> {
        let is_gone =
            self.report.state == SourceState::Unreachable && self.watch.is_none() && self.pending.is_empty();
        let is_new = is_gone && !std::mem::replace(&mut self.is_missed, true);
        is_new.then(|| self.report.likely_addresses(names)).into_iter().flatten()
    }
}
